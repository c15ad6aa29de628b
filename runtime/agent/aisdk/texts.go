package aisdk

import (
	"encoding/json"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// textKey names a part. Its field is "text" or "reasoning".
type textKey struct{ field, id string }

// text is a part that streams. A message in the log has one text and one reasoning, so
// marks say where each part starts, goes on after another, and ends.
type text struct {
	textKey
	joiner upstream.Joiner
	// provider is its latest provider metadata, which its end stores.
	provider string
	// open says that the open message has its start, and not its end.
	open bool
}

type texts struct {
	byKey map[textKey]*text
	// started holds those of the open message, and growing the one that each field's deltas add to.
	started []*text
	growing map[string]*text
}

func newTexts() texts { return texts{byKey: map[textKey]*text{}, growing: map[string]*text{}} }

// textBytes is about what a part takes to hold and to mark.
const textBytes = 256

func (r *reader) text(field, kind string, chunk gjson.Result) {
	key := textKey{field, chunk.Get("id").Str}
	t := r.texts.byKey[key]
	starts := strings.HasSuffix(kind, "-start")
	if t == nil || starts {
		t = &text{textKey: textKey{strings.Clone(field), strings.Clone(key.id)}}
		r.texts.byKey[t.textKey] = t
		r.held += textBytes + len(key.id)
	}
	provider := chunk.Get("providerMetadata")
	changed := provider.IsObject() && provider.Raw != t.provider
	if changed {
		r.held += len(provider.Raw) - len(t.provider)
		t.provider = strings.Clone(provider.Raw)
	}
	switch {
	case starts:
		r.grow(t)
	case strings.HasSuffix(kind, "-end"):
		// A call may have ended the part before the route does.
		if citations := chunk.Get("citations"); t.open || changed || citations.Exists() {
			r.endText(t, citations)
		}
	default:
		r.say(t, t.joiner.Add(chunk.Get("delta")))
	}
}

func (r *reader) say(t *text, piece string) {
	if piece == "" {
		return
	}
	r.grow(t)
	if t.field == "text" {
		r.turn.Text(piece)
	} else {
		r.turn.Reasoning(piece)
	}
}

// grow makes t the part that the deltas of its field add to.
func (r *reader) grow(t *text) {
	if t.open && r.texts.growing[t.field] == t {
		return
	}
	kind := t.field + "-delta"
	if !t.open {
		r.openMessage()
		kind, t.open, r.texts.started = t.field+"-start", true, append(r.texts.started, t)
	}
	r.held += textBytes
	r.texts.growing[t.field] = t
	r.turn.Mark(object{"type": kind, "id": t.id}.json(), nil)
}

func (r *reader) endText(t *text, citations gjson.Result) {
	r.say(t, t.joiner.End())
	t.open = false
	private := object{}
	if t.provider != "" {
		private["providerMetadata"] = json.RawMessage(t.provider)
	}
	r.turn.Mark(object{"type": t.field + "-end", "id": t.id}.takeAs("citations", citations).json(), private.jsonOrNil())
}

// endTexts ends the parts of a message that is about to be completed.
func (r *reader) endTexts() {
	for _, t := range r.texts.started {
		if t.open {
			r.endText(t, gjson.Result{})
		}
	}
	r.texts.started = nil
}
