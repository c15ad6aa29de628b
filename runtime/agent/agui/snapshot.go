package agui

import (
	"cmp"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// snapshot is the upstream's statement of the whole conversation. Its corrections are made at once.
// What it omits or adds counts when the stream is over, since one in mid-run may lag behind the stream.
type snapshot struct {
	// at is the number of its event.
	at   int
	byID map[string]gjson.Result
	// answer has its messages that answer the prompt, but for those of sub-agents.
	answer []gjson.Result
}

func (r *reader) takeSnapshot(list gjson.Result) {
	if !list.IsArray() {
		return
	}
	s := &snapshot{at: r.count, byID: map[string]gjson.Result{}}
	messages := list.Array()
	for _, m := range messages {
		s.byID[m.Get("id").Str] = m
	}
	s.answer = slices.DeleteFunc(r.past.afterPrompt(messages), func(m gjson.Result) bool {
		e := r.byID["assistant "+m.Get("id").Str]
		return m.Get("subagentRunId").Str != "" || e != nil && e.voice != r.main
	})
	r.snapshot = s
	r.correct()
}

// afterPrompt gives the messages that answer the prompt. A list that ends in an older prompt has none.
func (p *past) afterPrompt(messages []gjson.Result) []gjson.Result {
	prompt, prompts := p.messages[p.prompt], map[string]bool{}
	for _, m := range p.messages {
		prompts[*cmp.Or(m.Content, new(""))] = m.Role == "user"
	}
	start := 0
	for i, m := range slices.Backward(messages) {
		switch id, text := m.Get("id").Str, m.Get("content").Str; {
		case m.Get("role").Str != "user":
		case id == prompt.ID || !p.sent[id] && text == *prompt.Content:
			return messages[i+1:]
		case start == 0 && (p.sent[id] || prompts[text]):
			return nil
		case start == 0:
			start = i + 1 // The upstream's own, or its rewording of the prompt.
		}
	}
	return messages[start:]
}

// restated gives the snapshot's text of a reply, if that is another.
func (s *snapshot) restated(id, text string) (content gjson.Result, differs bool) {
	m, found := s.byID[id]
	content = m.Get("content")
	return content, found && m.Get("role").Str == "assistant" && squeeze(content.Str) != squeeze(text)
}

// rewrite gives replies the other text that restated has for them. Those after the first are shown again too, to keep the order.
func (r *reader) rewrite(restated func(*entry) (content gjson.Result, differs bool)) {
	var again []*entry
	for _, e := range r.entries {
		content, differs := restated(e)
		if e.Role == "assistant" && (differs || again != nil) {
			again = append(again, e)
			if differs {
				e.text = new(upstream.Buffer)
				r.held += len(e.text.Add(content))
			}
		}
	}
	r.takeBack(again...)
	for _, e := range again {
		if e.text.String() != "" {
			r.main.enqueue(e)
		}
	}
}

// joinStarts puts the snapshot's text before that of a reply which the stream took up later, unless the stream repeated it.
func (r *reader) joinStarts() {
	r.rewrite(func(e *entry) (gjson.Result, bool) {
		start, text := r.snapshot.byID[e.ID].Get("content").Str, e.text.String()
		if e.started <= r.snapshot.at || r.past.sent[e.ID] || strings.HasPrefix(text, start) {
			return gjson.Result{}, false
		}
		return gjson.ParseBytes(upstream.Marshal(start + text)), true
	})
}

// correct replaces the replies that the snapshot has under the same id with another text.
func (r *reader) correct() {
	r.rewrite(func(e *entry) (gjson.Result, bool) { return r.snapshot.restated(e.ID, e.text.String()) })
	for _, m := range slices.Clone(r.earlier) {
		if content, differs := r.snapshot.restated(m.ID, *m.Content); differs && r.byID["assistant "+m.ID] == nil {
			r.takeBackEarlier(m)
			r.say(r.entry(r.main, "assistant", m.ID), content)
		}
	}
}

// dropOmitted takes back the replies that the snapshot lacks, and gives the places in its answer of those
// that users have not seen.
func (r *reader) dropOmitted() (unseen map[int]bool) {
	if r.snapshot == nil {
		return nil
	}
	seen, unseen := r.unmatched()
	_, whole := r.snapshot.byID[r.past.messages[r.past.prompt].ID]
	var omitted []*entry
	for _, s := range seen {
		switch {
		case s.entry != nil && s.entry.changed < r.snapshot.at:
			omitted, s.entry.text = append(omitted, s.entry), new(upstream.Buffer)
		case s.entry == nil && whole:
			r.takeBackEarlier(s.earlier)
		}
	}
	r.takeBack(omitted...)
	return unseen
}

// adopt gives a message the id by which the upstream remembers it.
func (e *entry) adopt(id string) { e.ID = cmp.Or(id, e.ID) }

// addFromSnapshot logs the unseen replies, and the calls and results that were not streamed.
func (r *reader) addFromSnapshot(unseen map[int]bool) {
	known := r.knownCalls()
	parents, results := map[string]*entry{}, map[string]*entry{}
	for _, e := range r.entries {
		results[e.ToolCallID] = e
		for _, c := range e.calls {
			parents[c.id] = e
		}
	}
	// loggedAs maps the snapshot's id of a call to the one that it was logged under.
	loggedAs := map[string]string{}
	for place, m := range r.snapshot.answer {
		id, content := m.Get("id").Str, m.Get("content")
		if unseen[place] {
			r.say(r.entry(r.main, "assistant", id), content)
		}
		for _, c := range m.Get("toolCalls").Array() {
			callID, name, args := c.Get("id").Str, c.Get("function.name").Str, c.Get("function.arguments")
			if loggedAs[callID] = known.take(callID, name, args.String()); loggedAs[callID] == "" {
				loggedAs[callID] = callID
				r.addArgs(r.startCall(r.main, callID, name, id), args)
			} else if parent := parents[callID]; parent != nil && !unseen[place] && r.byID["assistant "+id] == nil && !r.past.sent[id] {
				parent.adopt(id)
				r.byID["assistant "+id] = parent
			}
		}
		if callID := loggedAs[m.Get("toolCallId").Str]; callID != "" {
			r.result(r.main, callID, id, content)
			if e := results[callID]; e != nil {
				e.adopt(id)
			}
		}
	}
}

// diverged reports whether the upstream's memory differs from what the next request would send. It
// can tell only from a snapshot that uses our ids. LangGraph would add what it lacks at the wrong place.
func (r *reader) diverged() bool {
	if r.snapshot == nil {
		return false
	}
	if _, ours := r.snapshot.byID[r.past.messages[r.past.prompt].ID]; !ours {
		return r.past.retracted
	}
	differs := func(m message) bool {
		theirs, found := r.snapshot.byID[m.ID]
		return m.Role != "reasoning" && m.Role != "other" && (!found || m.Role == "user" && !m.hasText(theirs.Get("content")))
	}
	return r.past.retracted || slices.ContainsFunc(r.past.messages, differs) || slices.ContainsFunc(r.entries, func(e *entry) bool {
		sent := e.Role == "tool" || e.calls != nil || e.text.String() != ""
		return sent && e.changed < r.snapshot.at && differs(e.message)
	})
}
