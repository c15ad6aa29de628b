package runtime_test

import (
	"context"
	"encoding/json"
	"fmt"
	goruntime "runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	. "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func liveBytes() int {
	var stats goruntime.MemStats
	goruntime.GC()
	goruntime.GC() // the first leaves what pools held
	goruntime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

type watchedReads struct {
	runtime.Store
	onRead func()
}

func (w *watchedReads) Entries(ctx context.Context, r runtime.EntryRange) ([]runtime.Entry, error) {
	if w.onRead != nil {
		w.onRead()
	}
	return w.Store.Entries(ctx, r)
}

func (w *watchedReads) Blocks(ctx context.Context, spans []runtime.Span) ([][]runtime.Block, error) {
	if w.onRead != nil {
		w.onRead()
	}
	return w.Store.Blocks(ctx, spans)
}

// This test measures the heap, so it does not run in parallel.
func TestBuildingAHistoryHoldsOnlyWhatAModelNeedsOfOneRun(t *testing.T) {
	synctest.Test(t, testBuildingAHistory) // in which time stands still, so no compaction takes memory
}

func testBuildingAHistory(t *testing.T) {
	const each, size = 10, 1 << 17
	agent, large := make(puppet), objectOf(size)
	store := &watchedReads{Store: emptyStore(t)}
	s := Open(t, Start(t, runtime.Config{Agent: agent, Store: store}), "a")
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

	synctest.Wait()
	step.history(t) // fills the store's cache
	before, runs := liveBytes(), 0
	store.onRead = func() { require.Less(t, liveBytes()-before, each*size) }
	defer func() { store.onRead = nil }()
	for exchange, err := range step.History(step.ctx) {
		require.NoError(t, err)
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
			for _, readErr := range step.History(step.ctx) {
				require.NoError(t, readErr)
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

// weighing notes the most bytes of events that one commit has held.
type weighing struct {
	runtime.Store
	most atomic.Int64
}

func (w *weighing) Update(ctx context.Context, changes []*runtime.Change, decide func(runtime.Tx) error) error {
	err := w.Store.Update(ctx, changes, decide)
	var size int64
	for _, c := range changes {
		for _, b := range c.Blocks {
			size += int64(len(b.Data))
		}
	}
	w.most.Store(max(w.most.Load(), size))
	return err
}

func TestLargeQueuedPromptsLeaveTheirQueuesAFewToEachCommit(t *testing.T) {
	const prompts = 6
	large := strings.Repeat("\x01", 1<<20/6) // 1 MiB as it is stored
	for name, ifBusy := range map[string]protocol.IfBusy{"in many sessions": protocol.Queue, "steering one run": protocol.Steer} {
		t.Run(name, func(t *testing.T) {
			var disk slowDisk
			store := &weighing{Store: disk.open(t)}
			agent, first := startPuppet(t, runtime.Config{Store: store})
			sessions, approvals := map[string]Session{}, map[string]string{}
			for i := range prompts {
				id := map[protocol.IfBusy]string{protocol.Queue: fmt.Sprint(i), protocol.Steer: "one"}[ifBusy]
				if approvals[id] == "" {
					sessions[id] = Open(t, first.Runtime, id)
					approvals[id] = park(agent, sessions[id], time.Hour)
				}
				sessions[id].Do(protocol.Frame{Type: protocol.Prompt, Text: large, IfBusy: ifBusy})
			}
			release := disk.hold()
			for id, s := range sessions {
				frame := map[protocol.IfBusy]protocol.Frame{protocol.Queue: cancelFrame("parked"), protocol.Steer: approveFrame(approvals[id], true)}[ifBusy]
				s.Runtime.Submit(runtime.Command{Session: s.Key, User: "tester", Body: frame.Command()}, func(protocol.Answer) {})
			}
			release()
			for heard := map[string]bool{}; len(heard) < prompts; {
				step := agent.next()
				for _, m := range step.history(t) {
					if m.Text == large {
						heard[step.Session.ID+m.ID] = true
					}
				}
				step.say("ok")
			}
			require.Less(t, store.most.Load(), int64(4<<20))
		})
	}
}
