package logread

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/types"
	"github.com/tidwall/gjson"
)

// gathered is a Message that is being put together.
type gathered struct {
	types.Message
	text, reasoning strings.Builder
}

// transcript puts the messages of one run together from its events.
type transcript struct {
	private  map[string]json.RawMessage
	messages []*gathered
	// current takes the agent's output, until a result or an answer shows that its step is over.
	current *gathered
	// owners holds the message of each call and each question.
	owners map[string]*gathered
	// customs holds the latest event of each node that can be updated, and customAt its place by name and id.
	customs  []protocol.Data
	customAt map[[2]string]int
	// runID is the run's, and outcome and code say how it ended.
	runID, outcome, code string
}

func transcriptOf(events []protocol.Event, private map[string]json.RawMessage) *transcript {
	t := &transcript{runID: events[0].Data.RunID, private: private, owners: map[string]*gathered{}, customAt: map[[2]string]int{}}
	for i := range events {
		e := &events[i]
		if e.Data.SubagentID == "" {
			t.add(e)
		}
		if len(private) > 0 {
			if kept := private[machine.StepPrivateName(e.Seq)]; kept != nil {
				t.assistant(e).Private = kept
			}
		}
	}
	return t
}

func exchangeOf(events []protocol.Event, private map[string]json.RawMessage) types.Exchange {
	t := transcriptOf(events, private)
	exchange := types.Exchange{RunID: t.runID, Replaces: events[0].Data.Replaces != nil, Customs: t.customs, Outcome: t.outcome, Code: t.code}
	for _, d := range t.messages {
		d.Text, d.Reasoning = d.text.String(), d.reasoning.String()
		if d.Text != "" || d.Files != nil || d.Reasoning != "" || d.Calls != nil || d.Approvals != nil || d.Private != nil || d.EndPrivate != nil || len(d.Marks) > 0 {
			exchange.Messages = append(exchange.Messages, d.Message)
		}
	}
	return exchange
}

func (t *transcript) assistant(e *protocol.Event) *gathered {
	if t.current == nil {
		t.current = &gathered{Message: types.Message{ID: t.idFrom(e)}}
		t.messages = append(t.messages, t.current)
	}
	return t.current
}

// idFrom names a message that begins with e. Agents store such names, so they come from
// the events' ids, which a fork keeps, and not from their seqs.
func (t *transcript) idFrom(e *protocol.Event) string {
	switch {
	case e.Type == protocol.MessageStarted:
		return "h" + strings.TrimPrefix(e.Data.MessageID, "m")
	case e.Type == protocol.ToolCall:
		return "h" + strings.TrimPrefix(e.Data.CallID, "c")
	case len(t.messages) == 0:
		return "h-" + t.runID
	}
	return "h" + strings.TrimLeft(t.messages[0].ID, "mh") + "-" + strconv.Itoa(len(t.messages))
}

func (t *transcript) endMessage(e *protocol.Event) {
	if e.Data.Status == protocol.Superseded {
		t.drop(e.Data.MessageID)
	} else if kept := t.private[machine.PrivateName(e.Seq)]; kept != nil {
		for _, d := range slices.Backward(t.messages) {
			if d.MessageID == e.Data.MessageID {
				d.EndPrivate = kept
				return
			}
		}
	}
}

// drop forgets all of a message but its calls.
func (t *transcript) drop(messageID string) {
	for _, d := range t.messages {
		d.Marks = slices.DeleteFunc(d.Marks, func(m types.Mark) bool { return m.Data.MessageID == messageID })
		if d.MessageID == messageID {
			d.text.Reset()
			d.reasoning.Reset()
			d.EndPrivate, d.Files = nil, nil
		}
	}
}

