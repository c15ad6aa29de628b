package main

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/stretchr/testify/require"
)

func TestABackupHoldsNoBytesOfASessionThatWasJustDeleted(t *testing.T) {
	dir, checkpoint, backup := t.TempDir(), filepath.Join(t.TempDir(), "c"), filepath.Join(t.TempDir(), "b")
	store, err := embedded.Open(dir, embedded.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	rt := runtimetest.Start(t, runtime.Config{Store: store, Agent: demo.Agent{}})
	texts := map[string]string{"kept": rand.Text(), "deleted": rand.Text()}
	for id, text := range texts {
		runtimetest.Open(t, rt, id).Prompt("r", text)
	}
	rt.Close()
	require.NoError(t, store.Close()) // which moves both into a table
	store, err = embedded.Open(dir, embedded.Options{})
	require.NoError(t, err)
	rt = runtimetest.Start(t, runtime.Config{Store: store, Agent: demo.Agent{}})
	require.Nil(t, rt.Delete(t.Context(), runtimetest.Open(t, rt, "deleted").Key))
	require.NoError(t, store.Checkpoint(checkpoint))

	require.NoError(t, (&backupCmd{Dir: backup, storeFlag: storeFlag{Store: checkpoint}}).Run(t.Context()))
	files, err := filepath.Glob(filepath.Join(backup, "*"))
	require.NoError(t, err)
	var all strings.Builder
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		all.Write(data)
	}
	// Compression may take in the ends of a text.
	require.True(t, strings.Contains(all.String(), texts["kept"][8:18]), "the kept session cannot be seen")
	require.False(t, strings.Contains(all.String(), texts["deleted"][8:18]), "the deleted session is in the backup")
}
