package runtime

import (
	"bytes"
	"encoding/json"
	"slices"
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
)

// Speaker emits the output of an agent or of one of its sub-agents. It is part of
// a [Turn] or a [Subagent], and follows the rules of the Turn.
type Speaker struct {
	draft   draft
	session *session
	turn    *Turn
	scope   int
	// The start of a character whose end has not come yet, guarded by the session's mutex.
	splitText, splitReasoning string
	// streaming is the type of the delta that was emitted last, if nothing else came since. The session's mutex guards it too.
	streaming string
}

// Text adds to the open message, and starts one if there is none. A character
// may be split across calls.
func (s *Speaker) Text(text string) { s.delta(protocol.MessageDelta, &s.splitText, text) }

// Reasoning is like [Speaker.Text], for what the model thinks aloud.
func (s *Speaker) Reasoning(text string) { s.delta(protocol.ReasoningDelta, &s.splitReasoning, text) }

// StartMessage shows that a message is coming, unless one is open.
func (s *Speaker) StartMessage() { s.emit(machine.StartMessage{}) }

// EndMessage completes the open message, as the step's end would. A completed
// message stays, and is in the history, even if the step is taken again.
func (s *Speaker) EndMessage() { s.EndMessageWith(MessageEnd{}) }

// EndMessageWith is like [Speaker.EndMessage], and stores more in the same commit. So no
// crash leaves a completed message without its calls, where it would pass for the answer.
func (s *Speaker) EndMessageWith(end MessageEnd) {
	op := machine.EndMessage{
		Private: s.turn.private("a message's private data", end.Private), Metadata: s.turn.checked("a message's metadata", end.Metadata),
	}
	size := 0
	for _, call := range end.Calls {
		size += len(call.Args) + len(call.Private) + len(call.Part)
		if !s.turn.fitTogether(len(end.Calls), size) {
			return
		}
		op.Calls = append(op.Calls, s.reported(call.Ref, call.CallRequest))
	}
	s.endCharacters(false)
	s.emit(op)
}

// Supersede takes back the open message.
func (s *Speaker) Supersede() {
	s.endCharacters(true)
	s.emit(machine.Retract{})
}

// Plan logs the whole of the current plan.
func (s *Speaker) Plan(steps ...protocol.PlanStep) {
	s.note("a plan", machine.Note{EventType: protocol.PlanUpdated, Data: protocol.Data{Steps: append([]protocol.PlanStep{}, steps...)}})
}

// Custom logs value, encoded as JSON, for a node of the application's own.
func (s *Speaker) Custom(name string, value any) { s.Show(Custom{Name: name, Value: value}) }

// Show is like [Speaker.Custom], for a node that can be updated.
func (s *Speaker) Show(c Custom) {
	raw, err := encodeValue(c.Value)
	if err != nil || c.Name == "" {
		s.turn.fail(machine.CodeAgentError, "custom event %.100q needs a name and a value that JSON can hold", c.Name)
		return
	}
	s.note("a custom event", machine.Note{EventType: protocol.Custom, Data: protocol.Data{Name: c.Name, ID: c.ID, Value: raw, Part: c.Part}})
}

// Source logs a source. It is taken back with the open message, if there is one.
func (s *Speaker) Source(source Source) {
	s.note("a source", machine.Note{EventType: protocol.Source, Data: protocol.Data{URL: source.URL, Title: source.Title, Part: source.Part}})
}

// Mark logs a place in an AI SDK route's stream, which is taken back as a source is. part is
// a JSON object. It comes back in [Message.Marks], with the private data that users never see.
func (s *Speaker) Mark(part, private json.RawMessage) {
	s.note("a mark", machine.Note{EventType: protocol.Mark, Data: protocol.Data{Part: part}, Private: s.turn.private("a mark's private data", private)})
}

// ReportCall logs a call of a tool that the agent, or its upstream, runs itself.
// ref names it to [Speaker.ReportResult], in this step or a later one of the run.
// A call with no result at the run's end gets the status "unknown".
func (s *Speaker) ReportCall(ref string, req CallRequest) { s.emit(s.reported(ref, req)) }

// reported checks a call. One that fails the run is never logged, since the step is then over.
func (s *Speaker) reported(ref string, req CallRequest) machine.ReportCall {
	if !s.turn.fits("a call's arguments", len(req.Args)) {
		return machine.ReportCall{}
	}
	req.Name = clip(req.Name, nameBytes)
	req.Args, _ = objectArgs(req.Args)
	req.Private, req.Part = s.turn.private("a call's private data", req.Private), s.turn.checked("a call's part", req.Part)
	return machine.ReportCall{Ref: shortRef(ref), CallRequest: req}
}

// ReportResult logs what came of a reported call, as [Tool].Run would return it.
// An unknown ref is ignored.
func (s *Speaker) ReportResult(ref string, value any, err error) {
	s.Report(ref, Result{Value: value, Err: err})
}

// Report is like [Speaker.ReportResult], with more.
func (s *Speaker) Report(ref string, r Result) {
	result := s.turn.exec.result(r.Value, r.Err)
	result.Ref = shortRef(ref)
	result.Private, result.Part = s.turn.private("a result's private data", r.Private), s.turn.checked("a result's part", r.Part)
	if r.Denied {
		result.Status = protocol.Denied
	}
	s.emit(result)
}

func (s *Speaker) note(what string, note machine.Note) {
	note.Data.Part = s.turn.checked("the part of "+what, note.Data.Part)
	if s.turn.fits(what, note.Bytes()) {
		s.emit(note)
	}
}

func (s *Speaker) emit(op any) {
	exec := s.turn.exec
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.streaming = ""
	counts := exec.awaitRoomLocked(s.turn)
	if counts {
		exec.submitLocked(machine.Output{Scope: s.scope, Op: op}, nil)
	}
}

// objectArgs gives arguments that are a JSON object, and whether args was one. None counts as {}.
func objectArgs(args json.RawMessage) (json.RawMessage, bool) {
	args = bytes.TrimSpace(args)
	if len(args) > 0 && args[0] == '{' && json.Valid(args) && utf8.Valid(args) {
		return slices.Clone(args), true
	}
	return json.RawMessage("{}"), len(args) == 0 || string(args) == "null"
}

// encodeValue encodes a value of an agent's or a tool's.
func encodeValue(value any) (json.RawMessage, error) {
	encoded, err := protocol.EncodeJSON(nil, value)
	if err != nil {
		return nil, err
	}
	return bytes.ToValidUTF8(encoded, []byte("\uFFFD")), nil
}

// resultOf turns what a tool returned into a result. Output past the limit becomes
// a string of its start.
func resultOf(value any, err error, limit int) machine.CallResult {
	result := machine.CallResult{Status: protocol.Completed}
	if err == nil {
		result.Output, err = encodeValue(value)
	}
	if err != nil {
		result.Status, result.Output = protocol.Failed, machine.JSONString(err.Error())
	}
	if len(result.Output) <= limit {
		return result
	}
	var text string
	if json.Unmarshal(result.Output, &text) != nil {
		text = string(result.Output)
	}
	// Escapes make the string longer than its text, by a factor that only encoding shows.
	for n := min(len(text), limit); len(result.Output) > limit && n > 0; n = n * max(limit-2, 0) / len(result.Output) {
		result.Output = machine.JSONString(text[:machine.WholeCharacters(text[:n])])
	}
	result.Truncated = true
	return result
}
