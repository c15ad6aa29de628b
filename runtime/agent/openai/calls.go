package openai

import (
	"cmp"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// callReader puts tool calls together from their pieces. Servers disagree on what
// tells two calls apart: the index may be missing, negative or always 0, and the
// id may be missing, repeated in each piece, or the same for all calls.
type callReader struct {
	reply *chat.Reply
	// slots holds the index that each of the reply's calls came with, or -1.
	slots []int64
}

func (c *callReader) add(piece gjson.Result) error {
	index := int64(-1)
	if value := piece.Get("index"); value.Type == gjson.Number {
		index = max(value.Int(), -1)
	}
	id, name, args := piece.Get("id").Str, piece.Get("function.name").Str, piece.Get("function.arguments")
	call := c.continued(index, id, name, args)
	if call == nil {
		if id == "" && name == "" && args.String() == "" {
			return nil
		}
		var err error
		if call, err = c.reply.StartCall(); err != nil {
			return err
		}
		c.slots = append(c.slots, index)
	}
	call.ID, call.Name = cmp.Or(call.ID, id), cmp.Or(call.Name, name)
	call.Args.AddArgs(args)
	if extra := piece.Get("extra_content"); extra.IsObject() {
		call.Extra = extra.Raw // Gemini's thought signature.
	}
	return nil
}

// continued finds the call that a piece adds to. It gives nil if the piece begins one.
func (c *callReader) continued(index int64, id, name string, args gjson.Result) *chat.PendingCall {
	var call *chat.PendingCall
	for i, candidate := range c.reply.Calls {
		// The latest in the slot, unless an earlier one has this id.
		if (index < 0 || c.slots[i] == index) && (call == nil || id == "" || call.ID != id || candidate.ID == id) {
			call = candidate
		}
	}
	if call == nil || name == "" || call.Name == "" {
		return call
	}
	another := name != call.Name || id != "" && call.ID != "" && id != call.ID ||
		strings.HasPrefix(strings.TrimSpace(args.String()), "{") && upstream.Valid(call.Args.String())
	// A piece that only names the tool again announces a call, if it has no id to say otherwise and the last one is whole.
	if another || args.String() == "" && id == "" && index < 0 && upstream.Valid(call.Args.String()) {
		return nil
	}
	return call
}
