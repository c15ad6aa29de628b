package agui

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// langGraphInterruptEvent is the custom event by which LangGraph's adapter tells of an
// interrupt. With its defaults there is no other sign: the run's outcome is success.
const langGraphInterruptEvent = "on_interrupt"

// withLangGraph completes a run's interrupts from LangGraph's custom events, or makes them from those.
func withLangGraph(interrupts []interrupt, announced []gjson.Result) []interrupt {
	fromEvents := len(interrupts) == 0
	for i, event := range announced {
		// value is what the graph gave to interrupt(). The adapter encodes any but a string.
		value := event.Get("value")
		if upstream.Valid(value.Str) {
			value = gjson.Parse(value.Str)
		}
		either := func(camel, snake string) gjson.Result {
			if field := value.Get(camel); field.Exists() {
				return field
			}
			return value.Get(snake)
		}
		if fromEvents {
			interrupts = append(interrupts, interrupt{
				id: event.Get("rawEvent.id").Str, message: value.Get("message").Str, callID: either("toolCallId", "tool_call_id").Str,
				expiresAt: either("expiresAt", "expires_at").Str, schema: either("responseSchema", "response_schema"),
			})
		}
		if len(interrupts) == len(announced) || fromEvents {
			asked := &interrupts[i]
			asked.langGraph, asked.message = true, cmp.Or(asked.message, value.String())
			if !asked.schema.IsObject() {
				asked.schema = event.Get("rawEvent.response_schema")
			}
		}
	}
	return interrupts
}

// langChainCalls is where an event of LangGraph's adapter has the calls of the model's chunk that it was made of.
const langChainCalls = "rawEvent.data.chunk.tool_call_chunks"

// takeLangChainChunk takes what LangGraph's adapter leaves out of the chunk that starts a call: its
// arguments, and any further call. Some model servers send all of their calls whole, in one chunk.
func (r *reader) takeLangChainChunk(started *call, event gjson.Result) {
	for i, piece := range event.Get(langChainCalls).Array() {
		c, id, args := started, piece.Get("id").Str, piece.Get("args")
		if i > 0 {
			if id == "" || !upstream.Valid(args.Str) {
				continue
			}
			c = r.startCall(started.voice, id, piece.Get("name").Str, event.Get("parentMessageId").Str)
		}
		if args.Str != "" && !c.whole {
			c.fromChunk = true
			if r.addArgs(c, args); c.whole {
				c.end()
			}
		}
	}
}

// hasFromChunk reports whether an event repeats arguments that were taken from a chunk.
func (c *call) hasFromChunk(event gjson.Result) bool {
	return c.fromChunk && (c.whole || event.Get("delta").Str == c.args.String() && event.Get(langChainCalls+".0.name").Str != "")
}

// langGraphCommand gives the forwardedProps.command that answers several of LangGraph's
// interrupts, or else nil. From a resume list its adapter makes one value, which the graph refuses.
func langGraphCommand(entries []resumeEntry) map[string]any {
	if len(entries) < 2 || slices.ContainsFunc(entries, func(e resumeEntry) bool { return !e.langGraph || e.InterruptID == "" }) {
		return nil
	}
	answers := map[string]any{}
	for _, entry := range entries {
		answers[entry.InterruptID] = entry.Payload
		if entry.Status == "cancelled" {
			answers[entry.InterruptID] = false
		}
	}
	return map[string]any{"resume": answers}
}

// withoutConversation takes LangChain's messages out of a graph's state, with the request's tools
// beside them. They would store the conversation anew at each step, and show users what was retracted.
func withoutConversation(state json.RawMessage) json.RawMessage {
	messages := gjson.GetBytes(state, "messages")
	ofLangChain := slices.Contains([]string{"human", "ai", "system", "tool", "remove"}, messages.Get("0.type").Str) && messages.Get("0.additional_kwargs").Exists()
	var fields map[string]json.RawMessage
	if !ofLangChain || json.Unmarshal(state, &fields) != nil {
		return state
	}
	delete(fields, "messages")
	delete(fields, "tools")
	return upstream.Marshal(fields)
}
