package chat

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// The finish reasons that all APIs are reported in.
const (
	FinishStop     = "stop"
	FinishLength   = "length"
	FinishFiltered = "content_filter"
	// FinishPaused asks for the reply to be sent back, so that the provider can go on with it.
	FinishPaused = "pause_turn"
)

// FinishReason translates a provider's word for how a reply ended. One that it does not
// know stays as it is, and fails the attempt: nothing says that such a reply is whole.
func FinishReason(word string) string {
	switch strings.ToLower(word) {
	case "stop", "stop_sequence", "end", "end_turn", "eos", "eos_token", "complete", "completed", "finished", "normal",
		"tool_calls", "tool_call", "tool_use", "function_call":
		return FinishStop
	case "length", "max_length", "model_length", "max_tokens", "max_output_tokens", "max_messages", "model_context_window_exceeded":
		return FinishLength
	case "content_filter", "content_filtered", "refusal", "safety", "sensitive", "recitation", "blocklist", "prohibited_content",
		"spii", "guardrail_intervened":
		return FinishFiltered
	}
	return word
}

// Private is what a provider wants back with one of its replies.
type Private struct {
	// Data is encoded as JSON, unless it is nil.
	Data any
	// Bound says that Data is valid only after the very request that it answered.
	Bound bool
	// ReasoningField says that the provider wants the reasoning of its replies back as text.
	ReasoningField bool
}

func (p Private) encoded() json.RawMessage {
	if p.Data == nil {
		return nil
	}
	return upstream.Marshal(p.Data)
}

// Reply is one answer of a model. Text and reasoning go straight to the log, and
// the rest waits until the answer is known to be whole.
type Reply struct {
	Calls []*PendingCall
	// Finish has passed [FinishReason].
	Finish string
	// Usage is logged if Counted says that the provider gave its final count.
	Usage   protocol.Usage
	Counted bool

	turn            *runtime.Turn
	text, reasoning upstream.Joiner
	citations       upstream.Citations
	// spoke says that some text, reasoning or call has come. Until then, slow may tell users of the wait.
	spoke bool
	slow  *time.Timer
	// held counts the bytes that wait for the reply's end.
	held    int
	private Private
	prefix  []byte
}

// Spoke reports whether any text, reasoning or call has come.
func (r *Reply) Spoke() bool { return r.spoke }

func (r *Reply) speak() {
	if !r.spoke {
		r.spoke = true
		r.slow.Stop()
	}
}

// Text logs a piece of the answer, and reports whether there was one.
func (r *Reply) Text(piece gjson.Result) bool {
	if empty(piece) {
		return false
	}
	r.speak()
	r.turn.Text(r.text.Add(piece))
	return true
}

// Reasoning is like [Reply.Text], for what the model thinks aloud.
func (r *Reply) Reasoning(piece gjson.Result) bool {
	if empty(piece) {
		return false
	}
	r.speak()
	r.turn.Reasoning(r.reasoning.Add(piece))
	return true
}

// Cite logs the sources of one citation, or of a list of them.
func (r *Reply) Cite(citations gjson.Result) { r.citations.Cite(&r.turn.Speaker, citations) }

func empty(piece gjson.Result) bool {
	return piece.Type == gjson.Null || piece.Type == gjson.String && piece.Str == ""
}

// Hold counts bytes that are kept until the reply's end, and fails once they are too many.
func (r *Reply) Hold(bytes int) error {
	if r.held += bytes; r.held > upstream.MaxBytes {
		return upstream.TooLarge("arguments or other data in one reply")
	}
	return nil
}

// Hosted logs a call of a tool that the provider runs itself, under the provider's id for it.
func (r *Reply) Hosted(id, name string, args json.RawMessage) {
	r.speak()
	r.turn.ReportCall(id, runtime.CallRequest{Name: name, Args: args, Private: upstream.Marshal(keptCall{Hosted: true})})
}

// HostedResult logs the result of such a call. One that was made beside a call of ours has it in the next reply.
func (r *Reply) HostedResult(id string, result json.RawMessage, err error) {
	r.turn.ReportResult(id, result, err)
}

// File logs a file that the model made.
func (r *Reply) File(data []byte) {
	r.speak()
	r.turn.File(runtime.Attachment{Data: data})
}

// check fails for a reply that ended in a way that is not known to be good.
func (r *Reply) check() error {
	if r.Finish == FinishStop || r.Finish == FinishLength || r.Finish == FinishFiltered {
		return nil
	}
	fault := upstream.Incomplete(fmt.Sprintf("its finish reason is %.100q", r.Finish))
	fault.Reason = r.Finish
	return fault
}

func (r *Reply) end() {
	r.turn.Reasoning(r.reasoning.End())
	r.turn.Text(r.text.End())
	r.turn.Finish(r.Finish)
	if r.Finish == FinishFiltered {
		return // What the provider withdrew does not run.
	}
	for _, call := range wholeCalls(r.Calls, r.Finish == FinishLength) {
		r.turn.Call(runtime.CallRequest{
			Name: call.Name, Args: json.RawMessage(call.args),
			Private: upstream.Marshal(keptCall{ID: call.ID, Extra: json.RawMessage(call.Extra)}),
		})
	}
}
