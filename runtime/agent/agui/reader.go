package agui

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/google/uuid"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// itemBytes is what a message, a call, a document or a sub-agent costs in memory beside its texts.
const itemBytes = 256

// reader maps the events of one request to a turn.
type reader struct {
	ctx   context.Context
	turn  *runtime.Turn
	past  *past
	runID string
	// run is the stream's latest run.
	run run
	// count is the number of events so far, and held the bytes that are kept of them.
	// A string from an event is cloned before it is kept, or it would hold on to the whole event.
	count, held int

	// main is the agent's own voice. subagents has the others, by their ids.
	main      *voice
	subagents map[string]*voice
	transcript
	calls     []*call
	callsByID map[string]*call
	documents *documents
	snapshot  *snapshot
	// failure ends the request: an error in the stream that is no AG-UI event, or one of reading the log.
	failure error
}

func newReader(ctx context.Context, turn *runtime.Turn, past *past) *reader {
	r := &reader{
		ctx: ctx, turn: turn, past: past, runID: uuid.NewString(),
		main: &voice{Speaker: &turn.Speaker}, subagents: map[string]*voice{},
		transcript: transcript{byID: map[string]*entry{}}, callsByID: map[string]*call{}, documents: newDocuments(turn, past),
	}
	for _, m := range past.messages[past.prompt:] {
		if m.Role == "assistant" && m.Content != nil {
			r.earlier = append(r.earlier, m)
		}
	}
	return r
}

func (r *reader) read(event gjson.Result) (upstream.StreamState, error) {
	kind, state := event.Get("type").Str, upstream.Progress
	switch {
	case kind == "RUN_STARTED":
		r.startRun(event)
	case kind == "RUN_FINISHED" || kind == "RUN_ERROR":
		state = r.endRun(kind, event)
	case r.run.ending.Exists():
		state = upstream.KeepAlive
	case kind == "RAW":
	case r.mayBeReplay(kind, event):
		r.run.deferred, r.held = append(r.run.deferred, event), r.held+len(event.Raw)
	default:
		state = r.apply(kind, event)
	}
	if r.held+int(r.documents.size.Load()) > upstream.MaxBytes {
		return state, &runtime.RunError{Code: "output_limit", Message: upstream.TooLarge("one reply").Message}
	}
	return state, r.failure
}

// apply takes an event inside a run.
func (r *reader) apply(kind string, event gjson.Result) upstream.StreamState {
	r.count++
	subagentID := event.Get("subagentRunId").Str
	switch family, _, _ := strings.Cut(kind, "_"); family {
	case "TEXT":
		r.text(r.voice(subagentID), kind, event)
	case "REASONING", "THINKING":
		r.reasoning(r.voice(subagentID), kind, event)
	case "TOOL":
		r.tool(r.voice(subagentID), kind, event)
	case "STATE", "ACTIVITY":
		r.documents.change(kind, event)
	case "SUBAGENT":
		r.subagent(subagentID, kind, event)
	case "MESSAGES":
		r.takeSnapshot(event.Get("messages"))
	case "CUSTOM":
		name := cmp.Or(event.Get("name").Str, "unnamed")
		if name == langGraphInterruptEvent {
			r.run.announced, r.held = append(r.run.announced, event), r.held+len(event.Raw)
		}
		cmp.Or(r.subagents[subagentID], r.main).Custom(name, json.RawMessage(cmp.Or(event.Get("value").Raw, "null")))
	case "STEP":
	default:
		if event.Get("error").Type != gjson.Null {
			r.failure = upstream.Reported(event)
		}
		return upstream.KeepAlive
	}
	if strings.HasSuffix(kind, "_MESSAGE_CONTENT") || strings.HasSuffix(kind, "_MESSAGE_CHUNK") {
		return upstream.Token
	}
	return upstream.Progress
}

// voice gives the agent's for "", and else a sub-agent's, which need not have been announced.
func (r *reader) voice(subagentID string) *voice {
	if subagentID == "" {
		return r.main
	}
	return r.startSubagent(subagentID, "")
}

func (r *reader) startSubagent(id, name string) *voice {
	if r.subagents[id] == nil {
		sub := r.turn.Subagent(cmp.Or(name, "subagent"))
		r.subagents[strings.Clone(id)], r.held = &voice{Speaker: &sub.Speaker, sub: sub}, r.held+itemBytes+len(id)
	}
	return r.subagents[id]
}

func (r *reader) subagent(id, kind string, event gjson.Result) {
	switch v := r.subagents[id]; {
	case kind == "SUBAGENT_STARTED" && id != "":
		r.startSubagent(id, event.Get("name").Str)
	case kind == "SUBAGENT_FINISHED" && v != nil:
		v.end(nil)
		delete(r.subagents, id)
	case kind == "SUBAGENT_ERROR" && v != nil:
		v.end(errors.New(event.Get("message").Str))
		delete(r.subagents, id)
	}
}

// continuing gives the voice that a chunk without an id belongs to: the one it names,
// or else the agent's if it has something of that kind open, or else a sub-agent's that has.
func (r *reader) continuing(named *voice, open func(*voice) bool) *voice {
	if named == r.main && !open(named) {
		for _, v := range r.subagents {
			if open(v) {
				return v
			}
		}
	}
	return named
}
