// Package chat is the agent behind both model APIs. A [Dialect] only says how a
// conversation is spelled, and how a reply is read.
package chat

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// Dialect is one model API.
type Dialect interface {
	// Request gives the fields of a request's body.
	Request(messages []Message, tools []runtime.Tool) map[string]any
	// Send posts a body once, and returns when the reply's headers have come.
	Send(ctx context.Context, body []byte) (*http.Response, error)
	// Reader starts on one reply.
	Reader(reply *Reply) Reader
}

// Reader folds the events of one reply into a [Reply].
type Reader interface {
	Read(event gjson.Result) (upstream.Sign, error)
	// Private gives what the provider wants back with this reply, or nil.
	Private() any
}

// Agent is a [runtime.Agent] that makes one model call in each step.
type Agent struct {
	endpoint *upstream.Endpoint
	dialect  Dialect
	// author marks private data, which only the model that wrote it accepts.
	author string
}

// New makes the agent for the API with that name.
func New(name string, endpoint *upstream.Endpoint, dialect Dialect) (runtime.Agent, error) {
	if strings.TrimSpace(endpoint.Model) == "" {
		return nil, errors.New("the " + name + " agent needs the name of a model")
	}
	return &Agent{endpoint: endpoint, dialect: dialect, author: name + "/" + endpoint.Model}, nil
}

// Step implements [runtime.Agent].
func (a *Agent) Step(ctx context.Context, turn *runtime.Turn) error {
	s := step{Agent: a, turn: turn, overhead: history.Overhead(a.endpoint.System, turn.Tools)}
	var err error
	if s.runs, err = history.Load(turn.History(ctx), a.endpoint.ContextTokens-s.overhead); err != nil {
		return err
	}
	if s.budget = a.learnedBudget(s.runs); s.budget > 0 {
		s.runs = s.runs.Fit(s.budget)
	}
	return a.endpoint.Retry(ctx, turn, func() error {
		for {
			err := s.attempt(ctx)
			if fault, ok := errors.AsType[*upstream.Fault](err); !ok || !s.adapt(fault) {
				return err
			}
			turn.Retry()
		}
	})
}

// step is what the attempts of one step share.
type step struct {
	*Agent
	turn     *runtime.Turn
	runs     history.Runs
	overhead int
	// budget is 0 until the provider has shown that it takes less than was configured.
	budget int
	// unsigned leaves out the private data of earlier replies.
	unsigned bool
}

func (s *step) attempt(ctx context.Context) error {
	request := s.dialect.Request(conversation(s.runs, s.author, s.unsigned), s.turn.Tools)
	body := upstream.Marshal(s.endpoint.WithParams(request))
	reply := &Reply{turn: s.turn, Usage: protocol.Usage{Model: s.endpoint.Model}}
	reader := s.dialect.Reader(reply)

	s.turn.StartUsage(s.endpoint.Model, int64(s.overhead+s.runs.Tokens()))
	err := s.endpoint.Stream(ctx, func(ctx context.Context) (*http.Response, error) { return s.dialect.Send(ctx, body) }, s.turn.Pace, reader.Read)
	// A refusal costs nothing. In each other case without a count, the runtime estimates.
	if fault, _ := errors.AsType[*upstream.Fault](err); reply.Counted || fault != nil && fault.Refused {
		s.turn.Usage(reply.Usage)
	}
	if err != nil {
		return err
	}
	reply.end()
	kept := keptStep{Author: s.author}
	if s.budget > 0 {
		kept.Budget, kept.Configured = s.budget, s.endpoint.ContextTokens
	}
	if private := reader.Private(); private != nil {
		kept.Private = upstream.Marshal(private)
	}
	s.turn.Keep(upstream.Marshal(kept))
	return nil
}

// adapt changes the request after the provider has refused its history, and
// reports whether there was anything left to change.
func (s *step) adapt(fault *upstream.Fault) bool {
	switch {
	case fault.Code == upstream.CodeTooLong:
		size := s.runs.Tokens()
		s.budget = size * 2 / 3
		s.runs = s.runs.Fit(s.budget)
		return s.runs.Tokens() < size
	// A signature that is no longer honoured would otherwise end the conversation for good.
	case fault.Code == upstream.CodeError && !fault.Passing && !s.unsigned && strings.Contains(fault.Message, "signature"):
		s.unsigned = true
		return true
	// So would an earlier prompt that the provider's filter refuses each time that it sees it.
	case fault.Code == upstream.CodeError && !fault.Passing && fault.Refused:
		before := len(s.runs)
		s.runs = s.runs.WithoutUnanswered()
		return len(s.runs) < before
	}
	return false
}
