package runtime

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
)

// A Turn bounds each thing that an agent hands over, before it is copied or queued.
// The state machine bounds their sums over a run.
const (
	// nameBytes is what is kept of a name or a code. Some are stored with each change of the state.
	nameBytes = 256
	// messageBytes is what is kept of an error's message.
	messageBytes = 8 << 10
)

// clip gives text, or as much of its start as fits in limit bytes with an ellipsis.
func clip(text string, limit int) string {
	const mark = "…"
	if len(text) <= limit {
		return text
	}
	return text[:machine.WholeCharacters(text[:limit-len(mark)])] + mark
}

// shortRef stands for a ref. A long one is hashed, since some providers put a signature of kilobytes in a call's id.
func shortRef(ref string) string {
	if len(ref) <= nameBytes {
		return ref
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(ref)))
}

// fits reports whether a value of that size may be logged, and fails the run if not.
func (t *Turn) fits(what string, size int) bool {
	limit := t.exec.rt.cfg.MaxValueBytes
	if size > limit {
		t.fail(machine.CodeOutputLimit, "the agent gave %d bytes as %s, and the limit is %d", size, what, limit)
	}
	return size <= limit
}

// checked gives a copy of raw that is safe to log. If there is none, it fails the run and gives nil.
func (t *Turn) checked(what string, raw json.RawMessage) json.RawMessage {
	if len(raw) == 0 || !t.fits(what, len(raw)) {
		return nil
	}
	if !json.Valid(raw) || !utf8.Valid(raw) || machine.TooDeep(raw) {
		t.fail(machine.CodeAgentError, "%s is not valid JSON, or nests too deep", what)
		return nil
	}
	return slices.Clone(raw)
}

// fitTogether is like fits, for that many calls and questions which go into one commit.
func (t *Turn) fitTogether(count, size int) bool {
	limit := 2 * t.exec.rt.cfg.MaxValueBytes
	fit := count <= machine.MaxOpen && size <= limit
	if !fit {
		t.fail(machine.CodeOutputLimit, "the step's calls and questions passed the limit of %d, or of %d bytes together", machine.MaxOpen, limit)
	}
	return fit
}

// request adds a call or a question of that size to the step's end.
func (t *Turn) request(size int, add func(*machine.EndStep)) {
	var count int
	t.set(func(end *machine.EndStep) {
		end.RequestBytes += size
		count, size = len(end.Calls)+len(end.Questions)+len(end.Delegated)+1, end.RequestBytes
	})
	if t.fitTogether(count, size) {
		t.set(add)
	}
}
