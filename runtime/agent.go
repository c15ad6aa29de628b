package runtime

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
)

// Agent answers prompts, one step at a time.
type Agent interface {
	// Step makes one model call, emits its output through turn, and returns. If it
	// asked for tools or approvals, the runtime sees them through and calls Step again.
	// Otherwise the run is complete. An error fails the run; see [RunError].
	//
	// Step is also called again after a crash, on any instance, so it must take all
	// it knows from turn. It is called for many sessions at once. ctx ends when the
	// run is cancelled or the step times out; output after that is dropped.
	Step(ctx context.Context, turn *Turn) error
}

// ToolChecker is an [Agent] that cannot use every tool. [Start] fails with its error.
type ToolChecker interface {
	CheckTools(tools []Tool) error
}

// CodeInterrupted is the code of a run that was cut off where it is not safe to repeat.
const CodeInterrupted = machine.CodeInterrupted

// ErrCancelled is what Step returns to end the run as cancelled, when its upstream has stopped on purpose.
var ErrCancelled = errors.New("the agent cancelled the run")

// AgentFunc makes an [Agent] of a function.
type AgentFunc func(ctx context.Context, turn *Turn) error

// Step calls f.
func (f AgentFunc) Step(ctx context.Context, turn *Turn) error { return f(ctx, turn) }

// Tool is something that an agent can ask the runtime to run.
type Tool struct {
	// Name is how the agent asks for it. Model APIs take up to 64 of A-Z a-z 0-9 _ -.
	Name string
	// ID tells it from all other tools, where its name may change or pass to another. A call
	// runs the tool with the ID that it was made for, or none. The default is Name.
	ID          string
	Description string
	// Schema is the JSON Schema of the arguments, for the model.
	Schema json.RawMessage
	// Instructions say how to use it, or the tools of its server. The built-in agents
	// add them to the system prompt, once for all tools that have the same.
	Instructions string
	// NeedsApproval makes each call wait for a user's yes.
	NeedsApproval bool
	// Client marks a tool that the run's prompt declared. It has no Run: a call of it waits for
	// the user's client. All of it is the client's word, and so is its result. Only the runtime sets it.
	Client bool
	// Run is called at most once for each call, whatever crashes. Its result is
	// encoded as JSON, and may be a [WithFiles]. The text of an error is shown to users and to the model. ctx
	// ends when the run is cancelled or the tool times out.
	Run func(ctx context.Context, call Invocation) (any, error)
}

func (t Tool) id() string { return shortRef(cmp.Or(t.ID, t.Name)) }

// RunInfo says whose run an agent or a tool works for.
type RunInfo struct {
	Session Key
	RunID   string
	// User is the verified subject who sent the prompt.
	User string
	// Claims is a JSON object of what the login said of the user then, or nil.
	Claims json.RawMessage
	// Thread is random, and the same for all runs of a session until it is deleted.
	Thread string
	// Prompt is the text that started the run.
	Prompt string
	// Files came with it.
	Files []protocol.File
	// Context is the JSON that came with the prompt, or nil. The client wrote it: do not trust it.
	Context json.RawMessage
	// SessionMetadata is the session's metadata. Users write it, but for the keys that start with "admin.".
	SessionMetadata map[string]string
	// System is what the hook adds to the agent's system prompt. Users must not see it.
	System string
	// AllowedTools, unless nil, names the only tools that the hook allows. [Turn].Tools has no others.
	AllowedTools []string
}

// Invocation is one call of a [Tool].
type Invocation struct {
	RunInfo
	// CallID is unique in the session.
	CallID string
	// Args is a JSON object, as the model wrote it.
	Args json.RawMessage

	readFile func(ctx context.Context, fileID string) ([]byte, error)
}

// MessageEnd is what [Speaker.EndMessageWith] stores.
type MessageEnd struct {
	// Private is JSON that comes back as [Message.EndPrivate], and that users never see.
	// With no message open, an empty one holds it.
	Private json.RawMessage
	// Metadata is JSON for the application.
	Metadata json.RawMessage
	Calls    []ReportedCall
}

// ReportedCall is what [Speaker.ReportCall] takes.
type ReportedCall struct {
	Ref string
	CallRequest
}

// Result is what came of a reported call.
type Result struct {
	// Value and Err are as [Tool].Run would return them.
	Value any
	Err   error
	// Denied says that the upstream did not let the tool run.
	Denied bool
	// Private and Part come back in [Call]. Users never see the first.
	Private, Part json.RawMessage
}

// Custom is a node of the application's own.
type Custom struct {
	Name string
	// ID, unless empty, lets a later one of this run with the same Name update the node.
	ID string
	// Value is encoded as JSON.
	Value any
	// Part is that of the event. See [protocol.Data].
	Part json.RawMessage
}

// Source is a page or a document that an answer draws on.
type Source struct {
	URL, Title string
	// Part is that of the event. See [protocol.Data].
	Part json.RawMessage
}
