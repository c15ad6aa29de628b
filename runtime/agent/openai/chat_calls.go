package openai

import (
	"cmp"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/chat"
	"github.com/tidwall/gjson"
)

// callReader sorts the pieces of tool calls. Servers disagree on what tells two calls
// apart: the index may be missing, negative or always 0, and the id may be missing,
// repeated in each piece, or the same for all calls. The reply joins what was said twice.
type callReader struct {
	reply *chat.Reply
	// slots holds the index that each of the reply's calls came with, or -1.
	slots []int64
}

func (c *callReader) add(piece gjson.Result) (err error) {
	index := int64(-1)
	if value := piece.Get("index"); value.Type == gjson.Number {
		index = max(value.Int(), -1)
	}
	id, name, args := piece.Get("id").Str, piece.Get("function.name").Str, piece.Get("function.arguments")
	call := c.latest(index, id)
	if call == nil || begins(call, id, name, args.String()) {
		if id == "" && name == "" && args.String() == "" {
			return nil
		}
		if call != nil && name == call.Name {
			id = cmp.Or(id, call.ID) // so that a repeat without the id is known as one
		}
		if call, err = c.reply.StartCall(); err != nil {
			return err
		}
		c.slots = append(c.slots, index)
	}
	call.ID, call.Name = cmp.Or(call.ID, id), cmp.Or(call.Name, name)
	if extra := piece.Get("extra_content"); extra.IsObject() {
		call.Extra = extra.Raw // Gemini's thought signature.
	}
	return call.AddArgs(args)
}

// latest finds the latest call in a slot, unless an earlier one there has this id.
func (c *callReader) latest(index int64, id string) (call *chat.PendingCall) {
	for i, candidate := range c.reply.Calls {
		if (index < 0 || c.slots[i] == index) && (call == nil || id == "" || call.ID != id || candidate.ID == id) {
			call = candidate
		}
	}
	return call
}

// begins reports whether a piece starts another call than the one in its slot.
func begins(call *chat.PendingCall, id, name, args string) bool {
	fresh := args == "" || strings.HasPrefix(strings.TrimSpace(args), "{")
	switch newID := id != "" && call.ID != "" && id != call.ID; {
	case name != "" && call.Name != "" && (name != call.Name || newID):
		return true
	case newID, name != "" && id == "" && call.ID != "":
		return fresh && call.Whole() && (args != "" || name == "")
	}
	return false
}
