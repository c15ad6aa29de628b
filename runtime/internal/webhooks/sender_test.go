package webhooks_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func next[T any](t *testing.T, from chan T) (got T) {
	t.Helper()
	select {
	case got = <-from:
	case <-time.After(time.Minute):
		t.Fatal("nothing came")
	}
	return got
}

// inbox is a back end that takes each webhook.
type inbox chan runtime.Webhook

func (in inbox) receive(_ context.Context, h runtime.Webhook) error {
	in <- h
	return nil
}

func newStore(t *testing.T) *embedded.Store {
	t.Parallel()
	db, err := embedded.OpenMemory()
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func backlog(t *testing.T, db store.Store) int64 {
	backlog, err := db.WebhookBacklog(t.Context())
	require.NoError(t, err)
	return backlog.Count
}

func TestADeleteTellsOfEachRunThatItEndsAndThenOfItself(t *testing.T) {
	got := make(inbox, 10)
	rt := rtest.Start(t, runtime.Config{Store: newStore(t), Agent: demo.Agent{}, AgentName: "demo", Tools: demo.Tools(), Webhooks: got.receive})
	s := rtest.Open(t, rt, "a")
	s.Prompt("r1", "/approve a secret")
	asked := rtest.All(s.Until(rtest.Is(protocol.ApprovalRequested)), protocol.ApprovalRequested)[0]
	s.Prompt("r2", "another secret")
	require.Nil(t, rt.Delete(t.Context(), s.Key))
	require.Nil(t, rt.Delete(t.Context(), s.Key))
	s.Prompt("r3", "/fail")

	require.Equal(t, runtime.WebhookData{Space: "test", SessionID: "a", RunID: "r1", User: "tester", ApprovalID: asked.ApprovalID, ExpiresAt: asked.ExpiresAt}, next(t, got).Data)
	cancelled := next(t, got).Data
	require.Equal(t, "r1 cancelled", cancelled.RunID+" "+cancelled.Outcome)
	require.JSONEq(t, `{"type":"run.ended","data":{"space":"test","sessionId":"a","runId":"r2","user":"tester","agent":"demo","outcome":"cancelled","usage":[]}}`,
		string(protocol.AppendJSON(nil, next(t, got))))
	deleted := next(t, got)
	require.Equal(t, "session.deleted", deleted.Type)
	require.Len(t, deleted.Data.ThreadIDs, 1)
	failed := next(t, got).Data
	require.Equal(t, "r3 failed demo_failure", failed.RunID+" "+failed.Outcome+" "+failed.Code)
}

func TestRetentionTellsOfTheSessionsThatItErases(t *testing.T) {
	got := make(inbox, 10)
	rt := rtest.Start(t, runtime.Config{Store: newStore(t), Agent: demo.Agent{}, Retention: time.Millisecond, Webhooks: got.receive})
	rtest.Open(t, rt, "a").Prompt("r1", "/stream 1 0")
	require.Equal(t, "run.ended", next(t, got).Type)
	require.Equal(t, "session.deleted", next(t, got).Type)
}

// spender reports these model calls.
type spender []protocol.Usage

func (calls spender) Step(_ context.Context, turn *runtime.Turn) error {
	for _, usage := range calls {
		turn.Usage(usage)
	}
	return nil
}

func TestUsageIsSummedForEachModelAndNoTokenIsLostToItsBounds(t *testing.T) {
	calls := spender{
		{Model: "a", InputTokens: 10, OutputTokens: 2, CachedTokens: 4}, {Model: "b", InputTokens: 1, CacheWriteTokens: 1},
		{Model: "a", InputTokens: 5, OutputTokens: 3, ReasoningTokens: 1, Estimated: true},
	}
	for i := range 40 {
		calls = append(calls, protocol.Usage{Model: fmt.Sprint(i), InputTokens: 1})
	}
	got := make(inbox, 1)
	rtest.Open(t, rtest.Start(t, runtime.Config{Store: newStore(t), Agent: calls, Webhooks: got.receive}), "a").Prompt("r1", "hi")
	usage := next(t, got).Data.Usage
	require.Len(t, usage, 33)
	require.Equal(t, []protocol.Usage{
		{Model: "a", InputTokens: 15, OutputTokens: 5, CachedTokens: 4, ReasoningTokens: 1, Estimated: true}, calls[1],
	}, usage[:2])
	require.Equal(t, protocol.Usage{InputTokens: 10}, usage[32])
}

func TestABadDeliveryHoldsUpItsSessionAloneAndKeepsItsIDThroughARestart(t *testing.T) {
	db, got, tried := newStore(t), make(inbox, 10), make(inbox, 100)
	var panics atomic.Int64
	rt := rtest.Start(t, runtime.Config{Store: db, Agent: demo.Agent{}, Lease: 200 * time.Millisecond, Webhooks: func(ctx context.Context, h runtime.Webhook) error {
		switch h.Data.SessionID {
		case "hangs":
			tried <- h
			<-ctx.Done()
			return ctx.Err()
		case "panics":
			panics.Add(1)
			panic("a bug")
		}
		return got.receive(ctx, h)
	}})
	for _, id := range []string{"hangs", "panics", "fine"} {
		for _, run := range []string{"r1", "r2"} {
			s := rtest.Open(t, rt, id)
			s.Prompt(run, "/stream 1 0")
			s.Until(rtest.Ended(run))
		}
	}
	require.Equal(t, "r1", next(t, got).Data.RunID)
	require.Equal(t, "r2", next(t, got).Data.RunID)
	hung := next(t, tried)
	require.Eventually(t, func() bool { return panics.Load() >= 2 }, time.Minute, 10*time.Millisecond)
	rt.Close()
	require.Equal(t, "r1", hung.Data.RunID)
	for range len(tried) { // only if the machine stalled for the whole of a delivery's time
		require.Equal(t, hung, <-tried)
	}
	require.EqualValues(t, 4, backlog(t, db))

	rtest.Start(t, runtime.Config{Store: db, Agent: demo.Agent{}, Webhooks: got.receive})
	bySession := map[string][]runtime.Webhook{}
	for range 4 {
		h := next(t, got)
		bySession[h.Data.SessionID] = append(bySession[h.Data.SessionID], h)
	}
	require.Equal(t, hung, bySession["hangs"][0])
	require.Equal(t, "r2", bySession["panics"][1].Data.RunID)
}

func TestAWebhookIsGivenUpAfterThreeDaysAndTenTries(t *testing.T) {
	for _, c := range []struct {
		age      time.Duration
		failures int
		outcome  string
		left     int64
	}{{71 * time.Hour, 80, "failed", 1}, {73 * time.Hour, 0, "failed", 1}, {73 * time.Hour, 9, "abandoned", 0}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			db, change := newStore(t), &store.Change{Key: store.Key{Space: "test", ID: "a"}}
			require.NoError(t, db.Update(t.Context(), []*store.Change{change}, func(tx store.Tx) error {
				change.Write, change.Webhooks = store.WriteAll, []store.Webhook{{ID: "old", Time: tx.Now() - c.age.Milliseconds(), Body: []byte("{}")}}
				return nil
			}))
			taken, _, err := db.TakeWebhooks(t.Context(), 1, 1)
			require.NoError(t, err)
			taken[0].Failures = c.failures
			require.NoError(t, db.SettleWebhooks(t.Context(), []store.Settlement{{QueuedWebhook: taken[0]}}))

			outcomes := make(chan string, 100)
			rt := rtest.Start(t, runtime.Config{
				Store: db, Agent: demo.Agent{}, Observer: runtime.Observer{WebhookSent: func(outcome string) { outcomes <- outcome }},
				Webhooks: func(context.Context, runtime.Webhook) error { return errors.New("down") },
			})
			require.Equal(t, c.outcome, next(t, outcomes))
			rt.Close()
			require.Equal(t, c.left, backlog(t, db))
		})
	}
}

func TestWithoutAReceiverNoWebhookIsStored(t *testing.T) {
	db := newStore(t)
	s := rtest.Open(t, rtest.Start(t, runtime.Config{Store: db, Agent: demo.Agent{}}), "a")
	s.Prompt("r1", "/stream 1 0")
	s.Until(rtest.Ended("r1"))
	require.Zero(t, backlog(t, db))
}

func TestTheWebhooksOfOneSessionFollowEachOtherWithNoPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := make(inbox, 10)
		rt := rtest.Start(t, runtime.Config{Agent: demo.Agent{}, Tools: demo.Tools(), Webhooks: got.receive})
		s := rtest.Open(t, rt, "a")
		for _, run := range []string{"r1", "r2", "r3"} {
			s.Prompt(run, "hello")
		}
		synctest.Wait()
		require.Nil(t, rt.Delete(t.Context(), s.Key))
		synctest.Wait() // while the clock stands still
		require.Len(t, got, 4)
	})
}
