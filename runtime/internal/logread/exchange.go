package logread

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/types"
)

// gathered is a Message that is being put together.
type gathered struct {
	types.Message
	messageID       string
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
}

func exchangeOf(events []protocol.Event, private map[string]json.RawMessage) types.Exchange {
	t := transcript{private: private, owners: map[string]*gathered{}}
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
	exchange := types.Exchange{RunID: events[0].Data.RunID}
	for _, d := range t.messages {
		d.Text, d.Reasoning = d.text.String(), d.reasoning.String()
		if d.Text != "" || d.Reasoning != "" || d.Calls != nil || d.Approvals != nil || d.Private != nil {
			exchange.Messages = append(exchange.Messages, d.Message)
		}
	}
	return exchange
}

func (t *transcript) assistant(e *protocol.Event) *gathered {
	if t.current == nil {
		seq := e.Seq
		if e.From != nil {
			seq = *e.From
		}
		t.current = &gathered{Message: types.Message{ID: "h" + strconv.FormatInt(seq, 10)}}
		t.messages = append(t.messages, t.current)
	}
	return t.current
}

func (t *transcript) add(e *protocol.Event) {
	data := &e.Data
	switch e.Type {
	case protocol.MessageUser:
		d := &gathered{Message: types.Message{ID: data.MessageID, FromUser: true}}
		d.text.WriteString(data.Text)
		t.messages, t.current = append(t.messages, d), nil
	case protocol.MessageStarted:
		t.current = nil
		t.assistant(e)
	case protocol.MessageDelta:
		d := t.assistant(e)
		d.messageID = data.MessageID
		d.text.WriteString(data.Text)
	case protocol.ReasoningDelta:
		d := t.assistant(e)
		d.messageID = data.MessageID
		d.reasoning.WriteString(data.Text)
	case protocol.MessageCompleted:
		if data.Status != protocol.Superseded {
			return
		}
		for _, d := range t.messages {
			if d.messageID == data.MessageID {
				d.text.Reset()
				d.reasoning.Reset()
			}
		}
	case protocol.ToolCall:
		d := t.assistant(e)
		d.Calls = append(d.Calls, types.Call{ID: data.CallID, Name: data.Name, Args: data.Args, Private: t.private[machine.PrivateName(e.Seq)]})
		t.owners[data.CallID] = d
	case protocol.ToolResult:
		if d := t.owners[data.CallID]; d != nil {
			c := &d.Calls[slices.IndexFunc(d.Calls, func(c types.Call) bool { return c.ID == data.CallID })]
			c.Status, c.Output, c.Truncated = data.Status, data.Output, data.Truncated
			t.current = nil
		}
	case protocol.ApprovalRequested:
		// Only a question has private data, if only null. A tool's approval shows in its result.
		if kept := t.private[machine.PrivateName(e.Seq)]; kept != nil {
			if string(kept) == "null" {
				kept = nil
			}
			d := t.assistant(e)
			d.Approvals = append(d.Approvals, types.Approval{ID: data.ApprovalID, Private: kept})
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
