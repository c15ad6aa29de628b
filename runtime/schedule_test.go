package runtime

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// pace runs sessions that all have a token at the same moments, 50 a second, through a
// schedule. It gives the longest wait and the largest turn of the second half.
func pace(t *testing.T, sessions int) (longest time.Duration, largest int) {
	synctest.Test(t, func(*testing.T) {
		q := newSchedule()
		q.budget = 20_000
		since := map[*session]time.Time{}
		for range sessions {
			since[&session{}] = time.Time{}
		}
		var next turn
		for tick := range 400 {
			time.Sleep(paceEvery)
			for s := range since {
				if tick%4 == 0 && !s.held {
					since[s] = time.Now()
					q.hold(s, 2, 0)
				}
			}
			q.take(&next)
			for _, s := range next.held {
				if s.held = false; tick >= 200 {
					longest, largest = max(longest, time.Since(since[s])), max(largest, len(next.held))
				}
			}
		}
	})
	return longest, largest
}

func TestDeltasAreHeldOnlyAsLongAsTheLoadNeeds(t *testing.T) {
	light, _ := pace(t, 50)
	require.Zero(t, light)
	medium, _ := pace(t, 600)
	require.InDelta(t, 55*time.Millisecond, medium, float64(15*time.Millisecond))
	heavy, largest := pace(t, 6000)
	require.InDelta(t, maxHold, heavy, float64(paceEvery))
	require.Less(t, largest, 6000/5, "the sessions are not spread over the hold")
}

func TestALineThatIsFarBehindMovesInBoundedTurnsWithNoLongPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newSchedule()
		for range turnSessions + 1 {
			q.hold(&session{}, 2, 0)
		}
		time.Sleep(time.Second)
		var next turn
		q.take(&next)
		require.Len(t, next.held, turnSessions)
		require.Equal(t, paceEvery, next.pace)
		q.take(&next)
		require.Len(t, next.held, 1)
		require.Zero(t, next.pace)
	})
}
