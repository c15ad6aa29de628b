package agui

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
)

// message is an AG-UI message of any role.
type message struct {
	ID             string     `json:"id"`
	Role           string     `json:"role"`
	Content        *string    `json:"content,omitempty"`
	EncryptedValue string     `json:"encryptedValue,omitempty"`
	ToolCalls      []toolCall `json:"toolCalls,omitempty"`
	ToolCallID     string     `json:"toolCallId,omitempty"`
	Error          string     `json:"error,omitempty"`
}

type toolCall struct {
	ID             string   `json:"id"`
	Type           string   `json:"type,omitempty"`
	Function       function `json:"function,omitzero"`
	EncryptedValue string   `json:"encryptedValue,omitempty"`
}

type function struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// keptStep is the private data of a step that ended well.
type keptStep struct {
	// Transcript has the step's messages under the upstream's ids, by which an upstream
	// with a memory knows them again. The log supplies arguments and results.
	Transcript []message       `json:"transcript,omitempty"`
	State      json.RawMessage `json:"aguiState,omitempty"`
}

// keptCall is the private data of a call.
type keptCall struct {
	ID string `json:"toolCallId"`
}

// past is what a request says of the conversation so far.
type past struct {
	messages []message
	state    json.RawMessage
	resume   []resumeEntry
	// prompt is the place of the last user message.
	prompt int
	// open holds the ids of this run's calls that wait for a result.
	open map[string]bool
}

func loadPast(ctx context.Context, turn *runtime.Turn, budget int) (*past, error) {
	p := &past{open: map[string]bool{}}
	runs, err := history.Load(func(yield func(runtime.Exchange, error) bool) {
		for run, err := range turn.History(ctx) {
			if !yield(p.takeState(run), err) {
				return
			}
		}
	}, budget)
	if err != nil {
		return nil, err
	}
	if p.state == nil {
		p.state = json.RawMessage("{}")
	}
	p.resume = resumeEntries(runs)
	for _, run := range slices.Backward(runs) {
		p.addRun(run)
	}
	// A resume entry is its call's answer, and upstreams refuse a second one.
	for _, entry := range p.resume {
		for i, m := range slices.Backward(p.messages) {
			if m.Role == "assistant" {
				break
			}
			if m.Role == "tool" && m.ToolCallID == entry.callID {
				p.messages = slices.Delete(p.messages, i, i+1)
			}
		}
	}
	for i, m := range p.messages {
		if m.Role == "user" {
			p.prompt = i
		}
	}
	return p, nil
}

// takeState notes the newest state, and gives the run without its copies of older ones.
func (p *past) takeState(run runtime.Exchange) runtime.Exchange {
	run.Messages = slices.Clone(run.Messages)
	for i, m := range slices.Backward(run.Messages) {
		var kept keptStep
		run.Messages[i].Private = nil
		if json.Unmarshal(m.Private, &kept) != nil || kept.State == nil {
			continue // Another agent's, or that of a step that did not end well.
		}
		if p.state == nil {
			p.state = kept.State
		}
		run.Messages[i].Private = upstream.Marshal(kept.Transcript)
	}
	return run
}

// addRun spells a run: each step from its transcript if it has one, and else from the log alone.
func (p *past) addRun(run runtime.Exchange) {
	var spelled, step []message
	calls := map[string][]runtime.Call{}
	for _, m := range run.Messages {
		if m.FromUser {
			spelled, step = append(append(spelled, step...), message{ID: m.ID, Role: "user", Content: &m.Text}), nil
			continue
		}
		own := message{ID: m.ID, Role: "assistant", Content: &m.Text}
		for _, call := range m.Calls {
			var kept keptCall
			_ = json.Unmarshal(call.Private, &kept) // Another agent's call goes by the log's id.
			id := cmp.Or(kept.ID, call.ID)
			own.ToolCalls, calls[id] = append(own.ToolCalls, toolCall{ID: id}), append(calls[id], call)
		}
		step = append(step, own)
		var transcript []message
		if json.Unmarshal(m.Private, &transcript) == nil {
			spelled, step = append(spelled, transcript...), nil
		}
	}
	spelled = append(spelled, step...)

	results := map[string][]message{}
	for _, m := range spelled {
		if m.Role == "tool" {
			results[m.ToolCallID] = append(results[m.ToolCallID], m)
		}
	}
	for _, m := range spelled {
		switch m.Role {
		case "assistant":
			p.addAssistant(m, calls, results)
		case "user", "reasoning":
			p.messages = append(p.messages, m)
		}
	}
}

// addAssistant fills in a message's calls, and puts their results right after it.
func (p *past) addAssistant(m message, calls map[string][]runtime.Call, results map[string][]message) {
	var answers []message
	named := m.ToolCalls
	m.ToolCalls = nil
	for _, named := range named {
		call, logged := shift(calls, named.ID)
		if !logged {
			continue
		}
		named.Type, named.Function = "function", function{call.Name, string(call.Args)}
		m.ToolCalls = append(m.ToolCalls, named)
		if call.Status == "" {
			p.open[named.ID] = true
			continue
		}
		result, _ := shift(results, named.ID)
		result.ID, result.Role, result.ToolCallID = cmp.Or(result.ID, call.ID+"-result"), "tool", named.ID
		result.Content = new(history.Result(call))
		if call.Status != protocol.Completed {
			result.Error = call.Status
		}
		answers = append(answers, result)
	}
	if m.Content != nil && squeeze(*m.Content) == "" {
		m.Content = nil
	}
	if m.Content != nil || m.ToolCalls != nil {
		p.messages = append(append(p.messages, m), answers...)
	}
}

// shift takes the first of a key's values. An upstream may use an id more than once.
func shift[T any](queues map[string][]T, key string) (first T, ok bool) {
	if len(queues[key]) == 0 {
		return first, false
	}
	first, queues[key] = queues[key][0], queues[key][1:]
	return first, true
}
