package runtime

import (
	"context"
	"encoding/json"
	"time"
)

// Agent answers prompts, one step at a time.
type Agent interface {
	// Step makes one model call, emits its output through turn, and returns. If it
	// asked for tools or approvals, the runtime settles them and calls Step again.
	// Otherwise the run is complete. An error fails the run; see [RunError].
	//
	// Step is also called again after a crash, on any instance, so it must take all
	// it knows from turn. It is called for many sessions at once. ctx ends when the
	// run is cancelled or the step times out; output after that is dropped.
	Step(ctx context.Context, turn *Turn) error
}

// AgentFunc makes an [Agent] of a function.
type AgentFunc func(ctx context.Context, turn *Turn) error

// Step calls f.
func (f AgentFunc) Step(ctx context.Context, turn *Turn) error { return f(ctx, turn) }

// RunError fails a run with a code of its own. Users see its message, and it is
// logged. Of any other error from Step they see only the code "agent_error", and
// the text goes to the server's log alone.
type RunError struct {
	// Code goes into run.failed. The default is "agent_error".
	Code    string
	Message string
	// Reason is the upstream's own code for the failure, if it gave one.
	Reason string
}

// Error gives the code and the message.
func (e *RunError) Error() string { return e.Code + ": " + e.Message }

// Tool is something that an agent can ask the runtime to run.
type Tool struct {
	// Name is how the agent asks for it. Model APIs take up to 64 of A-Z a-z 0-9 _ -.
	Name        string
	Description string
	// Schema is the JSON Schema of the arguments, for the model.
	Schema json.RawMessage
	// Instructions say how to use it, or the tools of its server. The built-in agents
	// add them to the system prompt, once for all tools that have the same.
	Instructions string
	// NeedsApproval makes each call wait for a user's yes.
	NeedsApproval bool
	// Run is called at most once for each call, whatever crashes. Its result is
	// encoded as JSON. The text of an error is shown to users and to the model. ctx
	// ends when the run is cancelled or the tool times out.
	Run func(ctx context.Context, call Invocation) (any, error)
}

// RunInfo says whose run an agent or a tool works for.
type RunInfo struct {
	Session Key
	RunID   string
	// User is the verified subject who sent the prompt.
	User string
	// Thread is random, and the same for all runs of a session until it is deleted.
	Thread string
	// Prompt is the text that started the run.
	Prompt string
	// Context is the JSON that came with the prompt, or nil. The client wrote it: do not trust it.
	Context json.RawMessage
}

// Invocation is one call of a [Tool].
type Invocation struct {
	RunInfo
	// CallID is unique in the session.
	CallID string
	// Args is a JSON object, as the model wrote it.
	Args json.RawMessage
}

// CallRequest asks for a tool. If no tool has that name, or Args is neither empty
// nor a JSON object, nothing runs: the call is logged with the arguments {} or as
// they are, and a failed result that tells the model why.
type CallRequest struct {
	Name string
	Args json.RawMessage
	// Private is JSON that comes back in [Call], and that users never see.
	Private json.RawMessage
}

// Question asks a user for a yes, and with a Schema also for a value.
type Question struct {
	Prompt string
	// Schema is a JSON Schema that the value of a yes must satisfy, or nil. A value
	// that takes more than 10,000 checks against parts of the schema is refused.
	Schema json.RawMessage
	// Ref ties the question to the reported call with that ref, if it is still open.
	Ref string
	// Timeout is how long the user has. 0 means the runtime's ApprovalTimeout.
	Timeout time.Duration
	// Private is JSON that comes back in [Approval], and that users never see.
	Private json.RawMessage
}

// Exchange is one run of a conversation, as a model should hear of it.
// Superseded messages and the output of sub-agents are left out.
type Exchange struct {
	RunID string
	// Messages begins with the user's prompt.
	Messages []Message
}

// Message is what a user wrote, or what the agent said and asked for in one step.
// An assistant's may have nothing in it that a provider would accept.
type Message struct {
	// ID is unique in the session, and the same each time that history is read.
	ID string
	// FromUser marks the prompt, and each prompt that steered the run.
	FromUser  bool
	Text      string
	Reasoning string
	Calls     []Call
	// Approvals are the answers to the step's questions. Those of tools are not here.
	Approvals []Approval
	// Private is what the step gave to [Turn.Keep], if it ended well.
	Private json.RawMessage
}

// Call is a tool call and what came of it.
type Call struct {
	// ID is the log's callId: letters and digits, and unique in the session.
	ID      string
	Name    string
	Args    json.RawMessage
	Private json.RawMessage
	// Status is that of the tool.result event. It is empty only for a reported call
	// of the current run that has no result yet.
	Status string
	// Output is any JSON. Unless Status is "completed", it is a string that says
	// what happened, in words fit for the model.
	Output    json.RawMessage
	Truncated bool
}

// Approval is a [Question] and its answer.
type Approval struct {
	ID      string
	Private json.RawMessage
	// Outcome is "approved", "denied", "expired" or "cancelled".
	Outcome string
	Reason  string
	Value   json.RawMessage
}
