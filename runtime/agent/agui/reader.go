package agui

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// The names of the custom events that carry the upstream's documents.
const (
	stateEvent    = "agui.state"
	activityEvent = "agui.activity"
)

// reader maps the events of one upstream run to a turn.
type reader struct {
	turn *runtime.Turn
	past *past
	// voices has the agent under "", and each sub-agent under its id.
	voices map[string]*voice
	transcript
	calls     []*call
	callsByID map[string]*call
	// chunked is the call that arrives in chunks. It ends at the first other event.
	chunked    *call
	state      *document
	activities map[string]*document
	// changed holds the documents that have changes to log.
	changed  []*document
	snapshot gjson.Result
}

func newReader(turn *runtime.Turn, past *past) *reader {
	return &reader{
		turn: turn, past: past, voices: map[string]*voice{"": {Speaker: &turn.Speaker}},
		transcript: transcript{byID: map[string]*entry{}}, callsByID: map[string]*call{}, activities: map[string]*document{},
		state: &document{value: past.state, log: func(value json.RawMessage) { turn.Custom(stateEvent, value) }},
	}
}

func (r *reader) read(event gjson.Result) (upstream.StreamState, error) {
	kind := event.Get("type").Str
	if kind == "RAW" {
		return upstream.Progress, nil
	}
	if r.chunked != nil && kind != "TOOL_CALL_CHUNK" {
		r.endChunked()
	}
	v := cmp.Or(r.voices[event.Get("subagentRunId").Str], r.voices[""])
	switch family, _, _ := strings.Cut(kind, "_"); family {
	case "TEXT":
		r.text(v, kind, event)
	case "REASONING", "THINKING":
		r.reasoning(v, kind, event)
	case "TOOL":
		r.tool(v, kind, event)
	case "STATE", "ACTIVITY":
		r.document(kind, event)
	case "SUBAGENT":
		r.subagent(v, kind, event)
	case "MESSAGES":
		r.snapshot = event.Get("messages")
	case "CUSTOM":
		v.Custom(cmp.Or(event.Get("name").Str, "unnamed"), json.RawMessage(cmp.Or(event.Get("value").Raw, "null")))
	case "RUN":
		if kind == "RUN_FINISHED" || kind == "RUN_ERROR" {
			return upstream.Done, r.finish(kind, event)
		}
	case "STEP":
	default:
		if event.Get("error").Type != gjson.Null {
			return 0, upstream.Reported(event)
		}
		return upstream.KeepAlive, nil
	}
	r.changed = slices.DeleteFunc(r.changed, func(d *document) bool {
		if d.due() {
			d.flush()
		}
		return !d.changed
	})
	return upstream.Progress, nil
}

func (r *reader) document(kind string, event gjson.Result) {
	d := r.state
	if id, activityType := event.Get("messageId").Str, event.Get("activityType").Str; strings.HasPrefix(kind, "ACTIVITY") {
		if d = r.activities[id]; d == nil {
			d = &document{value: json.RawMessage("{}"), log: func(value json.RawMessage) {
				r.turn.Custom(activityEvent, map[string]any{"id": id, "type": activityType, "content": value})
			}}
			r.activities[id] = d
		} else if event.Get("replace").Type == gjson.False {
			return
		}
	}
	listed := d.changed
	d.set(cmp.Or(event.Get("snapshot").Raw, event.Get("content").Raw))
	if strings.HasSuffix(kind, "_DELTA") {
		d.patch(cmp.Or(event.Get("delta").Raw, event.Get("patch").Raw))
	}
	if !listed {
		r.changed = append(r.changed, d)
	}
}

func (r *reader) subagent(v *voice, kind string, event gjson.Result) {
	id := event.Get("subagentRunId").Str
	switch {
	case kind == "SUBAGENT_STARTED" && v.sub == nil && id != "":
		sub := r.turn.Subagent(cmp.Or(event.Get("name").Str, "subagent"))
		r.voices[id] = &voice{Speaker: &sub.Speaker, sub: sub}
	case kind == "SUBAGENT_FINISHED" && v.sub != nil:
		v.sub.End(nil)
		delete(r.voices, id)
	case kind == "SUBAGENT_ERROR" && v.sub != nil:
		v.sub.End(errors.New(event.Get("message").Str))
		delete(r.voices, id)
	}
}

// flush logs what was held back, when the stream is over.
func (r *reader) flush() {
	r.endChunked()
	for _, d := range r.changed {
		d.flush()
	}
}

func (r *reader) finish(kind string, event gjson.Result) error {
	r.flush()
	for _, usage := range event.Get("usage").Array() {
		r.turn.Usage(protocol.Usage{
			Model: cmp.Or(usage.Get("model").Str, "unknown"), InputTokens: usage.Get("inputTokens").Int(), OutputTokens: usage.Get("outputTokens").Int(),
		})
	}
	if kind == "RUN_ERROR" {
		return &upstream.Fault{Code: upstream.CodeError, Message: "The upstream reported an error: " + event.Get("message").Str}
	}
	if event.Get("outcome.type").Str == "cancelled" {
		return upstream.Incomplete("the upstream cancelled its run")
	}
	r.addSnapshot()
	r.settleCalls()
	for _, interrupt := range event.Get("outcome.interrupts").Array() {
		r.turn.Ask(question(interrupt))
	}
	r.turn.Keep(upstream.Marshal(keptStep{Transcript: r.messages(), State: r.state.value}))
	return nil
}
