// Package agui puts an agent that speaks AG-UI 1.0 behind the runtime.
package agui

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/google/uuid"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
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
	past, err := loadPast(ctx, turn, p.endpoint.ContextTokens-history.Overhead(p.endpoint.System, turn.Tools))
	if err != nil {
		return err
	}
	body := upstream.Marshal(p.input(turn, past))
	return p.endpoint.Retry(ctx, turn, func() error {
		if err := turn.Unrepeatable(ctx); err != nil {
			return err
		}
		r := newReader(turn, past)
		err := p.endpoint.Stream(ctx, func(ctx context.Context) (*http.Response, error) { return p.post(ctx, turn.User, body) }, turn.Pace, r.read)
		if fault, ok := errors.AsType[*upstream.Fault](err); ok && !fault.Unsent {
			fault.Retryable = false // The upstream may have run a tool.
			r.flush()
		}
		return err
	})
}

func (p *proxy) input(turn *runtime.Turn, past *past) map[string]any {
	messages := past.messages
	if p.endpoint.System != "" {
		messages = append([]message{{ID: "holdfast-system", Role: "system", Content: &p.endpoint.System}}, messages...)
	}
	tools := make([]map[string]any, len(turn.Tools))
	for i, tool := range turn.Tools {
		tools[i] = map[string]any{"name": tool.Name, "description": tool.Description, "parameters": history.Schema(tool)}
	}
	// The client's own JSON stays a level down, where it cannot pass for what was verified.
	props := map[string]any{"holdfast": map[string]any{
		"user": turn.User, "space": turn.Session.Space, "sessionId": turn.Session.ID, "runId": turn.RunID, "context": turn.Context,
	}}
	if p.endpoint.Model != "" {
		props["model"] = p.endpoint.Model
	}
	input := map[string]any{
		// Some upstreams accept only a UUID.
		"threadId": uuid.NewSHA1(uuid.Nil, []byte(turn.Thread)), "runId": uuid.New(), "protocolVersion": "1.0",
		"messages": messages, "tools": tools, "context": []any{}, "state": past.state,
		"forwardedProps": p.endpoint.WithParams(props),
	}
	if len(past.resume) > 0 {
		input["resume"] = past.resume
	}
	return input
}

func (p *proxy) post(ctx context.Context, user string, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.endpoint.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "text/event-stream")
	req.Header.Set("Holdfast-User", url.PathEscape(user))
	if p.endpoint.Key != "" {
		req.Header.Set("Authorization", "Bearer "+p.endpoint.Key)
	}
	return p.endpoint.Do(req)
}
