package logread

import (
	"cmp"
	"context"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/budget"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// messagePageBytes ends a page of messages, unless it has none yet.
const messagePageBytes = 4 << 20

// Messages gives a page of the conversation as it stands. What it reads counts against hold.
func (v View) Messages(ctx context.Context, q protocol.MessagesQuery, hold *budget.Hold) (protocol.MessagePage, error) {
	page := protocol.MessagePage{Messages: []protocol.Message{}}
	before, limit := v.Next, cmp.Or(q.Limit, protocol.MessagesPerPage)
	if q.Before != nil {
		before = min(before, *q.Before)
	}
	oldest, err := v.startFrom(ctx, v.State.Floor)
	if err != nil || before <= oldest {
		return page, err
	}
	r := &backReader{View: v}
	if r.to, err = v.forgottenFrom(ctx, before, v.Next); err == nil && r.to == before {
		r.to, err = v.startFrom(ctx, before) // the run that before falls in is read whole
	}
	for size := 0; err == nil && r.to > oldest && !page.HasMore; {
		if page.HasMore = len(page.Messages) == limit; page.HasMore {
			break
		}
		var events []protocol.Event
		if events, _, err = r.eventsOfRun(ctx, hold); err != nil {
			break
		}
		for _, m := range slices.Backward(messagesOf(events)) {
			if m.Seq >= before {
				continue
			}
			size += messageBytes(&m)
			if page.HasMore = len(page.Messages) == limit || size > messagePageBytes && len(page.Messages) > 0; page.HasMore {
				break
			}
			page.Messages = append(page.Messages, m)
		}
		if replaced := events[0].Data.Replaces; replaced != nil {
			r.to, err = v.forgottenFrom(ctx, *replaced, events[0].Seq)
		}
	}
	slices.Reverse(page.Messages)
	return page, err
}

// startFrom gives the seq of the first run.started from a seq on, or the end of the log.
func (v View) startFrom(ctx context.Context, seq int64) (int64, error) {
	if seq >= v.Next {
		return v.Next, nil
	}
	starts, err := v.Entries(ctx, store.EntryRange{From: machine.StartName(seq), To: machine.StartName(v.Next), Limit: 1})
	if len(starts) == 0 {
		return v.Next, err
	}
	return starts[0].Seq, err
}

func messageBytes(m *protocol.Message) int {
	size := len(m.Text) + len(m.Reasoning) + len(m.Metadata) + len(m.Files)*eventBytes
	for _, source := range m.Sources {
		size += len(source.URL) + len(source.Title)
	}
	for _, call := range m.Calls {
		size += eventBytes + len(call.Args) + len(call.Output)
	}
	return size
}

// outline holds what a reader is told of a run's messages and calls, and a model is not. Each map is by their ids.
type outline struct {
	// opened and closed hold their first and last events.
	opened, closed map[string]*protocol.Event
	// asked holds the approval that a call waits for.
	asked map[string]string
}

func outlineOf(events []protocol.Event) outline {
	o := outline{opened: map[string]*protocol.Event{}, closed: map[string]*protocol.Event{}, asked: map[string]string{}}
	calls := map[string]string{}
	for i := range events {
		switch e, data := &events[i], &events[i].Data; e.Type {
		case protocol.MessageUser, protocol.MessageStarted:
			o.opened[data.MessageID] = e
		case protocol.MessageCompleted, protocol.MessageRetracted:
			o.closed[data.MessageID] = e
		case protocol.FileEvent:
			o.opened[fileMessageID(data.File())] = e
		case protocol.ToolCall:
			o.opened[data.CallID] = e
		case protocol.ApprovalRequested:
			o.asked[data.CallID], calls[data.ApprovalID] = data.ApprovalID, data.CallID
		case protocol.ApprovalResolved:
			delete(o.asked, calls[data.ApprovalID])
		}
	}
	return o
}

// fileMessageID names the message of files that follow no message of the agent.
func fileMessageID(first protocol.File) string { return "file:" + cmp.Or(first.FileID, first.URL) }

// begin gives the message that the first event of a message or a call begins, or false if that was taken back.
func (o outline) begin(id, role string) (protocol.Message, bool) {
	first, last := o.opened[id], o.closed[id]
	if first == nil || last != nil && (last.Type == protocol.MessageRetracted || last.Data.Status == protocol.Superseded) {
		return protocol.Message{}, false
	}
	m := protocol.Message{ID: id, RunID: first.Data.RunID, Seq: first.Seq, Time: first.Time, Role: role, By: first.Data.By, Metadata: first.Data.Metadata}
	if last != nil {
		m.Status, m.Metadata = last.Data.Status, last.Data.Metadata
	} else if first.Type == protocol.MessageStarted {
		m.Status = "streaming"
	}
	return m, true
}

// messagesOf gives a run's messages from its transcript. That has a message for each step, where a
// reader has one for each messageId: so those are joined, and a call goes with the message before it.
func messagesOf(events []protocol.Event) (messages []protocol.Message) {
	o, places := outlineOf(events), map[string]int{}
	for _, step := range transcriptOf(events, nil).messages {
		id, role := step.MessageID, protocol.RoleAssistant
		if step.FromUser {
			id, role = step.ID, protocol.RoleUser
		}
		if m, kept := o.begin(id, role); kept {
			if _, begun := places[id]; !begun {
				places[id], messages = len(messages), append(messages, m)
			}
			messages[places[id]].Text += step.text.String()
			messages[places[id]].Reasoning += step.reasoning.String()
		}
		// latest gives the step's own message, or else the agent's before it, or else a new one with that id.
		latest := func(id string) *protocol.Message {
			if len(messages) == 0 || messages[len(messages)-1].Role != role {
				m, _ := o.begin(id, role)
				messages = append(messages, m)
			}
			return &messages[len(messages)-1]
		}
		for _, call := range step.Calls {
			status := "running"
			if o.asked[call.ID] != "" {
				status = "waiting"
			}
			last := latest(call.ID)
			last.Calls = append(last.Calls, protocol.MessageCall{
				CallID: call.ID, Name: call.Name, Args: call.Args, Status: cmp.Or(call.Status, status), Output: call.Output, Truncated: call.Truncated,
				Files: call.Files,
			})
		}
		if step.Files != nil {
			last := latest(fileMessageID(step.Files[0]))
			last.Files = append(last.Files, step.Files...)
		}
	}
	addSources(messages, places, events)
	return messages
}

// addSources gives each source to the message that it names, if that is kept. One that names
// none goes with the agent's message before it, or else with the one after it.
func addSources(messages []protocol.Message, places map[string]int, events []protocol.Event) {
	next := 0
	for i := range events {
		e := &events[i]
		if e.Type != protocol.Source || e.Data.SubagentID != "" {
			continue
		}
		for next < len(messages) && messages[next].Seq < e.Seq {
			next++
		}
		at, found := places[e.Data.MessageID]
		if e.Data.MessageID == "" {
			if at = next; at > 0 && messages[at-1].Role == protocol.RoleAssistant {
				at--
			}
			found = at < len(messages) && messages[at].Role == protocol.RoleAssistant
		}
		if found {
			messages[at].Sources = append(messages[at].Sources, protocol.MessageSource{URL: e.Data.URL, Title: e.Data.Title})
		}
	}
}
