package runtime_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/stretchr/testify/require"
)

// testdata/format1 holds a store as a crash would leave it, and its export. Every
// later version must go on from both, so neither is ever written again.
const format1 = "testdata/format1"

// With HOLDFAST_WRITE_FORMAT=1, this writes the sample of a format that has none yet.
func TestThisFormatHasASample(t *testing.T) {
	dir := fmt.Sprint("testdata/format", runtime.Format)
	if _, err := os.Stat(dir); err == nil || os.Getenv("HOLDFAST_WRITE_FORMAT") == "" {
		require.DirExists(t, dir)
		return
	}
	inFakeTime(t, func(t *testing.T) {
		store := storeAt(t, t.TempDir(), embedded.Options{})
		s := startStory(t, store, time.Minute)
		s.tell("trimmed", "say 2")
		time.Sleep(40 * time.Second)
		s.tell("packed", "say 30")
		time.Sleep(30 * time.Second)
		s.tell("loose", "say 2")
		_, refused := s.Runtime.Rename(t.Context(), s.Key, "Ünï <b>")
		require.Nil(t, refused)
		s.named("running").Prompt("r1", "hang")
		s.named("running").Until(runtimetest.Is(protocol.MessageDelta))
		s.named("running").Prompt("r2", "say 1")
		s.named("waiting").Prompt("r1", "ask")
		s.named("waiting").await("waiting")
		require.NoError(t, store.Checkpoint(filepath.Join(dir, "store")))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "export.jsonl"), []byte(exportAll(t, store)), 0o644))
	})
}

func format1Export(t *testing.T) string {
	export, err := os.ReadFile(filepath.Join(format1, "export.jsonl"))
	require.NoError(t, err)
	return string(export)
}

// carryOnFormat1 goes on with the sample's idle session.
func carryOnFormat1(t *testing.T, s story) {
	export := format1Export(t)
	r := s.resume(protocol.Frame{}).finish()
	require.Equal(t, eventsIn(export, "a"), r.events)
	require.Equal(t, protocol.ResetTrimmed, r.resets[0].Reason)
	require.Equal(t, "loose", decodeLines(t, s.resume(protocol.Frame{Window: 1}).finish().events)[0].Data.RunID)
	page, _ := s.Runtime.List(t.Context(), runtime.ListQuery{Space: "test"})
	require.Len(t, page.Sessions, 3)
	require.Equal(t, "Ünï <b>", page.Sessions[2].Title)
	require.True(t, *s.Prompt("packed", "say 30").Duplicate)

	s.tell("next", "recall")
	deltas := runtimetest.All(s.Until(runtimetest.Ended("next")), protocol.MessageDelta)
	thread, private, _ := strings.Cut(deltas[len(deltas)-1].Text, `"`)
	require.Contains(t, export, `"thread":"`+thread+`"`)
	require.Equal(t, `kept-loose""kept-packed"`, private)
	log := s.replay()
	time.Sleep(2 * time.Minute) // the sample's clock is ahead of the test's
	require.Len(t, s.blocks(), 1)
	require.Equal(t, log, s.replay())
}

func TestAStoreOfFormat1OpensAndItsSessionsGoOn(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(format1, "store"))))
		s := startStory(t, storeAt(t, dir, embedded.Options{}), 0)
		carryOnFormat1(t, s)

		running, waiting := s.named("running"), s.named("waiting")
		running.Until(runtimetest.Is(protocol.RunRecovered))
		running.Do(protocol.Frame{Type: protocol.Cancel})
		require.Contains(t, runtimetest.Text(running.Until(runtimetest.Ended("r2"))), "r2-0")
		asked := waiting.Until(runtimetest.Is(protocol.ApprovalRequested))
		waiting.Do(protocol.Frame{Type: protocol.Approve, ApprovalID: asked[len(asked)-1].Data.ApprovalID, Approved: new(true)})
		waiting.Until(runtimetest.Is(protocol.RunCompleted))
	})
}

func TestAnExportOfFormat1ImportsAndItsSessionsGoOn(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		store, export := emptyStore(t), format1Export(t)
		importAll(t, store, export)
		s := startStory(t, store, 0)
		carryOnFormat1(t, s)
		require.Equal(t, eventsIn(export, "running"), s.named("running").replay())
		s.named("waiting").tell("next", "recall")
		require.Contains(t, s.named("waiting").replay(), `\"asked\"`)
	})
}
