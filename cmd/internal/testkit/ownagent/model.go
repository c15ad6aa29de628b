//go:build unix

package ownagent

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/tidwall/gjson"
)

// The words of a reply. Each reply has a number of its own, which its calls' ids and arguments hold too.
const (
	working  = "Working on it."
	answered = "All is done."
)

// modelCall is one request to the model.
type modelCall struct {
	prompt, reply string
	// input is the conversation, as outline spells a log.
	input []string
	// files holds the data URLs in it.
	files []string
	// unknown counts the results that Holdfast gave for a cut. An agent that goes on unheard has others there.
	unknown int
}

// model is a strict Chat Completions server. It answers a prompt that begins with "task" in
// three steps: two e-mails, then an e-mail beside a refund, then text. Any other gets text at once.
type model struct {
	complain func(format string, args ...any)

	mu    sync.Mutex
	calls []modelCall
}

func (m *model) callsFor(prompt string) []modelCall {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.calls), func(c modelCall) bool { return c.prompt != prompt })
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // The agent was killed.
	}
	call, step, err := readConversation(gjson.GetBytes(body, "messages"))
	if err != nil {
		m.complain("the model refuses a request: %v\n%s", err, body)
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	words, tools := answered, []string(nil)
	if strings.HasPrefix(call.prompt, "task") && step < 2 {
		words, tools = working, [][]string{{"send_email", "send_email"}, {"send_email", "refund"}}[step]
	}
	m.mu.Lock()
	number := len(m.calls)
	call.reply = fmt.Sprintf("[%d] %s", number, words)
	m.calls = append(m.calls, call)
	m.mu.Unlock()
	streamReply(w, number, call.reply, tools)
}

// readConversation also counts the replies since the last prompt.
func readConversation(messages gjson.Result) (call modelCall, step int, err error) {
	unanswered := map[string]bool{}
	call.files = filesOf(messages)
	for _, m := range messages.Array() {
		role, text := m.Get("role").Str, m.Get("content").Str
		for _, part := range m.Get("content.#.text").Array() {
			text += part.Str
		}
		if role != "tool" && len(unanswered) > 0 {
			break
		}
		switch role {
		case "user":
			call.prompt, step = text, 0
			call.input = append(call.input, text)
		case "assistant":
			if text != "" {
				step++
				call.input = append(call.input, text)
			}
			for _, c := range m.Get("tool_calls").Array() {
				unanswered[c.Get("id").Str] = true
				call.input = append(call.input, effectOf([]byte(c.Get("function.arguments").Str)))
			}
		case "tool":
			id := m.Get("tool_call_id").Str
			if !unanswered[id] {
				return call, 0, fmt.Errorf("the result of %q follows no call, or comes twice", id)
			}
			delete(unanswered, id)
			call.unknown += strings.Count(text, "The outcome is unknown")
		}
	}
	if len(unanswered) > 0 {
		err = fmt.Errorf("calls have no result: %v", unanswered)
	}
	return call, step, err
}

// effectOf gives the line that a tool prints when it acts on these arguments.
func effectOf(args []byte) string {
	if order := gjson.GetBytes(args, "order"); order.Exists() {
		return "refunded " + order.Str
	}
	return "sent to " + gjson.GetBytes(args, "to").Str
}

func streamReply(w http.ResponseWriter, number int, text string, tools []string) {
	type object = map[string]any
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(delta object, finish any) {
		chunk := object{
			"id": fmt.Sprint("reply-", number), "object": "chat.completion.chunk", "created": 1, "model": "mock",
			"choices": []object{{"index": 0, "delta": delta, "finish_reason": finish}},
		}
		if finish != nil {
			chunk["usage"] = object{"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
		}
		_, _ = fmt.Fprintf(w, "data: %s\n\n", protocol.AppendJSON(nil, chunk))
	}
	send(object{"role": "assistant", "content": ""}, nil)
	for word := range strings.SplitAfterSeq(text, " ") {
		send(object{"content": word}, nil)
	}
	finish := "stop"
	for i, name := range tools {
		id, field := fmt.Sprintf("call_%d_%d", number, i), map[string]string{"send_email": "to", "refund": "order"}[name]
		send(object{"tool_calls": []object{{"index": i, "id": id, "type": "function", "function": object{"name": name, "arguments": ""}}}}, nil)
		send(object{"tool_calls": []object{{"index": i, "function": object{"arguments": fmt.Sprintf(`{%q:%q}`, field, id)}}}}, nil)
		finish = "tool_calls"
	}
	send(object{}, finish)
	_, _ = io.WriteString(w, "data: [DONE]\n\n")
}
