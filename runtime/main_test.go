package runtime_test

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// puppet is an agent whose steps the test plays by hand.
type puppet chan *step

type step struct {
	*runtime.Turn
	ctx    context.Context
	result chan error
}

func (p puppet) Step(ctx context.Context, turn *runtime.Turn) error {
	s := &step{turn, ctx, make(chan error, 1)}
	select {
	case p <- s:
	case <-ctx.Done():
	}
	select {
	case err := <-s.result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// next gives the next step that has not been cancelled already.
func (p puppet) next() *step {
	for {
		if s := <-p; s.ctx.Err() == nil {
			return s
		}
	}
}

func (s *step) say(text string) {
	s.Text(text)
	s.result <- nil
}

func (s *step) call(names ...string) {
	for _, name := range names {
		s.Call(runtime.CallRequest{Name: name, Args: json.RawMessage(`{"n":1}`)})
	}
	s.result <- nil
}

// history gives the conversation, oldest first.
func (s *step) history(t *testing.T) (messages []runtime.Message) {
	for exchange, err := range s.History(s.ctx) {
		require.NoError(t, err)
		messages = append(exchange.Messages, messages...)
	}
	return messages
}

func (s *step) texts(t *testing.T) (texts []string) {
	for _, m := range s.history(t) {
		texts = append(texts, m.Text)
	}
	return texts
}

func startPuppet(t *testing.T, cfg runtime.Config) (puppet, runtimetest.Session) {
	t.Parallel()
	agent := make(puppet)
	cfg.Agent = agent
	return agent, runtimetest.Open(t, runtimetest.Start(t, cfg), "a")
}

func promptFrame(runID string, ifBusy protocol.IfBusy) protocol.Frame {
	return protocol.Frame{Type: protocol.Prompt, RunID: runID, Text: runID, IfBusy: ifBusy}
}

func cancelFrame(runID string) protocol.Frame {
	return protocol.Frame{Type: protocol.Cancel, RunID: runID}
}

func approveFrame(approvalID string, approved bool) protocol.Frame {
	return protocol.Frame{Type: protocol.Approve, ApprovalID: approvalID, Approved: &approved}
}

func lastData(events []protocol.Event) protocol.Data { return events[len(events)-1].Data }

func statuses(events []protocol.Event, eventType string) (all []string) {
	for _, data := range runtimetest.All(events, eventType) {
		all = append(all, data.Status)
	}
	return all
}

// refused checks that a command gets an error and adds no event.
func refused(t *testing.T, s runtimetest.Session, frame protocol.Frame, code protocol.Code) {
	t.Helper()
	before, _ := s.Runtime.Session(t.Context(), s.Key)
	answer := s.Try(frame)
	require.NotNil(t, answer.Error)
	require.Equal(t, code, answer.Code, answer.Message)
	after, _ := s.Runtime.Session(t.Context(), s.Key)
	require.Equal(t, before, after)
}
