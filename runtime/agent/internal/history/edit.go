package history

import (
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
)

// Cut says how a request differs from the whole conversation. A session that keeps its
// cut starts each request as it did the last, which is what a provider's cache needs.
// As JSON it is part of the stored format.
type Cut struct {
	// From is the id of the oldest run that is sent, or "" for all.
	From string `json:"from,omitempty"`
	// Edits holds the messages that are not sent as they are, by their ids, and the files that are left out, by their [FileKey].
	Edits map[string]Edit `json:"edits,omitempty"`
}

// Edit is Omit, Withhold, or the bytes to which a message's text and each of its outputs are cut.
type Edit int

// The edits that are not a length.
const (
	// Omit leaves the message out.
	Omit Edit = -1
	// Withhold puts a note in place of each of its outputs.
	Withhold Edit = -2
)

const (
	// leastBytes is how much of a text is worth sending.
	leastBytes = 400
	cutMark    = "\n[A part was cut here: it is too long.]\n"
	withheld   = "[This result is left out: the model's provider refused it, for its content or its size. Do not ask for it again.]"
)

// with gives the cut with further edits.
func (c Cut) with(edits map[string]Edit) Cut {
	all := make(map[string]Edit, len(c.Edits)+len(edits))
	maps.Copy(all, c.Edits)
	for id, edit := range edits {
		if all[id] != Withhold || edit == Omit {
			all[id] = edit
		}
	}
	return Cut{From: c.From, Edits: all}
}

// edited gives a copy of messages with the edits made. The prompts of the current run
// are never cut: an answer to half a question would be a wrong one.
func edited(messages []runtime.Message, edits map[string]Edit, current bool) (kept []runtime.Message) {
	for _, m := range messages {
		m = withoutFiles(m, func(f protocol.File) bool { return edits[FileKey(f)] == Omit })
		switch edit := edits[m.ID]; {
		case edit == Omit:
			continue
		case edit == Withhold:
			m.Calls = withOutputs(m.Calls, func(string) string { return withheld })
			m = withoutFiles(m, func(protocol.File) bool { return true })
		case edit > 0 && (!current || !m.FromUser):
			m = withoutFiles(m, func(f protocol.File) bool { return fileSize(f) > int(edit)+len(cutMark) })
			cut := func(text string) string { return cutMiddle(text, int(edit)) }
			if text, reasoning := cut(m.Text), cut(m.Reasoning); text != m.Text || reasoning != m.Reasoning {
				m.Text, m.Reasoning, m.Private = text, reasoning, nil // which would hold them whole
			}
			m.Note, m.Calls = cut(m.Note), withOutputs(m.Calls, cut)
		}
		kept = append(kept, m)
	}
	return kept
}

func withOutputs(calls []runtime.Call, change func(string) string) []runtime.Call {
	calls = slices.Clone(calls)
	for i, call := range calls {
		before := plain(call.Output)
		if after := change(before); after != before {
			calls[i].Output = upstream.Marshal(after)
		}
	}
	return calls
}

// cutMiddle keeps limit bytes: the start, and the end, where a question about a paste often stands.
func cutMiddle(text string, limit int) string {
	if len(text) <= limit+len(cutMark) {
		return text
	}
	return strings.ToValidUTF8(text[:limit*3/4]+cutMark+text[len(text)-limit/4:], "")
}

// shortening gives the edits that bring a run down to budget tokens, as far as any do. It cuts
// the longest texts. If that is not enough, it leaves out the oldest steps, but never the last.
func shortening(messages []runtime.Message, budget int) map[string]Edit {
	edits := map[string]Edit{}
	last := len(messages) - 1
	for last > 0 && messages[last].FromUser {
		last--
	}
	excess := tokensUpTo(messages, leastBytes) - budget
	var kept []runtime.Message
	for i, m := range messages {
		if excess > 0 && !m.FromUser && i != last {
			excess -= tokensUpTo(messages[i:i+1], leastBytes)
			edits[m.ID] = Omit
		} else {
			kept = append(kept, m)
		}
	}
	limit := budget * bytesPerToken
	for limit > leastBytes && tokensUpTo(kept, limit) > budget {
		limit = limit * 15 / 16
	}
	limit = max(limit, leastBytes)
	for i, m := range kept {
		if tokensUpTo(kept[i:i+1], limit) < tokens(kept[i:i+1]) {
			edits[m.ID] = Edit(limit)
		}
	}
	return edits
}
