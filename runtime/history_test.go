package runtime_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

// pagesBefore joins all pages of history below a seq, and counts them.
func (s story) pagesBefore(before int64, limit int, compact bool) (log string, pages int) {
	for more := true; more; pages++ {
		answer := s.Runtime.History(s.t.Context(), s.Key, protocol.HistoryQuery{Before: &before, Limit: limit, Compact: compact})
		require.Nil(s.t, answer.Error)
		var page []byte
		for _, event := range answer.Events {
			page = append(append(page, event...), '\n')
		}
		require.True(s.t, len(page) <= protocol.EventsFrameBytes || len(answer.Events) == 1)
		first := decodeLines(s.t, string(answer.Events[0]))[0]
		if before = first.Seq; first.From != nil {
			before = *first.From
		}
		log, more = string(page)+log, *answer.HasMore
	}
	return log, pages
}

func TestAWindowWithItsPagesIsTheWholeLog(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		s := startStory(t, emptyStore(t), 0)
		var starts []int64
		for i, text := range []string{"say 3", "noise 600", "say 3", "say 3", "say 3", "say 3"} {
			starts = append(starts, s.tell(fmt.Sprint("r", i), text))
		}
		log := s.replay()
		for _, rest := range []time.Duration{0, packedAfter} {
			time.Sleep(rest)
			window := s.resume(protocol.Frame{Window: 2}).finish()
			require.Equal(t, []protocol.Reset{{Type: "reset", SessionID: "a", After: starts[4] - 1, HasMore: true, Reason: protocol.ResetWindow}}, window.resets)
			older, pages := s.pagesBefore(starts[4], 1, false)
			require.Equal(t, log, older+window.events)
			require.Equal(t, 6, pages, "one for each run, and three for the large one")
			require.Empty(t, s.resume(protocol.Frame{Window: 7}).finish().resets)

			older, _ = s.pagesBefore(starts[4], 20, true)
			joined := decodeLines(t, older+s.resume(protocol.Frame{Window: 2, Compact: true}).finish().events)
			require.Less(t, len(joined), len(decodeLines(t, log))-9)
			require.Equal(t, runtimetest.Text(decodeLines(t, log)), runtimetest.Text(joined))
		}
	})
}

func TestAWindowMovesBackToKeepAQueuedPrompt(t *testing.T) {
	t.Parallel()
	s := startStory(t, emptyStore(t), 0)
	s.tell("r0", "say 1")
	start := *s.Prompt("r1", "hang").Seq
	s.Prompt("r2", "hang")
	s.Prompt("r3", "say 1")
	s.Do(protocol.Frame{Type: protocol.Cancel, RunID: "r1"})
	require.Equal(t, start-1, s.resume(protocol.Frame{Window: 1}).finish().resets[0].After)
}

func TestTheListIsPagedNewestFirstAndAnAllowListFiltersIt(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		s := startStory(t, emptyStore(t), 0)
		for _, ids := range []string{"a", "bcd", "e", "a"} { // those in one string have one time
			for _, id := range ids {
				s.named(string(id)).Prompt("", "say 0")
			}
			time.Sleep(time.Second)
		}
		s.Key.Space = "other"
		s.named("f").tell("r", "say 0")
		time.Sleep(packedAfter)
		list := func(only ...string) (ids string) {
			for q := (runtime.ListQuery{Space: "test", Only: only, Limit: 2}); ; ids += "|" {
				page, refused := s.Runtime.List(t.Context(), q)
				require.Nil(t, refused)
				for _, row := range page.Sessions {
					ids += row.SessionID
				}
				if q.Cursor = page.Next; q.Cursor == "" {
					return ids
				}
			}
		}
		require.Equal(t, "ae|dc|b", list())
		require.Equal(t, "ad|b", list("b", "d", "a", "a", "f", "no such id"))
		require.Empty(t, list([]string{}...))
	})
}

func TestAHistoryThatHasLostItsOwnRunIsAnErrorAndNotEmpty(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	s.Prompt("r1", "go")
	step := agent.next()
	require.Nil(t, s.Runtime.Delete(t.Context(), s.Key))
	var last error
	for _, err := range step.History(t.Context()) {
		last = err
	}
	require.Error(t, last)
}
