package machine

import (
	"encoding/json"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/types"
)

// Input is one thing to decide on: an action, or else an output of the run's execution.
type Input struct {
	Output
	Action Action
}

// Action is a command, or a piece of housekeeping. Each gets one answer.
type Action interface {
	apply(d *Decision) protocol.Answer
}

// Sender says where a command came from.
type Sender struct {
	// User is the verified subject.
	User string
	// Claims is what the login says of the user, as JSON.
	Claims json.RawMessage
	// Trace is the W3C traceparent of the request, if it had one.
	Trace string
}

// ActionOf gives the action that carries out a command, or nil if there is none. A prompt must have its RunID.
func ActionOf(command protocol.Command, from Sender) Action {
	switch c := command.(type) {
	case protocol.PromptCommand:
		return Prompt(c, from, types.HookAnswer{})
	case protocol.MessagesCommand:
		if len(c.Messages) > 0 {
			return newWriteIn(c, from)
		}
	case protocol.ClaimCommand:
		return clientClaim{c, from.User}
	case protocol.ResultCommand:
		return newClientResult(c, from)
	case protocol.CancelCommand:
		if c.All {
			return cancelAll{}
		}
		return cancel{c.RunID}
	case protocol.ApproveCommand:
		return &approve{ApproveCommand: c, Sender: from}
	}
	return nil
}

// Traits are what those who commit an action must know of it. An action gives
// them with a method traits, and most need none.
type Traits struct {
	// Alone says that it shares its commit with no other input of its session.
	Alone bool
	// IgnoresState says that it works on a session whose state is damaged.
	IgnoresState bool
	// Rereads says that its work writes the session to the store, so that what is known of it does not count. It needs Alone.
	Rereads bool
	// Bytes is the size of its contents.
	Bytes int
}

// Traits gives those of the input's action, if it has one.
func (in *Input) Traits() Traits {
	if a, ok := in.Action.(interface{ traits() Traits }); ok {
		return a.traits()
	}
	return Traits{}
}

// InputBytes is the weight of an input without its contents.
const InputBytes = 128

// Weight is about how much memory an input holds, and adds to a commit.
func (in *Input) Weight() int {
	n := InputBytes + len(in.Text) + in.Traits().Bytes
	switch op := in.Op.(type) {
	case Note:
		n += op.Bytes() + len(op.Private)
	case EndMessage:
		n += len(op.Private) + len(op.Metadata)
		for _, call := range op.Calls {
			n += call.bytes()
		}
	case ReportCall:
		n += op.bytes()
	case EndStep:
		n += op.RequestBytes + len(op.Private) + len(op.Metadata)
	case CallResult:
		n += len(op.Output) + len(op.Private) + len(op.Part)
	}
	return n
}
