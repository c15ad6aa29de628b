// Package aisdk puts a chat route that speaks the AI SDK's UI message stream behind the runtime.
//
// A model call of the route becomes a message, with its calls. What the stream says beyond that
// is logged as marks and parts, in the stream's own terms. From those, a request and the
// client's useChat transport both rebuild the route's message. Provider metadata is private.
package aisdk

import (
	"context"
	"errors"
	"maps"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/remote"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
)

// reserved are the fields of a body that only this package sets.
var reserved = []string{"id", "messages", "trigger", "messageId", "holdfast"}

// New checks cfg and makes the agent. cfg.URL is the route itself, and cfg.Params and cfg.Model
// go into the body. The route has its own system prompt and tools, so it gets none of the runtime's.
func New(cfg agent.Config) (runtime.Agent, error) {
	if cfg.System != "" {
		return nil, errors.New("an AI SDK route takes no system prompt; set it in the route")
	}
	endpoint, err := upstream.New(cfg, reserved...)
	if err != nil {
		return nil, err
	}
	endpoint.EndsAtDone = true
	return &route{endpoint}, nil
}

type route struct{ endpoint *upstream.Endpoint }

func (r *route) Step(ctx context.Context, turn *runtime.Turn) error {
	return remote.Step(ctx, r.endpoint, turn, func(fit *remote.Fit, _ bool) (remote.Request, error) {
		runs, err := fit.Load(turn.History(ctx), r.endpoint.ContextTokens)
		if err != nil {
			return remote.Request{}, err
		}
		if fit.Limit.Tokens > 0 {
			turn.Keep(upstream.Marshal(fit.Kept))
		}
		reader := newReader(ctx, turn, r.endpoint, runs[0])
		files := new(history.Attachments)
		return remote.Request{Body: r.body(turn, runs, files), Files: files, Runs: runs, InputTokens: int64(runs.Tokens()), Read: reader.read, End: reader.end}, nil
	})
}

// body is what useChat posts. The operator's fields win over those of the prompt's context.
func (r *route) body(turn *runtime.Turn, runs history.Runs, files *history.Attachments) map[string]any {
	messages := conversation(runs, files)
	given := objectOf(turn.Context)
	for _, name := range reserved {
		delete(given, name)
	}
	fields := map[string]any{"id": runtime.ThreadID(turn.Thread, 0), "messages": messages, "trigger": "submit-message"}
	maps.Copy(fields, given)
	about := remote.About(turn, runs)
	var declared []protocol.ClientTool
	for _, tool := range turn.Tools {
		if tool.Client {
			declared = append(declared, protocol.ClientTool{Name: tool.Name, Description: tool.Description, Schema: history.Schema(tool)})
			about["clientTools"] = declared
		}
	}
	fields["holdfast"] = about
	if last := messages[len(messages)-1]; last.Role == "assistant" {
		fields["messageId"] = last.ID
	}
	if r.endpoint.Model != "" {
		fields["model"] = r.endpoint.Model
	}
	return r.endpoint.WithParams(fields)
}
