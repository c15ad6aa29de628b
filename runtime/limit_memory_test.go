package runtime_test

import (
	"context"
	"encoding/json"
	"fmt"
	goruntime "runtime"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	. "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func liveMiB() int {
	var stats goruntime.MemStats
	goruntime.GC()
	goruntime.GC() // the first leaves what pools held
	goruntime.ReadMemStats(&stats)
	return int(stats.HeapAlloc >> 20)
}

// This test measures the heap, so it does not run in parallel.
func TestBuildingAHistoryHoldsOnlyWhatAModelNeedsOfOneRun(t *testing.T) {
	const each = 10
	agent, large := make(puppet), objectOf(1<<19)
	s := Open(t, Start(t, runtime.Config{Agent: agent}), "a")
	for i := range 2 * each {
		s.Prompt(fmt.Sprint("kept", i), "go")
		step := agent.next()
		step.Keep(large)
		step.say("ok")
	}
	s.Prompt("long", "go")
	step := agent.next()
	for i := range each {
		step.Custom("chart", large)
		s.Prompt(fmt.Sprint("withdrawn", i), string(large))
		s.Do(cancelFrame(fmt.Sprint("withdrawn", i)))
	}
	step.Custom("chart", 1)
	step.Keep(json.RawMessage(`"after a custom event"`))
	step.say("")
	s.Prompt("last", "go")
	step = agent.next()

	before, runs := liveMiB(), 0
	for exchange, err := range step.History(step.ctx) {
		require.NoError(t, err)
		require.Less(t, liveMiB()-before, each/2, exchange.RunID)
		if exchange.RunID == "long" {
			require.JSONEq(t, `"after a custom event"`, string(exchange.Messages[1].Private))
		} else if strings.HasPrefix(exchange.RunID, "kept") {
			require.Len(t, exchange.Messages[1].Private, len(large))
		}
		runs++
	}
	require.Equal(t, 2*each+2, runs)
}

func TestAHistoryWaitsForRoomInItsUsersBudgetAndGivesItBack(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		agent := make(puppet)
		s := Open(t, Start(t, runtime.Config{Agent: agent, MaxRunsPerUser: 1, MaxMemoryPerUser: 1}), "a")
		reserve := func() (*runtime.Hold, error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			return s.Runtime.Reserve(ctx, "tester")
		}
		s.Prompt("r1", "go")
		step := agent.next()
		page, err := reserve()
		require.NoError(t, err)
		began := time.Now()
		time.AfterFunc(time.Minute, page.Release)
		require.Panics(t, func() {
			for range step.History(step.ctx) {
				require.Equal(t, time.Minute, time.Since(began))
				_, err = reserve()
				panic("the agent's own")
			}
		})
		require.Error(t, err, "the run did not count while the agent had it")
		_, err = reserve()
		require.NoError(t, err)
	})
}

func TestAHistoryIsNotReadOnAfterItsRunHasEnded(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	s.Prompt("r1", "go")
	step := agent.next()
	s.Do(protocol.Frame{Type: protocol.Cancel})
	<-step.ctx.Done()
	for _, err := range step.History(step.ctx) {
		require.ErrorIs(t, err, context.Canceled)
	}
}