func (t *transcript) note(e *protocol.Event) {
	if e.Data.Part != nil {
		d := t.assistant(e)
		d.Marks = append(d.Marks, types.Mark{
			Type: e.Type, Data: e.Data, Private: t.private[machine.PrivateName(e.Seq)],
			Text: d.text.Len(), Reasoning: d.reasoning.Len(), Calls: len(d.Calls),
		})
	}
	node := [2]string{e.Data.Name, e.Data.ID}
	if at, known := t.customAt[node]; known {
		t.customs[at] = e.Data
	} else if e.Data.ID != "" {
		t.customAt[node], t.customs = len(t.customs), append(t.customs, e.Data)
	}
}

// file adds a file to its call, or else to the agent's message.
func (t *transcript) file(e *protocol.Event) {
	if d := t.owners[e.Data.CallID]; d != nil {
		c := &d.Calls[slices.IndexFunc(d.Calls, func(c types.Call) bool { return c.ID == e.Data.CallID })]
		c.Files = append(c.Files, e.Data.File())
		return
	}
	d := t.assistant(e)
	d.Files = append(d.Files, e.Data.File())
	t.note(e)
}

func (t *transcript) add(e *protocol.Event) {
	data := &e.Data
	switch e.Type {
	case protocol.MessageUser:
		d := &gathered{Message: types.Message{ID: data.MessageID, FromUser: true, Files: data.Files, Metadata: data.Metadata}}
		d.Note = gjson.GetBytes(t.private[machine.PrivateName(e.Seq)], "note").Str
		d.text.WriteString(data.Text)
		t.messages, t.current = append(t.messages, d), nil
	case protocol.MessageStarted:
		t.current = nil
		t.assistant(e).MessageID = data.MessageID
	case protocol.MessageDelta:
		d := t.assistant(e)
		d.MessageID = data.MessageID
		d.text.WriteString(data.Text)
	case protocol.ReasoningDelta:
		d := t.assistant(e)
		d.MessageID = data.MessageID
		d.reasoning.WriteString(data.Text)
	case protocol.MessageCompleted:
		t.endMessage(e)
	case protocol.RunCompleted, protocol.RunFailed, protocol.RunCancelled:
		if data.RunID == t.runID { // A queued run may be cancelled meanwhile.
			t.outcome, t.code = strings.TrimPrefix(e.Type, "run."), data.Code
		}
	case protocol.MessageRetracted:
		t.drop(data.MessageID)
	case protocol.Mark, protocol.Source, protocol.Custom:
		t.note(e)
	case protocol.FileEvent:
		t.file(e)
	case protocol.ToolCall:
		d := t.assistant(e)
		d.Calls = append(d.Calls, types.Call{ID: data.CallID, Name: data.Name, Args: data.Args, Part: data.Part, Private: t.private[machine.PrivateName(e.Seq)]})
		t.owners[data.CallID] = d
	case protocol.ToolResult:
		if d := t.owners[data.CallID]; d != nil {
			c := &d.Calls[slices.IndexFunc(d.Calls, func(c types.Call) bool { return c.ID == data.CallID })]
			c.Status, c.Output, c.Truncated = data.Status, data.Output, data.Truncated
			c.ResultPart, c.ResultPrivate = data.Part, t.private[machine.PrivateName(e.Seq)]
			t.current = nil
		}
	case protocol.ApprovalRequested:
		// Only a question has private data, if only null. A tool's approval shows in its result.
		if kept := t.private[machine.PrivateName(e.Seq)]; kept != nil {
			if string(kept) == "null" {
				kept = nil
			}
			d := t.assistant(e)
			d.Approvals = append(d.Approvals, types.Approval{ID: data.ApprovalID, CallID: data.CallID, Private: kept})
			t.owners[data.ApprovalID] = d
		}
	case protocol.ApprovalResolved:
		if d := t.owners[data.ApprovalID]; d != nil {
			a := &d.Approvals[slices.IndexFunc(d.Approvals, func(a types.Approval) bool { return a.ID == data.ApprovalID })]
			a.Outcome, a.Reason, a.Value = data.Outcome, data.Reason, data.Value
			t.current = nil
		}
	}
}
