package agui

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/tidwall/gjson"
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
	// parts is a tool's result that came as a list of content parts.
	parts json.RawMessage
	// files are those of a user's message, or of a tool's result.
	files []protocol.File
}

// sent gives the message as a request has it.
func (m message) sent(files *history.Attachments) any {
	var content any = m.parts
	if m.files != nil {
		content = m.withFiles(files)
	} else if m.parts == nil {
		return m
	}
	return struct {
		message
		Content any `json:"content"`
	}{m, content}
}

func isParts(output json.RawMessage) bool {
	parts := gjson.ParseBytes(output)
	return parts.IsArray() && parts.Get("0").Exists() && !slices.ContainsFunc(parts.Array(), func(part gjson.Result) bool {
		return part.Get("text").Type != gjson.String && !part.Get("source.value").Exists() || part.Get("type").Str == ""
	})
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

// spell gives a run's messages, and its calls by the upstream's ids. A step is spelled from its
// transcript if that has the log's text, and else from the log. unkept is the end that no transcript covers.
func (p *past) spell(run runtime.Exchange) (spelled, unkept []message, calls map[string][]runtime.Call) {
	calls = map[string][]runtime.Call{}
	for _, m := range run.Messages {
		if m.FromUser {
			spelled, unkept = append(append(spelled, unkept...), message{ID: m.ID, Role: "user", Content: &m.Text, files: m.Files}), nil
			continue
		}
		var kept keptMessage
		_ = json.Unmarshal(m.EndPrivate, &kept) // Another agent's message has no signatures for this one.
		own := message{ID: m.ID, Role: "assistant", Content: &m.Text, EncryptedValue: kept.EncryptedValue}
		for _, call := range m.Calls {
			var kept keptCall
			_ = json.Unmarshal(call.Private, &kept) // Another agent's call goes by the log's id.
			id := cmp.Or(kept.ID, call.ID)
			own.ToolCalls, calls[id] = append(own.ToolCalls, toolCall{ID: id, EncryptedValue: kept.EncryptedValue}), append(calls[id], call)
		}
		unkept = append(append(unkept, kept.Reasoning...), own)
		if transcript, ends := p.transcripts[m.ID]; ends {
			if replyBytes(transcript) != replyBytes(unkept) {
				transcript = unkept // A message was retracted later, or is cut to fit.
			}
			spelled, unkept = append(spelled, transcript...), nil
		}
	}
	return append(spelled, unkept...), unkept, calls
}

func replyBytes(messages []message) (sum int) {
	for _, m := range messages {
		if m.Role == "assistant" && m.Content != nil {
			sum += len(*m.Content)
		}
	}
	return sum
}

// addRun adds a run to the request's messages.
func (p *past) addRun(run runtime.Exchange) {
	spelled, _, calls := p.spell(run)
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
		case "user":
			p.prompt, p.messages = len(p.messages), append(p.messages, m)
		case "reasoning":
			if m.EncryptedValue != "" || *m.Content != "" {
				p.messages = append(p.messages, m)
			}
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
		result, streamed := shift(results, named.ID)
		result.ID, result.Role, result.ToolCallID = cmp.Or(result.ID, call.ID+"-result"), "tool", named.ID
		result.Content, result.files = new(history.Result(call)), call.Files
		if call.Status != protocol.Completed {
			result.Error = call.Status
		} else if streamed && isParts(call.Output) {
			result.parts = call.Output
		}
		answers = append(answers, result)
	}
	if m.Content != nil && strings.TrimSpace(*m.Content) == "" {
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
