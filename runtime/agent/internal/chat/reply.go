package chat

import (
	"encoding/json"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// The finish reasons that both APIs are reported in.
const (
	FinishStop     = "stop"
	FinishLength   = "length"
	FinishFiltered = "content_filter"
)

// maxCalls bounds the calls of one reply, against a model that repeats itself without end.
const maxCalls = 256

// Reply is one answer of a model. Text and reasoning go straight to the log, and
// the rest waits until the answer is known to be whole.
type Reply struct {
	Calls  []*PendingCall
	Finish string
	// Usage is logged if Counted says that the provider gave its final count.
	Usage   protocol.Usage
	Counted bool

	turn            *runtime.Turn
	text, reasoning upstream.Joiner
}

// PendingCall is a tool call that is still arriving.
type PendingCall struct {
	ID, Name string
	Args     upstream.Buffer
	// Extra is JSON that the provider wants back with the call.
	Extra string
}

// Text logs a piece of the answer, and reports whether there was one.
func (r *Reply) Text(piece gjson.Result) bool {
	if piece.Str != "" {
		r.turn.Text(r.text.Add(piece))
	}
	return piece.Str != ""
}

// Reasoning is like [Reply.Text], for what the model thinks aloud.
func (r *Reply) Reasoning(piece gjson.Result) bool {
	if piece.Str != "" {
		r.turn.Reasoning(r.reasoning.Add(piece))
	}
	return piece.Str != ""
}

// StartCall adds a call to the reply.
func (r *Reply) StartCall() (*PendingCall, error) {
	if len(r.Calls) == maxCalls {
		return nil, &upstream.Fault{Code: upstream.CodeError, Message: "The model asked for more than 256 tools in one reply."}
	}
	call := &PendingCall{}
	r.Calls = append(r.Calls, call)
	return call, nil
}

func (r *Reply) end() {
	r.turn.Reasoning(r.reasoning.End())
	r.turn.Text(r.text.End())
	r.turn.Finish(r.Finish)
	if r.Finish == FinishFiltered {
		return // What the provider withdrew does not run.
	}
	for i, call := range r.Calls {
		args := call.Args.String()
		if args == "" && r.Finish == FinishLength && i == len(r.Calls)-1 {
			args = "{" // Cut before its arguments began, which is not the same as having none.
		}
		r.turn.Call(runtime.CallRequest{
			Name: call.Name, Args: json.RawMessage(args),
			Private: upstream.Marshal(keptCall{ID: call.ID, Extra: json.RawMessage(call.Extra)}),
		})
	}
}
