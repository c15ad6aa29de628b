package agui

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// call is a tool call of the upstream's. It is logged as soon as its arguments are whole, since its claim waits for that.
type call struct {
	id, name, encrypted string
	args                upstream.Buffer
	nesting             upstream.Nesting
	voice               *voice
	// partial says that the arguments so far end inside an object, and whole that they end after one.
	partial, whole bool
	// ours says that it is for one of the tools that the runtime offered.
	ours bool
	// logged says that the log has the call, and answered that the stream has given its result.
	logged, answered bool
	// fromChunk says that its arguments began with those in a chunk of LangChain's.
	fromChunk bool
}

// keptCall is the private data of a call.
type keptCall struct {
	ID             string `json:"toolCallId"`
	EncryptedValue string `json:"encryptedValue,omitempty"`
}

func (c *call) request() runtime.CallRequest {
	return runtime.CallRequest{
		Name: cmp.Or(c.name, "unnamed"), Args: json.RawMessage(c.args.String()), Private: upstream.Marshal(keptCall{c.id, c.encrypted}),
	}
}

func (r *reader) tool(v *voice, kind string, event gjson.Result) {
	id := event.Get("toolCallId").Str
	c := r.callsByID[id]
	switch kind {
	case "TOOL_CALL_START":
		v.endChunks()
		r.takeLangChainChunk(r.startCall(v, id, event.Get("toolCallName").Str, event.Get("parentMessageId").Str), event)
	case "TOOL_CALL_CHUNK":
		if id == "" {
			c = r.continuing(v, func(v *voice) bool { return v.call != nil && !v.call.whole }).call
		}
		if c == nil || c.answered {
			c = r.startCall(v, id, event.Get("toolCallName").Str, event.Get("parentMessageId").Str)
			c.voice.chunked = append(c.voice.chunked, c)
		}
		c.voice.call = c
		if r.addArgs(c, event.Get("delta")); c.whole {
			c.end()
		}
	case "TOOL_CALL_ARGS":
		if c != nil && !c.hasFromChunk(event) {
			r.addArgs(c, event.Get("delta"))
		}
	case "TOOL_CALL_END":
		if c != nil {
			c.end()
		}
	case "TOOL_CALL_RESULT":
		v.endChunks()
		r.result(v, id, event.Get("messageId").Str, event.Get("content"))
	}
}

func (r *reader) startCall(v *voice, id, name, parentID string) *call {
	known := r.callsByID[id]
	if known != nil && !known.answered {
		return known
	}
	id, name = strings.Clone(id), strings.Clone(name)
	c := &call{id: id, name: name, voice: v}
	c.ours = v.sub == nil && slices.ContainsFunc(r.turn.Tools, func(tool runtime.Tool) bool { return tool.Name == name })
	// After an interrupt, an upstream may announce again the call that it stopped at, and those beside it.
	owner, interrupted := r.past.interrupted[id]
	c.logged = r.past.open[id] || interrupted && known == nil && (parentID == "" || parentID == owner)
	r.calls, r.callsByID[id], r.held = append(r.calls, c), c, r.held+itemBytes+len(id)+len(name)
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

func (r *reader) addArgs(c *call, piece gjson.Result) {
	text := c.args.Add(piece)
	c.partial = !c.nesting.Add(text)
	c.whole = !c.partial && (c.whole || strings.Contains(text, "}"))
	r.held += len(text)
}

// end reports a call that the upstream has closed, unless its arguments are cut short: it may be opened again.
func (c *call) end() {
	if !c.ours && !c.partial {
		c.report()
	}
}

// endChunks closes the calls that came in chunks, when the voice goes on to something else.
func (v *voice) endChunks() {
	for _, c := range v.chunked {
		c.end()
	}
	v.chunked = nil
}

func (c *call) report() {
	if !c.logged {
		c.logged = true
		c.voice.pause(runtime.ReportedCall{Ref: c.id, CallRequest: c.request()})
	}
}

func (r *reader) result(v *voice, id, messageID string, content gjson.Result) {
	c, open := r.callsByID[id], r.past.open[id]
	if c != nil {
		open = open || !c.answered
		c.report()
		v, c.answered = c.voice, true
	}
	if !open {
		return
	}
	delete(r.past.open, id)
	v.ReportResult(id, resultValue(content), nil)
	r.entry(v, "tool", messageID).ToolCallID = strings.Clone(id)
}

// settleCalls logs the calls that are left. If the run goes on, those of the runtime's own tools are handed to it.
// A call that the upstream stopped to ask about is of a tool of its own, whatever name a client has declared.
func (r *reader) settleCalls(goesOn bool, interrupts []interrupt) {
	for _, c := range r.calls {
		asked := slices.ContainsFunc(interrupts, func(i interrupt) bool { return i.callID == c.id || i.callID == "" })
		declared := slices.ContainsFunc(r.turn.Tools, func(tool runtime.Tool) bool { return tool.Client && tool.Name == c.name })
		if !c.ours || asked && declared {
			c.report()
		} else if goesOn && !c.logged {
			r.turn.Call(c.request())
		}
	}
}
