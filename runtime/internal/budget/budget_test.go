package budget

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAReadWaitsUntilItsOwnUserHasRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(2 * ReadBytes)
		granted := make(chan *Hold, 10)
		reserve := func(user string) {
			go func() {
				h, _ := b.Reserve(t.Context(), user)
				granted <- h
			}()
			synctest.Wait()
		}
		for range 4 {
			reserve("alice")
		}
		require.Len(t, granted, 2)
		first, second := <-granted, <-granted
		reserve("bob")
		(<-granted).Release()

		first.Resize(3 * ReadBytes)
		second.Release()
		synctest.Wait()
		require.Empty(t, granted, "what a read really got counts, even past the limit")
		first.Resize(1)
		synctest.Wait()
		require.Len(t, granted, 1)
		first.Release()
		first.Release()
		(<-granted).Release()
		(<-granted).Release()
		require.Empty(t, b.accounts)
	})
}

func TestAReadThatGivesUpLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(1)
		only, err := b.Reserve(t.Context(), "alice")
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = b.Reserve(ctx, "alice")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		only.Release()
		for range 100 { // each has both its room and an ended context
			h, _ := b.Reserve(ctx, "alice")
			h.Release()
		}
		require.Empty(t, b.accounts)
	})
}
