package agui

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// transcript holds the upstream's messages of one request.
type transcript struct {
	// entries leaves out those of sub-agents.
	entries []*entry
	// byID has all, by role and id.
	byID map[string]*entry
	// earlier has the replies that earlier requests gave to the same prompt.
	earlier []message
}

// entry is a message of the upstream's.
type entry struct {
	message
	text  *upstream.Buffer
	calls []*call
	voice *voice
	// key names it in the private data of the log's messages.
	key string
	// started and changed are the numbers of its first event, and of the last that added to it.
	started, changed int
	// open says that the upstream has started it and not ended it. interleaved says
	// that it went on after another message, and so may again.
	open, interleaved bool
	// shown is how much of the text the log has. completed says that some is in a
	// completed message, and pauses is the voice's count at that time.
	shown, pauses     int
	queued, completed bool
}

func (e *entry) spelled() message {
	m := e.message
	m.Content = new(e.text.String())
	for _, c := range e.calls {
		m.ToolCalls = append(m.ToolCalls, toolCall{ID: c.id, EncryptedValue: c.encrypted})
	}
	return m
}

// entry finds the message with that role and id, or starts it as v's.
func (r *reader) entry(v *voice, role, id string) *entry {
	if e := r.byID[role+" "+id]; e != nil {
		return e
	}
	key := uuid.NewString()
	e := &entry{message: message{ID: cmp.Or(strings.Clone(id), key), Role: role}, text: new(upstream.Buffer), voice: v, key: key, started: r.count, changed: r.count}
	r.byID[role+" "+e.ID], r.held = e, r.held+itemBytes+len(id)
	if v.sub == nil {
		r.entries = append(r.entries, e)
	}
	return e
}

func (t *transcript) messages() []message {
	messages := make([]message, len(t.entries))
	for i, e := range t.entries {
		messages[i] = e.spelled()
	}
	return messages
}

// addressed gives the message that an event is for. slot is where a voice keeps its latest one of that role.
func (r *reader) addressed(v *voice, role string, event gjson.Result, slot func(*voice) **entry) *entry {
	id := event.Get("messageId").Str
	if id == "" {
		v = r.continuing(v, func(v *voice) bool { return *slot(v) != nil })
	}
	e := *slot(v)
	if e == nil || id != "" && id != e.ID {
		e = r.entry(v, role, id)
		*slot(e.voice) = e
	}
	e.voice.endChunks()
	return e
}

func (r *reader) text(v *voice, kind string, event gjson.Result) {
	e := r.addressed(v, "assistant", event, func(v *voice) **entry { return &v.text })
	if role := event.Get("role").Str; role != "" && role != "assistant" {
		e.Role = "other" // An echo of the prompt, say. It is neither shown nor sent back.
	}
	r.say(e, event.Get("delta"))
	if e.Role == "assistant" {
		e.voice.cite(event)
	}
	switch kind {
	case "TEXT_MESSAGE_START":
		e.open = true
	case "TEXT_MESSAGE_END":
		e.open, e.voice.text = false, nil
		if e.queued {
			e.voice.enqueue(e)
		}
	}
}

// cite logs the sources that a message, or an event of one, has in its metadata. AG-UI has no event for them.
func (v *voice) cite(message gjson.Result) {
	v.citations.Cite(v.Speaker, message.Get("metadata.citations"))
}

// citeSnapshot logs those of the new replies that only the snapshot has.
func (r *reader) citeSnapshot() {
	if r.snapshot == nil {
		return
	}
	for _, m := range r.snapshot.answer {
		if m.Get("role").Str == "assistant" && !r.past.sent[m.Get("id").Str] {
			r.main.cite(m)
		}
	}
}

func (r *reader) say(e *entry, piece gjson.Result) {
	if piece.String() == "" || e.Role != "assistant" {
		return
	}
	r.held, e.changed = r.held+len(e.text.Add(piece)), r.count
	if e.completed && !e.queued && e.pauses == e.voice.pauses && e.voice == r.main {
		// Only another message came between its parts, so it is shown again in one piece.
		r.takeBack(e)
		e.interleaved = true
	}
	e.voice.enqueue(e)
}

// takeBack removes what the log has of the agent's own messages.
func (r *reader) takeBack(entries ...*entry) {
	keys := map[string]bool{}
	for _, e := range entries {
		r.main.withdraw(e)
		if e.completed {
			keys[e.key], e.completed = true, false
		}
	}
	if len(keys) == 0 {
		return
	}
	for _, m := range r.logged() {
		var kept keptMessage
		if json.Unmarshal(m.EndPrivate, &kept) == nil && keys[kept.Key] {
			r.turn.Retract(m.MessageID)
		}
	}
}

// takeBackEarlier removes a reply of an earlier request, which the log may have in several parts.
func (r *reader) takeBackEarlier(reply message) {
	r.earlier = slices.DeleteFunc(r.earlier, func(m message) bool { return m.ID == reply.ID })
	r.past.retracted = true
	logged, rest := r.logged(), *reply.Content
	if i := slices.IndexFunc(logged, func(m runtime.Message) bool { return m.Text == rest }); i >= 0 {
		logged = logged[i:]
	}
	for _, m := range logged {
		if m.Text != "" && strings.HasPrefix(rest, m.Text) {
			rest = rest[len(m.Text):]
			r.turn.Retract(m.MessageID)
		}
	}
}

// logged gives the replies that the log has in this run.
func (r *reader) logged() []runtime.Message {
	r.failure = cmp.Or(r.failure, r.turn.Sync(r.ctx))
	for run, err := range r.turn.History(r.ctx) {
		r.failure = cmp.Or(r.failure, err)
		return slices.DeleteFunc(run.Messages, func(m runtime.Message) bool { return m.FromUser })
	}
	return nil
}

func (r *reader) reasoning(v *voice, kind string, event gjson.Result) {
	if kind == "REASONING_ENCRYPTED_VALUE" {
		r.encrypted(v, event)
		return
	}
	piece := event.Get("delta")
	if piece.String() == "" && !strings.Contains(kind, "MESSAGE_START") {
		return
	}
	e := r.addressed(v, "reasoning", event, func(v *voice) **entry { return &v.thought })
	if strings.HasPrefix(kind, "THINKING") {
		e.Role = "other" // An upstream from before 1.0 would refuse the role.
	}
	if text := e.text.Add(piece); text != "" {
		r.held += len(text)
		e.voice.think(e)
		e.voice.Reasoning(text)
	}
}

// think notes that a thought belongs to the next message.
func (v *voice) think(e *entry) {
	v.pause()
	if !e.queued {
		v.thoughts, e.queued = append(v.thoughts, e), true
	}
}

func (r *reader) encrypted(v *voice, event gjson.Result) {
	id, value := event.Get("entityId").Str, strings.Clone(event.Get("encryptedValue").Str)
	r.held += len(value)
	if event.Get("subtype").Str == "tool-call" {
		if c := r.callsByID[id]; c != nil {
			c.encrypted = value
		}
		return
	}
	e := cmp.Or(r.byID["assistant "+id], r.byID["tool "+id])
	if e == nil {
		if e = r.entry(v, "reasoning", id); !e.queued {
			e.voice.think(e)
		}
	}
	e.EncryptedValue = value
}
