// Package chat is the agent behind all model APIs. A [Dialect] only says how a
// conversation is spelled, and how a reply is read.
package chat

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/rs/zerolog"
	"github.com/tidwall/gjson"
)

// Dialect is one model API.
type Dialect interface {
	// Send posts a request once, and returns when the reply's headers have come.
	Send(ctx context.Context, request Request) (*http.Response, error)
	// Reader starts on one reply.
	Reader(reply *Reply) Reader
	// CheckTool says why the API cannot take a tool after that many others, or gives nil.
	CheckTool(tool runtime.Tool, others int) error
	// FileBytes bounds the files of one request together.
	FileBytes() int64
}

// Request is what a model is asked. Its tools have passed [history.Schema] and CheckTool.
type Request struct {
	System   string
	Messages []Message
	Tools    []runtime.Tool
}

// Reader folds the events of one reply into a [Reply].
type Reader interface {
	Read(event gjson.Result) (upstream.StreamState, error)
	// Private gives what the provider wants back with this reply.
	Private() Private
}

// Agent is a [runtime.Agent] that makes one model call in each step.
type Agent struct {
	endpoint *upstream.Endpoint
	dialect  Dialect
	// author marks private data, which only the model that wrote it accepts.
	author string
	// rareLog is for what would repeat at each step.
	rareLog zerolog.Logger
}

// New makes the agent for the API with that name.
func New(name string, endpoint *upstream.Endpoint, dialect Dialect) (runtime.Agent, error) {
	if strings.TrimSpace(endpoint.Model) == "" {
		return nil, errors.New("the " + name + " agent needs the name of a model")
	}
	return &Agent{endpoint: endpoint, dialect: dialect, author: name + "/" + endpoint.Model, rareLog: endpoint.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute})}, nil
}

// CheckTools names the tools that the API cannot take.
func (a *Agent) CheckTools(tools []runtime.Tool) error {
	_, err := a.offer(tools)
	return err
}

// offer gives the tools that the API can take, in its form, and names the others in the error.
func (a *Agent) offer(tools []runtime.Tool) (offered []runtime.Tool, err error) {
	var names []string
	for _, tool := range tools {
		tool.Schema = history.Schema(tool)
		refused := a.dialect.CheckTool(tool, len(offered))
		if tool.Name != history.ToolName(tool.Name) {
			refused = fmt.Errorf("a name holds up to %d of A-Z a-z 0-9 _ -", history.NameBytes)
		}
		switch {
		case refused == nil:
			offered = append(offered, tool)
		case err == nil:
			err = fmt.Errorf("the model's API cannot take the tool %q: %w", tool.Name, refused)
		default:
			names = append(names, tool.Name)
		}
	}
	if names != nil {
		err = fmt.Errorf("%w; nor can it take %q", err, names)
	}
	return offered, err
}

// Step implements [runtime.Agent].
func (a *Agent) Step(ctx context.Context, turn *runtime.Turn) error {
	tools, err := a.offer(turn.Tools)
	if err != nil { // They came after the start, and must not fail each prompt.
		a.rareLog.Error().Err(err).Msg("tools are not offered to the model")
	}
	system := a.endpoint.System
	if turn.System != "" {
		system = strings.TrimSpace(system + "\n\n" + turn.System)
	}
	s := step{Agent: a, turn: turn, system: history.System(system, tools), tools: tools, overhead: history.Overhead(system, tools)}
	if err := s.load(ctx); err != nil {
		return err
	}
	return a.endpoint.Retry(ctx, turn, func() error { return s.attempt(ctx) })
}
