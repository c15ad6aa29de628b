package agui

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// addSnapshot logs what the last messages snapshot has, and the stream had not.
// Upstreams give a snapshot's messages ids of their own, so content counts as well.
func (r *reader) addSnapshot() {
	v := r.voices[""]
	known := r.known()
	// results maps the snapshot's id of a call to the one that it was logged under.
	results := map[string]string{}
	for _, m := range r.sinceLastPrompt() {
		id, content := m.Get("id").Str, m.Get("content")
		if m.Get("subagentRunId").Str != "" {
			continue
		}
		switch m.Get("role").Str {
		case "assistant":
			text := squeeze(content.Str)
			if e := known.streamed[text]; e != nil && id != "" {
				e.ID = id // The upstream remembers the message by this id.
			}
			if !known.ids[id] && !known.takeText(text) {
				r.say(v, r.entry(v, "assistant", id), content)
			}
			for _, c := range m.Get("toolCalls").Array() {
				callID, name, args := c.Get("id").Str, c.Get("function.name").Str, c.Get("function.arguments")
				if results[callID] = known.takeCall(callID, name, args.String()); results[callID] == "" {
					results[callID] = callID
					r.startCall(v, callID, name, id).args.Add(args)
				}
			}
		case "tool":
			if callID := results[m.Get("toolCallId").Str]; callID != "" {
				r.result(v, callID, id, content)
			}
		}
	}
}

// sinceLastPrompt gives the snapshot's messages that answer the prompt. A snapshot
// that ends in an older prompt has none.
func (r *reader) sinceLastPrompt() []gjson.Result {
	messages := r.snapshot.Array()
	prompt := r.past.messages[r.past.prompt]
	for i, m := range slices.Backward(messages) {
		if m.Get("role").Str != "user" || m.Get("id").Str != prompt.ID && !r.sentPrompt(m) {
			continue
		}
		if m.Get("id").Str == prompt.ID || m.Get("content").Str == *prompt.Content {
			return messages[i+1:]
		}
		return nil
	}
	return messages
}

func (r *reader) sentPrompt(m gjson.Result) bool {
	text := m.Get("content").Str
	return slices.ContainsFunc(r.past.messages, func(sent message) bool { return sent.Role == "user" && *sent.Content == text })
}

// known is what users have seen of the answer to the last prompt.
type known struct {
	ids      map[string]bool
	streamed map[string]*entry
	// text is all of the answer that no message of the snapshot has matched yet, without its spaces.
	text  string
	calls []toolCall
}

func (r *reader) known() *known {
	k := &known{ids: map[string]bool{}, streamed: map[string]*entry{}}
	var text strings.Builder
	for i, m := range r.past.messages {
		k.ids[m.ID] = true
		if i > r.past.prompt && m.Role == "assistant" {
			k.calls = append(k.calls, m.ToolCalls...)
			if m.Content != nil {
				text.WriteString(squeeze(*m.Content))
			}
		}
	}
	for _, e := range r.entries {
		if said := squeeze(e.text.String()); e.Role == "assistant" && said != "" {
			k.ids[e.ID], k.streamed[said] = true, e
			text.WriteString(said)
		}
	}
	for _, c := range r.calls {
		k.calls = append(k.calls, toolCall{ID: c.id, Function: function{c.name, c.args.String()}})
	}
	k.text = text.String()
	return k
}

func (k *known) takeText(text string) (seen bool) {
	before, after, seen := strings.Cut(k.text, text)
	k.text = before + after
	return seen
}

// takeCall gives the id under which a call was seen, or "".
func (k *known) takeCall(id, name, args string) string {
	i := slices.IndexFunc(k.calls, func(c toolCall) bool { return c.ID == id })
	if i < 0 {
		args = canonical(args)
		i = slices.IndexFunc(k.calls, func(c toolCall) bool { return c.Function.Name == name && canonical(c.Function.Arguments) == args })
	}
	if i < 0 {
		return ""
	}
	id = k.calls[i].ID
	k.calls = slices.Delete(k.calls, i, i+1)
	return id
}

func canonical(args string) string {
	var fields map[string]any
	if json.Unmarshal([]byte(args), &fields) == nil && len(fields) > 0 {
		return string(upstream.Marshal(fields))
	}
	return ""
}

func squeeze(text string) string { return strings.Join(strings.Fields(text), "") }
