package agui

import (
	"cmp"
	"strings"

	"github.com/google/uuid"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// voice is the agent or one of its sub-agents. In the log, its reasoning and the
// text that follows are one message.
type voice struct {
	*runtime.Speaker
	sub *runtime.Subagent
	// text and thought are the upstream's messages that a piece without an id adds to.
	text, thought *entry
	// shown is the one whose text is in the log's open message.
	shown *entry
}

func (v *voice) endMessage() {
	if v.shown != nil {
		v.Text(v.shown.text.End())
	}
	v.shown = nil
	v.EndMessage()
}

// transcript holds the upstream's messages of one step.
type transcript struct {
	// entries leaves out those of sub-agents.
	entries []*entry
	byID    map[string]*entry
}

type entry struct {
	message
	text  upstream.Buffer
	calls []*call
}

// entry finds the message with that role and id, or starts it.
func (t *transcript) entry(v *voice, role, id string) *entry {
	if e := t.byID[role+" "+id]; e != nil {
		return e
	}
	if id == "" {
		id = uuid.NewString()
	}
	e := &entry{message: message{ID: id, Role: role}}
	t.byID[role+" "+id] = e
	if v.sub == nil {
		t.entries = append(t.entries, e)
	}
	return e
}

func (t *transcript) messages() []message {
	messages := make([]message, len(t.entries))
	for i, e := range t.entries {
		messages[i] = e.message
		messages[i].Content = new(e.text.String())
		for _, c := range e.calls {
			messages[i].ToolCalls = append(messages[i].ToolCalls, toolCall{ID: c.id, EncryptedValue: c.encrypted})
		}
	}
	return messages
}

func (r *reader) text(v *voice, kind string, event gjson.Result) {
	if id := event.Get("messageId").Str; v.text == nil || id != "" && id != v.text.ID {
		v.text = r.entry(v, "assistant", id)
	}
	if role := event.Get("role").Str; role != "" && role != "assistant" {
		v.text.Role = "other" // An echo of the prompt, say. It is neither shown nor sent back.
	}
	r.say(v, v.text, event.Get("delta"))
	if kind == "TEXT_MESSAGE_END" && v.shown == v.text {
		v.endMessage()
	}
}

func (r *reader) say(v *voice, e *entry, piece gjson.Result) {
	if piece.Str == "" || e.Role != "assistant" {
		return
	}
	if v.shown != nil && v.shown != e {
		v.endMessage()
	}
	v.shown = e
	v.Text(e.text.Add(piece))
}

func (r *reader) reasoning(v *voice, kind string, event gjson.Result) {
	if kind == "REASONING_ENCRYPTED_VALUE" {
		id, value := event.Get("entityId").Str, event.Get("encryptedValue").Str
		if event.Get("subtype").Str != "tool-call" {
			e := cmp.Or(r.byID["assistant "+id], r.byID["tool "+id])
			if e == nil {
				e = r.entry(v, "reasoning", id)
			}
			e.EncryptedValue = value
		} else if c := r.callsByID[id]; c != nil {
			c.encrypted = value
		}
		return
	}
	piece := event.Get("delta")
	if piece.Str == "" {
		return
	}
	if id := event.Get("messageId").Str; v.thought == nil || id != "" && id != v.thought.ID {
		v.thought = r.entry(v, "reasoning", id)
		if strings.HasPrefix(kind, "THINKING") {
			v.thought.Role = "other" // An upstream from before 1.0 would refuse the role.
		}
	}
	v.Reasoning(v.thought.text.Add(piece))
}
