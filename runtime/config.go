package runtime

import (
	"cmp"
	"context"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/rs/zerolog"
)

// Config sets up a [Runtime]. Store is required, and Agent or Agents. Any other zero field takes its default.
type Config struct {
	// Store stays the caller's to close, after the runtime.
	Store Store
	// Agent answers the prompts that name no other.
	Agent Agent
	// AgentName is announced to clients. The default is "custom".
	AgentName string
	// Agents are further agents. Without Agent, the first is the default.
	Agents []NamedAgent
	// Hook, if set, is asked about each prompt. HookTimeout bounds a prompt's wait for it. The default is 5 seconds.
	Hook        Hook
	HookTimeout time.Duration
	// Tools are the tools that each agent can call. Their names differ.
	Tools []Tool
	// Toolbox gives further tools, which may change while the runtime runs. It is called
	// before each step and each tool call, and must not block. Tools wins over it on a name.
	Toolbox func() []Tool

	// Limits default, field by field, to [protocol.DefaultLimits].
	Limits protocol.Limits
	// MaxSteps fails a run that loops. The default is 100.
	MaxSteps int
	// StepTimeout fails a run whose step hangs. The default is an hour.
	StepTimeout time.Duration
	// ToolTimeout gives a failed result for a tool that hangs. The default is 10 minutes.
	ToolTimeout time.Duration
	// ApprovalTimeout is how long an approval waits. The default is 24 hours.
	ApprovalTimeout time.Duration
	// MaxRuns and MaxRunsPerUser bound the runs that execute on this instance. A prompt or
	// an approval's answer that would set one more going is refused, and any other run
	// waits for a place. The defaults are 50,000 and 50. See also [Runtime.Exempt].
	MaxRuns, MaxRunsPerUser int
	// MaxMemoryPerUser bounds the bytes that are held for one user's reads: pages and frames
	// that wait to be sent, and history that is being built. The default is 64 MiB.
	MaxMemoryPerUser int
	// MaxValueBytes bounds one call's arguments, custom event, plan or question, and twice
	// as much all that one step asks for. The default is 4 MiB.
	MaxValueBytes int
	// MaxRunTextBytes bounds a run's text and reasoning, and MaxRunDataBytes all else that
	// its agent and its tools put out, private data too. The defaults are 16 and 64 MiB.
	MaxRunTextBytes, MaxRunDataBytes int
	// MaxSpaceFileBytes bounds all files of one space together. The default is 2 GiB.
	MaxSpaceFileBytes int64
	// Retention removes runs that ended this long ago. The default keeps all.
	Retention time.Duration
	// Lease is how long a silent instance keeps its runs in a [SharedStore]. The default is 8 seconds.
	Lease time.Duration

	// Webhooks, if set, hears of runs that end, approvals and deletes, at least once each, and those of one
	// session in order. After an error it is called again, for three days. It is called from many goroutines,
	// and its context ends after 15 seconds. Set it on all instances of a store, or on none.
	Webhooks func(context.Context, Webhook) error

	// Log never gets a prompt or a model's output, and nothing waits for it. The default logs nothing.
	Log      zerolog.Logger
	Observer Observer
	Tracer   Tracer
}

// WithDefaults gives c with the default in each zero field that has one.
func (c Config) WithDefaults() Config {
	c.AgentName = cmp.Or(c.AgentName, "custom")
	c.HookTimeout = cmp.Or(c.HookTimeout, 5*time.Second)
	c.MaxSteps = cmp.Or(c.MaxSteps, 100)
	c.StepTimeout = cmp.Or(c.StepTimeout, time.Hour)
	c.ToolTimeout = cmp.Or(c.ToolTimeout, 10*time.Minute)
	c.ApprovalTimeout = cmp.Or(c.ApprovalTimeout, 24*time.Hour)
	c.MaxRuns = cmp.Or(c.MaxRuns, 50_000)
	c.MaxRunsPerUser = cmp.Or(c.MaxRunsPerUser, 50)
	c.MaxMemoryPerUser = cmp.Or(c.MaxMemoryPerUser, 64<<20)
	c.MaxValueBytes = cmp.Or(c.MaxValueBytes, 4<<20)
	c.MaxRunTextBytes = cmp.Or(c.MaxRunTextBytes, 16<<20)
	c.MaxRunDataBytes = cmp.Or(c.MaxRunDataBytes, 64<<20)
	c.MaxSpaceFileBytes = cmp.Or(c.MaxSpaceFileBytes, 2<<30)
	c.Lease = cmp.Or(c.Lease, 8*time.Second)
	l, d := &c.Limits, protocol.DefaultLimits()
	l.PromptBytes = cmp.Or(l.PromptBytes, d.PromptBytes)
	l.ContextBytes = cmp.Or(l.ContextBytes, d.ContextBytes)
	l.FrameBytes = cmp.Or(l.FrameBytes, d.FrameBytes)
	l.FileBytes = cmp.Or(l.FileBytes, d.FileBytes)
	l.ToolOutputBytes = cmp.Or(l.ToolOutputBytes, d.ToolOutputBytes)
	l.QueuedPrompts = cmp.Or(l.QueuedPrompts, d.QueuedPrompts)
	l.SessionsPerSocket = cmp.Or(l.SessionsPerSocket, d.SessionsPerSocket)
	l.JSONDepth = cmp.Or(l.JSONDepth, d.JSONDepth)
	return c
}

// rules gives what the state machine must know of c.
func (c *Config) rules(listed machine.Agents) machine.Rules {
	return machine.Rules{
		Agents: listed, QueuedPrompts: c.Limits.QueuedPrompts, MaxSteps: c.MaxSteps, RunTextBytes: c.MaxRunTextBytes, RunDataBytes: c.MaxRunDataBytes,
		ApprovalMillis: c.ApprovalTimeout.Milliseconds(), LeaseMillis: c.Lease.Milliseconds(), RetentionMillis: c.Retention.Milliseconds(),
		ToolMillis:    c.ToolTimeout.Milliseconds(),
		SendsWebhooks: c.Webhooks != nil,
	}
}

// Bounds that no user has reason to move.
const (
	deltaBytes = machine.DeltaBytes
	// pendingBytes of a session's output may wait for the disk before its agent must.
	pendingBytes = 256 << 10
	// batchBytes bounds a commit, so that no command waits long behind one.
	batchBytes = 8 << 20
	// pollEvery bounds how late a deadline or another instance's run is picked up.
	pollEvery = 400 * time.Millisecond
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
