package runtime

import (
	"encoding/json"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// output is something that a run's execution reports. It counts only while its
// term is the lease's, and only once, however often it is sent.
type output struct {
	term int64
	n    int64 // rises within a term
	// scope is 0 for the agent itself, or the number of a sub-agent within its step.
	scope int
	// A delta has an eventType and text, and anything else an op.
	eventType string
	text      []byte
	op        any
}

// The ops of an output.
type (
	startMessage  struct{}
	endMessage    struct{}
	retryStep     struct{}
	forbidRepeat  struct{}
	startSubagent struct{ name string }
	endSubagent   struct{ status string }
	startUsage    struct{ usage protocol.Usage }
	endUsage      struct{ usage protocol.Usage }
	note          struct {
		eventType string
		data      protocol.Data
	}
	reportCall struct {
		ref string
		CallRequest
	}
	// callResult settles the call with that id, or else the reported one with that ref.
	callResult struct {
		id, ref   string
		status    string
		output    json.RawMessage
		truncated bool
	}
	endStep struct {
		calls        []plannedCall
		questions    []Question
		private      json.RawMessage
		finishReason string
		keepOpen     bool
		failure      *RunError
	}
)

// plannedCall is a request that has been checked against the tools.
type plannedCall struct {
	CallRequest
	needsApproval bool
	refusal       string // why it cannot run
}
