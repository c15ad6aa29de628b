package runtime

import (
	"context"
	"time"
)

// Observer hears what a runtime does, for metrics. A nil field is skipped. The
// functions are called on hot paths, from any goroutine, and must not block.
type Observer struct {
	// Committed reports a commit: how long the store took, and how many events it held.
	Committed func(took time.Duration, events int)
	// FirstToken reports the time from a run's start to the commit of its first delta.
	FirstToken func(took time.Duration)
	// RunEnded reports "completed", "cancelled" or "failed".
	RunEnded func(outcome string)
	// WebhookSent reports each delivery: "delivered", "failed", or "abandoned" for a failure that is the last.
	WebhookSent func(outcome string)
	// WebhookBacklog reports about each second how many webhooks wait in the store, and the age of the oldest.
	WebhookBacklog func(count int64, oldest time.Duration)
}

// Operation is a piece of work to trace.
type Operation struct {
	// Kind is "run", "model" or "tool". A run's span covers one stretch of
	// execution: a wait for approval or a restart begins another.
	Kind string
	// Name is the agent's, or the tool's.
	Name    string
	Session Key
	RunID   string
	// Parent is the W3C traceparent that came with the prompt, if any. Only a run has it.
	Parent string
}

// Tracer starts a span, and returns the function that ends it. The context that
// it returns is the one that the agent or the tool gets.
type Tracer func(ctx context.Context, op Operation) (context.Context, func(error))
