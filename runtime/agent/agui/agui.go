// Package agui puts an agent that speaks AG-UI 1.0 behind the runtime.
package agui

import (
	"context"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/remote"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
)

// New checks cfg and makes the agent. cfg.URL is the endpoint itself, and cfg.Params
// and cfg.Model go into forwardedProps. Each step is one upstream run.
func New(cfg agent.Config) (runtime.Agent, error) {
	endpoint, err := upstream.New(cfg, "holdfast")
	if err != nil {
		return nil, err
	}
	return &proxy{endpoint}, nil
}

type proxy struct{ endpoint *upstream.Endpoint }

func (p *proxy) Step(ctx context.Context, turn *runtime.Turn) error {
	overhead := history.Overhead(p.endpoint.System, turn.Tools)
	return remote.Step(ctx, p.endpoint, turn, func(fit *remote.Fit, repeated bool) (remote.Request, error) {
		past, err := loadPast(ctx, turn, fit, p.endpoint.ContextTokens-overhead, repeated)
		if err == nil && past.stale {
			err = turn.NextThread(ctx)
		}
		if err != nil {
			return remote.Request{}, err
		}
		r := newReader(ctx, turn, past)
		files := new(history.Attachments)
		return remote.Request{Body: p.input(turn, past, r.runID, files), Files: files, Runs: past.runs, InputTokens: int64(overhead + past.tokens), Read: r.read, End: r.end}, nil
	})
}

func (p *proxy) input(turn *runtime.Turn, past *past, runID string, files *history.Attachments) map[string]any {
	var messages []any
	if system := history.System(p.endpoint.System, turn.Tools); system != "" {
		messages = append(messages, message{ID: "holdfast-system", Role: "system", Content: &system})
	}
	for _, m := range past.messages {
		messages = append(messages, m.sent(files))
	}
	tools := make([]map[string]any, len(turn.Tools))
	for i, tool := range turn.Tools {
		tools[i] = map[string]any{"name": tool.Name, "description": tool.Description, "parameters": history.Schema(tool)}
	}
	// The client's own JSON stays a level down, where it cannot pass for what was verified.
	about := remote.About(turn, past.runs)
	about["context"] = turn.Context
	props := map[string]any{"holdfast": about}
	if p.endpoint.Model != "" {
		props["model"] = p.endpoint.Model
	}
	input := map[string]any{
		"threadId": runtime.ThreadID(turn.Thread, turn.ThreadNumber()), "runId": runID, "protocolVersion": "1.0",
		"messages": messages, "tools": tools, "context": []any{}, "state": past.state,
	}
	if command := langGraphCommand(past.resume); command != nil {
		props["command"] = command
	} else if len(past.resume) > 0 {
		input["resume"] = past.resume
	}
	input["forwardedProps"] = p.endpoint.WithParams(props)
	return input
}
