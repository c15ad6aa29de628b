package types

import (
	"encoding/json"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
)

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

// CallRequest asks for a tool. If no tool has that name, or Args is neither empty
// nor a JSON object, nothing runs: the call is logged with the arguments {} or as
// they are, and a failed result that tells the model why.
type CallRequest struct {
	Name string
	Args json.RawMessage
	// Private is JSON that comes back in [Call], and that users never see.
	Private json.RawMessage
	// Part is that of the tool.call event. See [protocol.Data].
	Part json.RawMessage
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
	// Part is that of the approval.requested event. See [protocol.Data].
	Part json.RawMessage
}

// Exchange is one run of a conversation, as a model should hear of it.
// Superseded and retracted messages and the output of sub-agents are left out.
type Exchange struct {
	RunID string
	// Replaces says that the run took the place of others, as an edit or a regenerate does.
	Replaces bool
	// Outcome is "completed", "failed" or "cancelled", or "" for the current run. Code is that of its failure.
	Outcome, Code string
	// Messages begins with the user's prompt, unless the run was written in without one.
	Messages []Message
	// Customs holds the last custom event of each name and id, of those that have an id.
	Customs []protocol.Data
}

// Message is what a user wrote, or what the agent said and asked for in one step.
// An assistant's may have nothing in it that a provider would accept.
type Message struct {
	// ID is unique in the session, and the same each time that history is read.
	ID string
	// MessageID is that of the events of its text and reasoning, if it has any.
	MessageID string
	// FromUser marks the prompt, and each prompt that steered the run.
	FromUser  bool
	Text      string
	Reasoning string
	// Note is what the hook gave the model with a user's message. Users must not see it.
	Note  string
	Calls []Call
	// Metadata is the JSON that a user's message came with.
	Metadata json.RawMessage
	// Files are those that the user attached, or that the agent put out. Turn.ReadFile gives their bytes.
	Files []protocol.File
	// Approvals are the answers to the step's questions. Those of tools are not here.
	Approvals []Approval
	// Private is what the step gave to Turn.Keep, if it ended well.
	Private json.RawMessage
	// EndPrivate is the private data that the message was completed with during its step.
	EndPrivate json.RawMessage
	Marks      []Mark
}

// Mark is an event that has a part and is no call: a mark, a source, a file or a custom event.
type Mark struct {
	Type    string
	Data    protocol.Data
	Private json.RawMessage
	// Text, Reasoning and Calls are the lengths of the message's fields before it.
	Text, Reasoning, Calls int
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
	// Files came with the result.
	Files []protocol.File
	// Part and ResultPart are those of its two events, and ResultPrivate came with its result.
	Part, ResultPart, ResultPrivate json.RawMessage
}

// Approval is a [Question] and its answer.
type Approval struct {
	ID      string
	Private json.RawMessage
	// CallID is the ID of the call that it is tied to, if any.
	CallID string
	// Outcome is "approved", "denied", "expired" or "cancelled".
	Outcome string
	Reason  string
	Value   json.RawMessage
}
