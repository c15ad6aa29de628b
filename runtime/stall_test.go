package runtime_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	. "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

func TestACommandWhoseSchemaIsBeingCheckedHoldsUpOnlyItsOwnSession(t *testing.T) {
	var duringCommit atomic.Pointer[func()]
	agent, s := startPuppet(t, runtime.Config{Store: hooked{emptyStore(t), func(commit func() error) error {
		if do := duringCommit.Swap(nil); do != nil {
			(*do)()
		}
		return commit()
	}}})
	s.Prompt("r1", "go")
	step := agent.next()
	step.Ask(runtime.Question{Schema: json.RawMessage(`{"type":"number"}`)})
	step.result <- nil
	id := awaitApproval(s)

	answers := make(chan string, 4)
	submit := func(session, name string, command protocol.Command) {
		s.Runtime.Submit(runtime.Command{Session: runtime.Key{Space: "test", ID: session}, User: "tester", Body: command},
			func(a protocol.Answer) { answers <- name + " " + a.Type + a.Outcome })
	}
	duringCommit.Store(new(func() {
		submit("other", "other", protocol.CancelCommand{})
		submit("a", "number", protocol.ApproveCommand{ApprovalID: id, Approved: true, Value: json.RawMessage(`1`)})
		submit("a", "no", protocol.ApproveCommand{ApprovalID: id})
	}))
	submit("a", "text", protocol.ApproveCommand{ApprovalID: id, Approved: true, Value: json.RawMessage(`"one"`)})
	require.Equal(t, []string{"other ack", "text error", "number ackapproved", "no ackapproved"}, []string{<-answers, <-answers, <-answers, <-answers})
}

// startsFail is a store whose reads of a log's starts wait for an error.
type startsFail struct {
	runtime.Store
	err chan error
}

func (s startsFail) Entries(ctx context.Context, r runtime.EntryRange) ([]runtime.Entry, error) {
	if strings.HasPrefix(r.From, "start/") {
		return nil, <-s.err
	}
	return s.Store.Entries(ctx, r)
}

func TestAnAgentThatWaitedBehindALargeEditGoesOnWhenThatIsRefused(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		agent, store := make(puppet), startsFail{emptyStore(t), make(chan error)}
		s := Open(t, Start(t, runtime.Config{Store: store, Agent: agent}), "a")
		s.Prompt("r1", "go")
		step := agent.next()
		edit := protocol.PromptCommand{RunID: "r2", Text: strings.Repeat("x", 512<<10), Replaces: "r1", IfBusy: protocol.Interrupt}
		s.Runtime.Submit(runtime.Command{Session: s.Key, User: "tester", Body: edit}, func(protocol.Answer) {})
		synctest.Wait()
		go step.say("done")
		synctest.Wait()
		store.err <- errors.New("no answer")
		require.Equal(t, "done", Text(s.Until(Ended("r1"))))
	})
}

// stuck is a store whose first read of the session "stuck" hangs until it is released.
type stuck struct {
	runtime.Store
	entered, release chan struct{}
}

func (s stuck) Records(ctx context.Context, keys []runtime.Key) ([]runtime.Record, error) {
	if slices.ContainsFunc(keys, func(key runtime.Key) bool { return key.ID == "stuck" }) {
		records, err := s.Store.Records(ctx, keys)
		select {
		case s.entered <- struct{}{}:
			<-s.release
		case <-s.release:
		}
		return records, err
	}
	return s.Store.Records(ctx, keys)
}

// asShared gives a store with the calls of wrapped, that is shared if store is.
func asShared(wrapped, store runtime.Store) runtime.Store {
	type watcher interface {
		Watch(context.Context, func([]runtime.Key))
		Changed(context.Context, []runtime.Key, []int64) ([]runtime.Key, error)
	}
	if shared, ok := store.(watcher); ok {
		return struct {
			runtime.Store
			watcher
		}{wrapped, shared}
	}
	return wrapped
}

func TestWhileOneReadHangsAllElseGoesOnAndItsLateAnswerTakesNothingBack(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) runtime.Store{
		"embedded":   func(t *testing.T) runtime.Store { return emptyStore(t) },
		"PostgreSQL": func(t *testing.T) runtime.Store { return storeOn(t, pgtest.URL(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := open(t)
			hanging := stuck{store, make(chan struct{}), make(chan struct{})}
			s := startStory(t, asShared(hanging, store), 0).named("stuck")
			release := sync.OnceFunc(func() { close(hanging.release) })
			defer release()
			resumed := make(chan *reading, 1)
			go func() { resumed <- s.resume(protocol.Frame{}) }()
			<-hanging.entered

			s.named("other").tell("r1", "say 3")
			require.Len(t, All(decodeLines(t, s.named("other").replay()), protocol.MessageDelta), 3)
			require.Empty(t, s.named("new").replay())
			s.Prompt("r1", "hang")
			release()
			r := (<-resumed).finish()
			require.Empty(t, r.resets)
			require.Contains(t, r.events, protocol.RunStarted)
			require.True(t, *s.Do(cancelFrame("r1")).Cancelled)
			require.Empty(t, All(s.Until(Ended("r1")), protocol.RunRecovered))
		})
	}
}

// elusive is a store in which each session seems to be gone whenever its events are read.
type elusive struct {
	runtime.Store
	hidden *atomic.Bool
}

func (e elusive) Blocks(_ context.Context, spans []runtime.Span) ([][]runtime.Block, error) {
	e.hidden.Store(true)
	return make([][]runtime.Block, len(spans)), nil
}

func (e elusive) Records(ctx context.Context, keys []runtime.Key) ([]runtime.Record, error) {
	if hidden := e.hidden.Swap(false); hidden {
		return make([]runtime.Record, len(keys)), nil
	}
	return e.Store.Records(ctx, keys)
}

func TestAReadWhoseEventsGoEachTimeIsRefusedAndNotTriedForEver(t *testing.T) {
	t.Parallel()
	store := emptyStore(t)
	s := startStory(t, store, 0)
	s.tell("r1", "say 1")
	s.Runtime.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	answer := startStory(t, elusive{store, new(atomic.Bool)}, 0).Runtime.History(ctx, s.Key, protocol.HistoryQuery{})
	require.NoError(t, ctx.Err())
	require.Equal(t, protocol.Unavailable, answer.Code)
}
