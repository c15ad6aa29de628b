package agui

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// call is a tool call of the upstream's.
type call struct {
	id, name, encrypted string
	args                upstream.Buffer
	voice               *voice
	// logged says that the log has the call, and answered that it has its result.
	logged, answered bool
}

func (c *call) request() runtime.CallRequest {
	return runtime.CallRequest{
		Name: cmp.Or(c.name, "unnamed"), Args: json.RawMessage(c.args.String()), Private: upstream.Marshal(keptCall{c.id}),
	}
}

func (r *reader) tool(v *voice, kind string, event gjson.Result) {
	id := event.Get("toolCallId").Str
	c := r.callsByID[id]
	switch kind {
	case "TOOL_CALL_START":
		r.startCall(v, id, event.Get("toolCallName").Str, event.Get("parentMessageId").Str)
	case "TOOL_CALL_CHUNK":
		if r.chunked == nil || id != "" && id != r.chunked.id {
			r.endChunked()
			r.chunked = r.startCall(v, id, event.Get("toolCallName").Str, event.Get("parentMessageId").Str)
		}
		r.chunked.args.Add(event.Get("delta"))
	case "TOOL_CALL_ARGS":
		if c != nil {
			c.args.Add(event.Get("delta"))
		}
	case "TOOL_CALL_END":
		if c != nil && !r.ours(c) {
			c.report()
		}
	case "TOOL_CALL_RESULT":
		r.result(v, id, event.Get("messageId").Str, event.Get("content"))
	}
}

func (r *reader) startCall(v *voice, id, name, parentID string) *call {
	if c := r.callsByID[id]; c != nil && !c.answered {
		return c
	}
	// After an interrupt, an upstream may announce the call again that it stopped at.
	c := &call{id: id, name: name, voice: v, logged: r.past.open[id]}
	r.calls, r.callsByID[id] = append(r.calls, c), c
	if c.logged || v.sub != nil {
		return c
	}
	// Calls with no result between them are one turn of the model, whatever parents they name.
	if n := len(r.entries); n == 0 || r.entries[n-1].Role != "assistant" {
		if r.byID["assistant "+parentID] != nil {
			parentID = ""
		}
		r.entry(v, "assistant", parentID)
	}
	parent := r.entries[len(r.entries)-1]
	parent.calls = append(parent.calls, c)
	return c
}

func (r *reader) endChunked() {
	if r.chunked != nil && !r.ours(r.chunked) {
		r.chunked.report()
	}
	r.chunked = nil
}

// ours reports whether a call is for one of the tools that the runtime offered.
func (r *reader) ours(c *call) bool {
	return c.voice.sub == nil && slices.ContainsFunc(r.turn.Tools, func(tool runtime.Tool) bool { return tool.Name == c.name })
}

func (c *call) report() {
	if !c.logged {
		c.logged = true
		c.voice.endMessage()
		c.voice.ReportCall(c.id, c.request())
	}
}

func (r *reader) result(v *voice, id, messageID string, content gjson.Result) {
	if c := r.callsByID[id]; c != nil && !c.answered {
		c.report()
		v, c.answered = c.voice, true
	} else if !r.past.open[id] {
		return
	}
	delete(r.past.open, id)
	v.ReportResult(id, json.RawMessage(cmp.Or(content.Raw, "null")), nil)
	r.entry(v, "tool", messageID).ToolCallID = id
}

// settleCalls hands the runtime the calls of its own tools that the upstream left to it.
func (r *reader) settleCalls() {
	for _, c := range r.calls {
		if !c.logged && r.ours(c) {
			r.turn.Call(c.request())
		} else {
			c.report()
		}
	}
}
