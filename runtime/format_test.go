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

// eachSample runs a test on the sample of each format: a store as a crash would leave it, and its
// export. Every later version must go on from both, so a released sample is never written again.
func eachSample(t *testing.T, test func(t *testing.T, store, export string)) {
	for format := 1; format <= runtime.Format; format++ {
		t.Run(fmt.Sprint("format ", format), func(t *testing.T) {
			dir := fmt.Sprint("testdata/format", format)
			export, err := os.ReadFile(filepath.Join(dir, "export.jsonl"))
			require.NoError(t, err)
			inFakeTime(t, func(t *testing.T) { test(t, filepath.Join(dir, "store"), string(export)) })
		})
	}
}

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
		require.Nil(t, s.Runtime.Edit(t.Context(), s.Key, protocol.SessionEdit{Title: new("Ünï <b>")}, false))
		s.named("running").Prompt("r1", "hang")
		s.named("running").Until(runtimetest.Is(protocol.MessageDelta))
		s.named("running").Prompt("r2", "say 1")
		s.named("waiting").Prompt("r1", "ask")
		s.named("waiting").await("waiting")
		require.NoError(t, store.Checkpoint(filepath.Join(dir, "store")))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "export.jsonl"), []byte(exportAll(t, store)), 0o644))
	})
}

// carryOn goes on with the sample's idle session.
func carryOn(t *testing.T, s story, export string) {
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

func TestAStoreOfEachFormatOpensAndItsSessionsGoOn(t *testing.T) {
	eachSample(t, func(t *testing.T, store, export string) {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(store)))
		s := startStory(t, storeAt(t, dir, embedded.Options{}), 0)
		carryOn(t, s, export)

		running, waiting := s.named("running"), s.named("waiting")
		running.Until(runtimetest.Is(protocol.RunRecovered))
		running.Do(protocol.Frame{Type: protocol.Cancel})
		require.Contains(t, runtimetest.Text(running.Until(runtimetest.Ended("r2"))), "r2-0")
		asked := waiting.Until(runtimetest.Is(protocol.ApprovalRequested))
		waiting.Do(protocol.Frame{Type: protocol.Approve, ApprovalID: asked[len(asked)-1].Data.ApprovalID, Approved: new(true)})
		waiting.Until(runtimetest.Is(protocol.RunCompleted))
	})
}

func TestAnExportOfEachFormatImportsAndItsSessionsGoOn(t *testing.T) {
	eachSample(t, func(t *testing.T, _, export string) {
		store := emptyStore(t)
		importAll(t, store, export)
		s := startStory(t, store, 0)
		carryOn(t, s, export)
		require.Equal(t, eventsIn(export, "running"), s.named("running").replay())
		s.named("waiting").tell("next", "recall")
		require.Contains(t, s.named("waiting").replay(), `\"asked\"`)
	})
}
