package aisdk

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/tidwall/gjson"
)

// message is a UIMessage.
type message struct {
	ID       string   `json:"id"`
	Role     string   `json:"role"`
	Metadata any      `json:"metadata,omitempty"`
	Parts    []object `json:"parts"`
}

// conversation gives the messages that useChat would hold: each prompt, and one reply for all that follows it.
func conversation(runs history.Runs, files *history.Attachments) (messages []message) {
	for _, run := range slices.Backward(runs) {
		approvals := approvalsOf(run)
		for rest := run.Messages; len(rest) > 0; {
			if m := rest[0]; m.FromUser {
				prompt := message{ID: m.ID, Role: "user", Parts: userParts(files, m)}
				if len(m.Metadata) > 0 {
					prompt.Metadata = m.Metadata
				}
				messages = append(messages, prompt)
				rest = rest[1:]
				continue
			}
			r := newReply(approvals)
			r.files = files
			for ; len(rest) > 0 && !rest[0].FromUser; rest = rest[1:] {
				r.add(rest[0])
			}
			if slices.ContainsFunc(r.parts, func(part object) bool { return part["type"] != "step-start" }) {
				messages = append(messages, r.message())
			}
		}
	}
	return messages
}

// reply puts an assistant's message together.
type reply struct {
	approvals map[string]approval
	files     *history.Attachments
	// logID is the id of its first message in the log, and routeID the one that the route gave it.
	logID, routeID string
	metadata       metadata
	parts          []object
	texts          map[textKey]*spelledText
	growing        map[string]*spelledText
	data           map[[2]string]object
	// marked says that the route wrote it, and not another agent.
	marked bool
}

// spelledText is the value of a part's text while that still grows.
type spelledText struct {
	strings.Builder
	part object
}

// MarshalText may meet half a character, where a text was cut to fit.
func (t *spelledText) MarshalText() ([]byte, error) {
	return []byte(strings.ToValidUTF8(t.String(), "")), nil
}

func newReply(approvals map[string]approval) *reply {
	return &reply{approvals: approvals, texts: map[textKey]*spelledText{}, growing: map[string]*spelledText{}, data: map[[2]string]object{}}
}

func (r *reply) message() message {
	return message{ID: cmp.Or(r.routeID, r.logID), Role: "assistant", Metadata: r.metadata.value, Parts: r.parts}
}

func (r *reply) add(m runtime.Message) {
	r.logID = cmp.Or(r.logID, m.ID)
	r.marked = r.marked || len(m.Marks) > 0 || slices.ContainsFunc(m.Calls, func(c runtime.Call) bool { return c.Part != nil })
	if !r.marked && history.Answered(m) {
		r.parts, r.growing = append(r.parts, object{"type": "step-start"}), map[string]*spelledText{}
	}
	// Reasoning that was cut to fit would no longer match its signature.
	cut := slices.ContainsFunc(m.Marks, func(mark runtime.Mark) bool { return mark.Reasoning > len(m.Reasoning) })
	var at runtime.Mark
	advance := func(to runtime.Mark) {
		to.Text = min(max(to.Text, at.Text), len(m.Text))
		r.say("text", m.Text[at.Text:to.Text])
		to.Reasoning = max(to.Reasoning, at.Reasoning)
		if r.marked && !cut {
			r.say("reasoning", m.Reasoning[at.Reasoning:to.Reasoning])
		}
		for _, call := range m.Calls[at.Calls:to.Calls] {
			r.parts = append(r.parts, toolPart(call, r.approvals[call.ID]))
		}
		at = to
	}
	for _, mark := range m.Marks {
		advance(mark)
		if kind := gjson.GetBytes(mark.Data.Part, "type").Str; mark.Type == protocol.FileEvent && len(m.Files) > 0 {
			part := filePart(r.files, kind, m.Files[0]) // which, unlike the mark, shows whether it is left out
			maps.Copy(part, objectOf(mark.Private))
			r.parts, m.Files = append(r.parts, part), m.Files[1:]
		} else if !cut || !strings.HasPrefix(kind, "reasoning-") {
			r.mark(kind, mark)
		}
	}
	advance(runtime.Mark{Text: len(m.Text), Reasoning: len(m.Reasoning), Calls: len(m.Calls)})
	for _, call := range m.Calls {
		m.Files = slices.Concat(m.Files, call.Files)
	}
	for _, file := range m.Files { // those of another agent's
		r.parts = append(r.parts, filePart(r.files, "file", file))
	}
}

