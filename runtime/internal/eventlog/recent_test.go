package eventlog

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestRecentGivesTheEventsThatWereAddedOrNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := Recent{Limit: 4 * pageBytes}
		type log struct {
			tail  Tail
			lines []string
			// since holds, for each seq, the bytes that all logs had added before it.
			since []int
			// unbroken is the first seq after the last that was not added.
			unbroken int
		}
		var logs [3]log
		total := 0
		pick := func(t *rapid.T) *log { return &logs[rapid.IntRange(0, len(logs)-1).Draw(t, "log")] }
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				l := pick(t)
				first := len(l.lines)
				for _, size := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 100, 100, 30_000, pageBytes - 30, pageBytes + 1}), 1, 3).Draw(t, "sizes") {
					l.lines, l.since = append(l.lines, fmt.Sprintln(total, len(l.lines), strings.Repeat("x", size))), append(l.since, total)
				}
				events := strings.Join(l.lines[first:], "")
				total += len(events) + pieceHeader
				r.Add(&l.tail, int64(first), []byte(events))
				require.True(t, r.Holds(l.tail))
				require.LessOrEqual(t, r.size, r.Limit)
			},
			"another instance adds": func(t *rapid.T) {
				l := pick(t)
				l.lines, l.since = append(l.lines, "unseen\n"), append(l.since, total)
				l.unbroken = len(l.lines)
			},
			"read": func(t *rapid.T) {
				l := pick(t)
				if len(l.lines) == 0 {
					t.Skip()
				}
				from := rapid.IntRange(0, len(l.lines)-1).Draw(t, "from")
				to := rapid.IntRange(from+1, len(l.lines)).Draw(t, "to")
				got := r.Read([]byte("before"), l.tail, int64(from), int64(to), math.MaxInt)
				if got == nil {
					require.True(t, from < l.unbroken || total-l.since[from] > pageBytes, "the event is recent")
					return
				}
				events, ok := strings.CutPrefix(string(got), "before")
				require.True(t, ok && strings.HasSuffix(events, "\n") && strings.HasPrefix(strings.Join(l.lines[from:to], ""), events))
				require.NotContains(t, events, "unseen")
				require.True(t, from < l.unbroken || len(events) == len(strings.Join(l.lines[from:to], "")) ||
					len(events)+len(l.lines[from+strings.Count(events, "\n")]) > FrameBytes, "there was room for more")
			},
		})
	})
}

func TestMoreEventsStayInMemoryWhileThereAreMoreSessions(t *testing.T) {
	for sessions, want := range map[int64]int{1: leastRecentBytes, 4096: 32 << 20, 100_000: RecentBytes} {
		r := Recent{Limit: RecentBytes}
		r.Sessions.Store(sessions)
		var tail Tail
		line := append(make([]byte, pageBytes/2), '\n')
		for seq := range int64(2 * RecentBytes / pageBytes) {
			r.Add(&tail, seq, line)
		}
		require.Equal(t, want, r.size, "%d sessions", sessions)
	}
}
