package pacing

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

type member struct{ Slot[*member] }

func newMember() *member {
	m := &member{}
	m.Session = m
	return m
}

// simulate runs sessions that all have a token at the same moments, 50 a second, through a
// schedule. It gives the longest wait and the largest batch of the second half.
func simulate(t *testing.T, sessions int) (longest time.Duration, largest int) {
	synctest.Test(t, func(*testing.T) {
		q := New[*member]()
		q.budget = 20_000
		since := map[*member]time.Time{}
		for range sessions {
			since[newMember()] = time.Time{}
		}
		var next Batch[*member]
		for tick := range 400 {
			time.Sleep(TickEvery)
			for s := range since {
				if tick%4 == 0 && !s.In(Delayed) {
					since[s] = time.Now()
					q.Delay(&s.Slot, 2, 0)
				}
			}
			q.Take(&next)
			for _, s := range next.Delayed {
				s.Leave(Delayed)
				if tick >= 200 {
					longest, largest = max(longest, time.Since(since[s])), max(largest, len(next.Delayed))
				}
			}
		}
	})
	return longest, largest
}

func TestDeltasAreDelayedOnlyAsLongAsTheLoadNeeds(t *testing.T) {
	light, _ := simulate(t, 50)
	require.Zero(t, light)
	medium, _ := simulate(t, 600)
	require.InDelta(t, 55*time.Millisecond, medium, float64(15*time.Millisecond))
	heavy, largest := simulate(t, 6000)
	require.InDelta(t, maxDelay, heavy, float64(TickEvery))
	require.Less(t, largest, 6000/5, "the sessions are not spread over the hold")
}

func TestALineThatIsFarBehindMovesInBoundedBatchesWithNoLongPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New[*member]()
		for range batchSessions + 1 {
			q.Delay(&newMember().Slot, 2, 0)
		}
		time.Sleep(time.Second)
		var next Batch[*member]
		q.Take(&next)
		require.Len(t, next.Delayed, batchSessions)
		require.Equal(t, TickEvery, next.NextTick)
		q.Take(&next)
		require.Len(t, next.Delayed, 1)
		require.Zero(t, next.NextTick)
	})
}
