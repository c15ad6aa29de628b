package machine

import (
	"encoding/json"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/types"
)

// Output is something that a run's execution reports. It counts only while its
// term is the lease's, and only once, however often it is sent.
type Output struct {
	Term int64
	N    int64 // rises within a term
	// Scope is 0 for the agent itself, or the number of a sub-agent within its step.
	Scope int
	// A delta has an EventType and Text, and anything else an Op.
	EventType string
	Text      []byte
	Op        any
}

// The ops of an output.
type (
	// StartMessage opens a message, unless one is open.
	StartMessage struct{}
	// EndMessage completes the open message, and logs its calls in the same commit.
	EndMessage struct {
		Private, Metadata json.RawMessage
		Calls             []ReportCall
	}
	// Retract takes back a message of the run: the one with that id, or else the open one.
	Retract struct{ MessageID string }
	// RetryStep supersedes what the step has open, and ends its attempt.
	RetryStep struct{}
	// BeginAttempt begins the attempt whose ticket has that hash.
	BeginAttempt struct {
		Ticket     string
		Repeatable bool
	}
	// UndoAttempt takes back one that reached nobody.
	UndoAttempt struct{}
	// AskAbout says that the reported call with that Ref needs an approval.
	AskAbout struct{ Ref string }
	// NextThread raises the session's thread number.
	NextThread struct{}
	// ForbidRepeat marks the step as unsafe to take twice.
	ForbidRepeat struct{}
	// StartSubagent opens the sub-agent of the output's scope.
	StartSubagent struct{ Name string }
	// EndSubagent closes it.
	EndSubagent struct{ Status string }
	// StartUsage begins a model call, with an estimate of its input.
	StartUsage struct{ Usage protocol.Usage }
	// EndUsage logs what it cost.
	EndUsage struct{ Usage protocol.Usage }
	// Note logs an event that changes no state.
	Note struct {
		EventType string
		Data      protocol.Data
		Private   json.RawMessage
	}
	// ReportCall logs a call that the agent runs itself.
	ReportCall struct {
		Ref string
		types.CallRequest
	}
	// CallResult ends the call with that ID, or else the reported one with that Ref.
	CallResult struct {
		ID, Ref       string
		Status        string
		Output        json.RawMessage
		Truncated     bool
		Files         []protocol.File
		Private, Part json.RawMessage
	}
	// EndStep ends the step, with all that it asked for.
	EndStep struct {
		Calls     []PlannedCall
		Questions []types.Question
		// Delegated holds the refs of the reported calls that a client must run.
		Delegated    []string
		Private      json.RawMessage
		Metadata     json.RawMessage
		FinishReason string
		KeepOpen     bool
		Cancelled    bool
		Failure      *types.RunError
		// RequestBytes is the size of the calls and the questions.
		RequestBytes int
	}
)

func (c ReportCall) bytes() int { return len(c.Args) + len(c.Private) + len(c.Part) }

// Bytes is about the size of the note's contents, as JSON.
func (n Note) Bytes() int {
	size := len(n.Data.Value) + len(n.Data.Part)
	for _, text := range []string{n.Data.Name, n.Data.ID, n.Data.URL, n.Data.Title} {
		size += EscapedLen(text)
	}
	for _, step := range n.Data.Steps {
		size += len(`{"text":"","status":""},`) + EscapedLen(step.Text) + EscapedLen(step.Status)
	}
	return size
}

// PlannedCall is a request that has been checked against the tools.
type PlannedCall struct {
	types.CallRequest
	Tool          string // as in [OpenCall]
	NeedsApproval bool
	Client        bool
	Refusal       string // why it cannot run
}
