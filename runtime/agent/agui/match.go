package agui

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
)

// Upstreams may give a snapshot's messages and calls other ids than they streamed, so content counts as well.

// reply is a text that users have seen: an entry, or else one of an earlier request.
type reply struct {
	entry   *entry
	earlier message
	text    string
}

// unmatched pairs the replies that users have seen with the snapshot's, and gives the rest of each.
func (r *reader) unmatched() (seen []reply, unseen map[int]bool) {
	for _, m := range r.earlier {
		if _, found := r.snapshot.byID[m.ID]; !found {
			seen = append(seen, reply{earlier: m, text: squeeze(*m.Content)})
		}
	}
	for _, e := range r.entries {
		if _, found := r.snapshot.byID[e.ID]; !found && e.Role == "assistant" && squeeze(e.text.String()) != "" {
			seen = append(seen, reply{entry: e, text: squeeze(e.text.String())})
		}
	}
	byText := map[string][]int{}
	for i, s := range seen {
		byText[s.text] = append(byText[s.text], i)
	}
	var places []int
	var texts []string
	for place, m := range r.snapshot.answer {
		id, text := m.Get("id").Str, squeeze(m.Get("content").Str)
		if m.Get("role").Str != "assistant" || text == "" || r.past.sent[id] || r.byID["assistant "+id] != nil {
			continue
		}
		if i, found := shift(byText, text); !found {
			places, texts = append(places, place), append(texts, text)
		} else if seen[i].text = ""; seen[i].entry != nil {
			seen[i].entry.adopt(id)
		}
	}
	seen = slices.DeleteFunc(seen, func(s reply) bool { return s.text == "" })
	i, j := regrouped(seen, texts)
	unseen = map[int]bool{}
	for _, place := range places[j:] {
		unseen[place] = true
	}
	return seen[i:], unseen
}

// regrouped gives the longest starts of the two lists that are the same text, however it is divided.
func regrouped(seen []reply, texts []string) (i, j int) {
	var a, b string
	for n, m := 0, 0; ; {
		switch {
		case a == "" && n < len(seen):
			a, n = seen[n].text, n+1
		case b == "" && m < len(texts):
			b, m = texts[m], m+1
		default:
			common := min(len(a), len(b))
			if common == 0 || a[:common] != b[:common] {
				return i, j
			}
			if a, b = a[common:], b[common:]; a == "" && b == "" {
				i, j = n, m
			}
		}
	}
}

// knownCalls are the calls that answer the prompt so far, and that no call of the snapshot has matched yet.
type knownCalls []toolCall

func (r *reader) knownCalls() (known knownCalls) {
	for _, m := range r.past.messages[r.past.prompt:] {
		known = append(known, m.ToolCalls...)
	}
	for _, c := range r.calls {
		known = append(known, toolCall{ID: c.id, Function: function{c.name, c.args.String()}})
	}
	return known
}

// take gives the id under which a call was seen, or "".
func (k *knownCalls) take(id, name, args string) string {
	i := slices.IndexFunc(*k, func(c toolCall) bool { return c.ID == id })
	if i < 0 {
		args = canonical(args)
		i = slices.IndexFunc(*k, func(c toolCall) bool { return c.Function.Name == name && canonical(c.Function.Arguments) == args })
	}
	if i < 0 {
		return ""
	}
	id = (*k)[i].ID
	*k = slices.Delete(*k, i, i+1)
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