func (r *reply) say(field, piece string) {
	if piece == "" {
		return
	}
	if r.growing[field] == nil {
		r.startText(textKey{field: field})
	}
	r.growing[field].WriteString(piece)
}

func (r *reply) startText(key textKey) {
	t := &spelledText{part: object{"type": key.field, "state": "done"}}
	t.part["text"] = t
	r.parts, r.texts[key], r.growing[key.field] = append(r.parts, t.part), t, t
}

func (r *reply) mark(kind string, mark runtime.Mark) {
	data, chunk := mark.Data, gjson.ParseBytes(mark.Data.Part)
	field, _, _ := strings.Cut(kind, "-")
	key := textKey{field, chunk.Get("id").Str}
	switch {
	case mark.Type == protocol.Custom:
		if !chunk.Get("transient").Bool() {
			r.addData(data)
		}
	case mark.Type == protocol.Source:
		part := objectOf(data.Part)
		if kind == "source-url" {
			part["url"] = data.URL
		}
		if kind != "source-url" || data.Title != "" {
			part["title"] = data.Title
		}
		r.parts = append(r.parts, part)
	case kind == "start-step":
		r.routeID = cmp.Or(r.routeID, gjson.GetBytes(mark.Private, "messageId").Str)
		r.parts = append(r.parts, object{"type": "step-start"})
	case kind == "message-metadata":
		r.metadata.add(chunk.Get("messageMetadata"))
	case kind == "text-start" || kind == "reasoning-start":
		r.startText(key)
	case kind == "text-delta" || kind == "reasoning-delta":
		r.growing[field] = r.texts[key]
	case kind == "text-end" || kind == "reasoning-end":
		if t := r.texts[key]; t != nil {
			maps.Copy(t.part, objectOf(mark.Private).take(chunk, "citations"))
		}
	default:
		r.parts = append(r.parts, objectOf(data.Part, mark.Private))
	}
}

func (r *reply) addData(data protocol.Data) {
	key := [2]string{data.Name, data.ID}
	part := r.data[key]
	if part == nil {
		part = object{"type": "data-" + data.Name}
		r.parts = append(r.parts, part)
	}
	part["data"] = data.Value
	if data.ID != "" {
		part["id"], r.data[key] = data.ID, part
	}
}

// approval is a user's answer about a call.
type approval struct {
	runtime.Approval
	// due says that it is one of the run's latest answers. An earlier one has been sent.
	due bool
}

// approvalsOf gives a run's approvals by the ids of their calls.
func approvalsOf(run runtime.Exchange) map[string]approval {
	approvals, due := map[string]approval{}, true
	for _, m := range slices.Backward(run.Messages) {
		for _, a := range m.Approvals {
			if _, later := approvals[a.CallID]; !later && gjson.GetBytes(a.Private, "id").Exists() {
				approvals[a.CallID] = approval{a, due}
			}
		}
		due = due && len(m.Approvals) == 0
	}
	return approvals
}

func toolPart(call runtime.Call, asked approval) object {
	part := object{"toolCallId": call.ID, "input": call.Args, "type": "tool-" + call.Name}
	if call.Part != nil { // Another agent's private data is not the route's to see.
		maps.Copy(part, objectOf(call.Part, call.Private, call.ResultPart, call.ResultPrivate))
	}
	delete(part, "dynamic")
	if call.Part == nil || gjson.GetBytes(call.Part, "dynamic").Bool() {
		part["type"], part["toolName"] = "dynamic-tool", call.Name
	}
	denied := asked.Outcome == protocol.Denied || asked.Outcome == protocol.Expired
	if denied || asked.Outcome == protocol.Approved {
		answer := objectOf(asked.Private)
		answer["approved"] = !denied
		if asked.Reason != "" {
			answer["reason"] = asked.Reason
		}
		part["approval"] = answer
	}
	switch {
	case call.Status == "" && asked.due:
		part["state"] = "approval-responded"
	case denied || gjson.GetBytes(call.ResultPart, "approval.approved").Type == gjson.False:
		part["state"] = "output-denied"
	case call.Status == "":
		part["state"], part["errorText"] = "output-error", "The tool gave no result."
	case call.Status != protocol.Completed:
		part["state"], part["errorText"] = "output-error", gjson.ParseBytes(call.Output).String()
	case call.Truncated:
		part["state"], part["output"] = "output-available", history.Result(call)
	default:
		part["state"], part["output"] = "output-available", json.RawMessage(cmp.Or(string(call.Output), "null"))
	}
	return part
}
