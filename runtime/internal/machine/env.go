package machine

import (
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Rules are the operator's settings that a decision depends on.
type Rules struct {
	Agents Agents

	// SendsWebhooks says that commits leave webhooks in the store.
	SendsWebhooks bool

	QueuedPrompts, MaxSteps                      int
	RunTextBytes, RunDataBytes                   int
	ApprovalMillis, LeaseMillis, RetentionMillis int64
	// ToolMillis is how long a client has for a call that it has claimed.
	ToolMillis int64
}

// Env is all that [Decide] knows of the world outside the session.
type Env struct {
	Rules
	// Now is the store's clock, in Unix milliseconds.
	Now int64
	// Term is that of the transaction, and becomes that of each lease which it grants.
	Term int64
	// Owner is this instance.
	Owner string
	// Shared says that other instances may hold leases, and can take runs over.
	Shared bool
	// Draining starts no run, and Stopping not even a step or a tool.
	Draining, Stopping bool
	// InCopy says that the session is a copy, whose original may go on elsewhere.
	InCopy bool
	// Admit, if set, is asked for a place among the runs that execute here, and gives the
	// limit that stands in the way. A place that it grants is kept through the transaction.
	Admit func(session store.Key, user string) *protocol.Error

	// dequeued holds the large queued prompts that this transaction takes up, and dequeuedBytes their size.
	dequeued      map[queuedIn]bool
	dequeuedBytes int
}

// Bounds that no user has reason to move.
const (
	// parallelTools bounds the tools of one run that execute at once.
	parallelTools = 16
	// maxCrashes ends a run that may itself be what kills the process.
	maxCrashes = 3
	// packAfterMillis is how long after a run's end its session is compacted.
	packAfterMillis = 10_000
)
