package chat

import (
	"cmp"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// maxCalls bounds the calls of one reply, against a model that repeats itself without end.
const maxCalls = 256

// PendingCall is a tool call that is still arriving. A piece of its arguments may add to
// those before, or say them again, and which it does is clear only at the reply's end.
type PendingCall struct {
	ID, Name string
	// Extra is JSON that the provider wants back with the call.
	Extra string

	reply  *Reply
	joiner upstream.Joiner
	pieces []string
}

// StartCall adds a call to the reply.
func (r *Reply) StartCall() (*PendingCall, error) {
	if len(r.Calls) == maxCalls {
		return nil, &upstream.Fault{Code: upstream.CodeError, Message: "The model asked for more than 256 tools in one reply."}
	}
	call := &PendingCall{reply: r}
	r.Calls = append(r.Calls, call)
	r.speak()
	return call, nil
}

// AddArgs takes a piece of the arguments: a string, or the whole of them as an object.
func (c *PendingCall) AddArgs(piece gjson.Result) error {
	const overhead = 16 // of a string in a slice
	if opens(piece.Str) {
		c.joiner.End() // Half a character before this was said again, or is lost.
	}
	text := strings.Clone(c.joiner.Add(piece))
	if text == "" {
		return nil
	}
	// Where each piece holds all so far, keeping them all would take the square of their size.
	if n := len(c.pieces); n >= 2 && opens(text) && extends(text, c.pieces[n-1]) && extends(c.pieces[n-1], c.pieces[n-2]) {
		grown := len(text) - len(c.pieces[n-1])
		c.pieces[n-1] = text
		return c.reply.Hold(grown)
	}
	c.pieces = append(c.pieces, text)
	return c.reply.Hold(len(text) + overhead)
}

// Whole reports whether the arguments so far are a whole JSON value.
func (c *PendingCall) Whole() bool {
	if len(c.pieces) == 0 || !closes(c.pieces[len(c.pieces)-1]) {
		return false
	}
	_, rest := versions(c.pieces, true)
	return rest == ""
}

func opens(text string) bool  { return strings.HasPrefix(strings.TrimSpace(text), "{") }
func closes(text string) bool { return strings.HasSuffix(strings.TrimSpace(text), "}") }

func extends(text, start string) bool {
	return len(text) > len(start) && strings.HasPrefix(text, start)
}

// wholeCall is a call with the arguments that it ended with.
type wholeCall struct {
	*PendingCall
	args string
}

// wholeCalls gives each call of a reply once. Those with one id and name are one call,
// unless each came apart from the others with whole arguments that are not empty and differ.
// cutOff says that the last was stopped by the limit on tokens.
func wholeCalls(pending []*PendingCall, cutOff bool) (calls []wholeCall) {
	for i, first := range pending {
		same := func(c *PendingCall) bool {
			return c == first || c.ID != "" && c.ID == first.ID && (c.Name == first.Name || c.Name == "")
		}
		if slices.ContainsFunc(pending[:i], func(c *PendingCall) bool {
			return c.ID != "" && c.ID == first.ID && (c.Name == first.Name || first.Name == "")
		}) {
			continue
		}
		group := slices.DeleteFunc(slices.Clone(pending[i:]), func(c *PendingCall) bool { return !same(c) })
		for _, c := range group {
			first.Extra = cmp.Or(first.Extra, c.Extra)
		}
		for _, args := range arguments(group, cutOff && same(pending[len(pending)-1])) {
			calls = append(calls, wholeCall{first, args})
		}
	}
	return calls
}

// arguments gives those of each call that a group stands for. What is not whole is left as it is, and does not run.
func arguments(group []*PendingCall, cutOff bool) []string {
	var all, found []string
	broken := false
	for _, c := range group {
		whole, rest := versions(c.pieces, !cutOff)
		if c.ID != "" && len(whole) > 1 {
			whole = whole[len(whole)-1:]
		}
		all, found, broken = append(all, c.pieces...), append(found, whole...), broken || rest != ""
	}
	if broken {
		whole, rest := versions(all, !cutOff)
		if group[0].ID == "" {
			return append(whole, rest)
		}
		found = whole[max(len(whole)-1, 0):]
		if rest != "" {
			return []string{rest}
		}
	}
	switch found = distinct(found); {
	case len(found) > 0:
		return found
	case cutOff && len(all) == 0:
		return []string{"{"} // Cut before its arguments began, which is not the same as having none.
	}
	return []string{"{}"}
}
