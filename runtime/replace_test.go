package runtime_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

func replacement(runID, replaces, lastRunID string) protocol.Frame {
	return protocol.Frame{Type: protocol.Prompt, RunID: runID, Text: "hang", Replaces: replaces, LastRunID: lastRunID, IfBusy: protocol.Interrupt}
}

// conflicts requires that a replacement is refused, and logs nothing that starts or ends a run.
func (s story) conflicts(replaces, lastRunID string) {
	s.t.Helper()
	before := strings.Count(s.replay(), `"type":"run.`)
	refused := s.Try(replacement("stale", replaces, lastRunID)).Error
	require.NotNil(s.t, refused)
	require.Equal(s.t, protocol.Conflict, refused.Code)
	require.Equal(s.t, before, strings.Count(s.replay(), `"type":"run.`))
}

func TestAStaleSenderReplacesNothing(t *testing.T) {
	t.Parallel()
	s := startStory(t, emptyStore(t), 0)
	for _, id := range []string{"r1", "r2", "r3"} {
		s.tell(id, "say 1")
	}
	s.conflicts("r1", "r1")
	s.conflicts("r3", "never-was")
	require.Nil(t, s.Do(replacement("r4", "r2", "r3")).Error)
	require.True(t, *s.Do(replacement("r4", "r2", "r3")).Duplicate, "a prompt that is sent again is not stale")
	s.conflicts("r2", "")
	s.conflicts("r3", "r4")
	s.conflicts("r1", "r3")
	s.Prompt("queued", "say 1")
	s.conflicts("r1", "queued")
	require.Nil(t, s.Do(replacement("r5", "r1", "")).Error, "lastRunId is optional")
}

func TestAReplacementThatInterruptsTakesOneCommitAndKeepsTheQueue(t *testing.T) {
	t.Parallel()
	s := startStory(t, emptyStore(t), 0)
	s.Prompt("r1", "hang")
	s.Prompt("queued", "say 1")
	seq := *s.Do(replacement("r2", "r1", "r1")).Seq
	events := decodeLines(t, s.replay())
	require.Equal(t, []string{protocol.RunCancelled, "r1"}, []string{events[seq-1].Type, events[seq-1].Data.RunID})
	require.Equal(t, new(int64(0)), events[seq].Data.Replaces)
	for _, block := range s.blocks() {
		require.NotEqual(t, seq, block.First, "the cancel is in another commit")
	}
	s.Do(protocol.Frame{Type: protocol.Cancel, RunID: "r2"})
	require.Contains(t, runtimetest.Text(s.Until(runtimetest.Ended("queued"))), "queued-0")
}

func TestOfTwoTabsThatEditAtOnceOneWins(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) [2]story{
		"on one instance": func(t *testing.T) [2]story {
			s := startStory(t, emptyStore(t), 0)
			return [2]story{s, s}
		},
		"on two, with PostgreSQL": func(t *testing.T) [2]story {
			url := pgtest.URL(t)
			return [2]story{startStory(t, storeOn(t, url), 0), startStory(t, storeOn(t, url), 0)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			tabs, last := open(t), "first"
			tabs[0].Prompt(last, "hang")
			for round := range 10 {
				answers := make(chan protocol.Answer, len(tabs))
				for i, tab := range tabs {
					body := replacement(fmt.Sprint("r", round, "-", i), last, last).Command()
					tab.Runtime.Submit(runtime.Command{Session: tab.Key, Body: body}, func(a protocol.Answer) { answers <- a })
				}
				won, lost := <-answers, <-answers
				if won.Error != nil {
					won, lost = lost, won
				}
				require.Nil(t, won.Error)
				require.NotNil(t, lost.Error)
				require.Equal(t, protocol.Conflict, lost.Code)
				last = won.RunID
			}
		})
	}
}

func TestAReplacementSeesTheCommandsBeforeItAndAnyNumberOfRuns(t *testing.T) {
	t.Parallel()
	const runs = 1200
	s := startStory(t, emptyStore(t), 0)
	for i := range runs {
		body := replacement(fmt.Sprint("r", i), "", "").Command()
		s.Runtime.Submit(runtime.Command{Session: s.Key, Body: body}, func(protocol.Answer) {})
	}
	require.Nil(t, s.Do(replacement("edit", "r1", fmt.Sprint("r", runs-1))).Error)
	s.conflicts("r2", "edit")
	require.Nil(t, s.Do(replacement("again", "r0", "edit")).Error)
}

func TestAStaleSenderReplacesNothingInASessionOfFormat1(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/format1/store")))
		s := startStory(t, storeAt(t, dir, embedded.Options{}), 0)
		s.conflicts("packed", "packed")
		require.Nil(t, s.Do(replacement("edit", "packed", "loose")).Error)
		s.conflicts("loose", "edit")
	})
}

// Format 1 let a stale tab replace a run that had left the conversation.
func TestWhatOneEditHidStaysHiddenBehindAStaleEditInAnOldLog(t *testing.T) {
	t.Parallel()
	s := startStory(t, emptyStore(t), 0)
	seqs := map[string]int64{}
	for _, run := range [][2]string{{"r1", ""}, {"r2", ""}, {"r3", ""}, {"r4", "r2"}, {"r5", "r4"}} {
		seqs[run[0]] = *s.Do(protocol.Frame{Type: protocol.Prompt, RunID: run[0], Text: "say 1", Replaces: run[1]}).Seq
		s.await("idle")
	}
	old := emptyStore(t)
	importAll(t, old, strings.Replace(exportAll(t, s.store), fmt.Sprint(`"replaces":`, seqs["r4"]), fmt.Sprint(`"replaces":`, seqs["r3"]), 1))
	s = startStory(t, old, 0)
	s.conflicts("r2", "r5")
	s.tell("r6", "recall")
	require.Regexp(t, `[0-9a-f]{32}"kept-r5""kept-r1"$`, runtimetest.Text(s.Until(runtimetest.Ended("r6"))))
}
