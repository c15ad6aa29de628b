package machine

import (
	"fmt"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/segmentio/encoding/json"
)

// State is what [Decide] knows of a session. As JSON it is Record.State, and so part
// of the stored format. A state that has been committed is never changed.
type State struct {
	Thread string `json:"thread,omitempty"`
	// ThreadNumber counts the further threads that agents have derived from Thread, which never changes.
	ThreadNumber int    `json:"threadNumber,omitempty"`
	Title        string `json:"title,omitempty"`
	// Renamed says that a user set the title. Otherwise it is that of the first prompt that is kept.
	Renamed bool `json:"renamed,omitempty"`
	// Metadata is what users have set on the session. A change replaces the map, which states share.
	Metadata map[string]string `json:"metadata,omitempty"`
	LastRun  protocol.LastRun  `json:"lastRun,omitzero"`
	// Unlisted keeps the session out of each list and each watch, until its first prompt or a PUT.
	Unlisted bool `json:"unlisted,omitempty"`
	// Origin is set on a fork. Its ids are those of its original, so new ones count on from IDBase plus their seq.
	Origin Origin `json:"origin,omitzero"`
	IDBase int64  `json:"idBase,omitempty"`
	// FileBytes is the size of the session's files, with those of Uploads.
	FileBytes int64    `json:"fileBytes,omitempty"`
	Uploads   []Upload `json:"uploads,omitempty"`
	// Floor is the first seq that is kept, and FloorTime the time of the one before it.
	Floor     int64 `json:"floor,omitempty"`
	FloorTime int64 `json:"floorTime,omitempty"`
	// Packed is the first seq that compaction has yet to look at.
	Packed int64    `json:"packed,omitempty"`
	Run    *Run     `json:"run,omitempty"`
	Queue  []queued `json:"queue,omitempty"`
	Lease  lease    `json:"lease,omitzero"`
	// WaitsUntil is set while a limit on runs holds the session back. Any instance may try from then on.
	WaitsUntil int64 `json:"waitsUntil,omitempty"`
}

// lease says which instance executes the run. It is held only during a step or a tool.
type lease struct {
	Owner string `json:"owner"`
	Term  int64  `json:"term"`
	Until int64  `json:"until"`
}

type queued struct {
	RunID string `json:"runId"`
	User  string `json:"user"`
	Seq   int64  `json:"seq"`
	Steer bool   `json:"steer,omitempty"`
	// Agent and Setup become the run's. With NoAgent, the run ends as soon as it has started.
	Agent   string `json:"agent,omitempty"`
	Setup   string `json:"setup,omitempty"`
	NoAgent bool   `json:"noAgent,omitempty"`
	// Bytes is the size of its prompt, as that is stored.
	Bytes int `json:"bytes,omitempty"`
}

// Run is the active run, with all that it has open.
type Run struct {
	ID      string `json:"id"`
	User    string `json:"user"`
	Seq     int64  `json:"seq"`
	Started int64  `json:"started"`
	// Agent names who answers. A run of format 1 has none, and gets the default.
	Agent string `json:"agent,omitempty"`
	// Setup is a digest of the system prompt and the tools that the hook gave it, if any.
	Setup string `json:"setup,omitempty"`

	Step         int  `json:"step,omitempty"`
	Stepping     bool `json:"stepping,omitempty"`
	Unrepeatable bool `json:"unrepeatable,omitempty"`
	// Stopped says that the execution was cut off, and has not been recovered yet.
	Stopped    bool `json:"stopped,omitempty"`
	Recoveries int  `json:"recoveries,omitempty"`
	Crashes    int  `json:"crashes,omitempty"`
	// Attempts counts the step's requests that may have reached an agent in another process.
	Attempts int `json:"attempts,omitempty"`
	// Ticket is the hash of the ticket of the attempt that is going on.
	Ticket string `json:"ticket,omitempty"`
	// Answers says that the step's request will carry answers to questions, which no prompt may follow.
	Answers bool `json:"answers,omitempty"`

	Messages  []scoped       `json:"messages,omitempty"`
	Subagents []scoped       `json:"subagents,omitempty"`
	Calls     []OpenCall     `json:"calls,omitempty"`
	Approvals []openApproval `json:"approvals,omitempty"`

	// TextEnd is the Record.Streamed that the run may reach, and DataBytes the size of its other output so far.
	TextEnd   int64 `json:"textEnd,omitempty"`
	DataBytes int   `json:"dataBytes,omitempty"`

	Meter            meter `json:"meter,omitzero"`
	InputTokens      int64 `json:"inputTokens,omitempty"`
	OutputTokens     int64 `json:"outputTokens,omitempty"`
	CachedTokens     int64 `json:"cachedTokens,omitempty"`
	CacheWriteTokens int64 `json:"cacheWriteTokens,omitempty"`
	ReasoningTokens  int64 `json:"reasoningTokens,omitempty"`
	// Usage has those totals for each model. A change replaces the slice, which states share.
	Usage []protocol.Usage `json:"usage,omitempty"`
}

// scoped is an open message or sub-agent, under the scope of its outputs.
type scoped struct {
	Scope int    `json:"scope,omitempty"`
	ID    string `json:"id"`
	Name  string `json:"name,omitempty"`
}

// OpenCall is a tool call that has no result yet.
type OpenCall struct {
	ID       string `json:"id"`
	Seq      int64  `json:"seq"`
	Phase    phase  `json:"phase"`
	Ref      string `json:"ref,omitempty"`
	Subagent string `json:"subagent,omitempty"`
	// Tool is the ID of the tool to run. A call that was stored without one goes by its name.
	Tool string `json:"tool,omitempty"`

	// Claim is the id of the claim that was granted, for a reported or a delegated call. ExpiresAt ends the second kind.
	Claim     string `json:"claim,omitempty"`
	ExpiresAt int64  `json:"expiresAt,omitempty"`

	// The rest is for a reported call.
	Denied bool `json:"denied,omitempty"`
	// OfStep says that the current step reported it, and Asking that the step will ask for its approval.
	OfStep bool `json:"ofStep,omitempty"`
	Asking bool `json:"asking,omitempty"`
}

type phase string

// The phases of a call.
const (
	waiting   phase = "waiting"   // for approval
	cleared   phase = "cleared"   // to run
	Started   phase = "started"   // and so never to be started again
	reported  phase = "reported"  // the agent runs it itself
	delegated phase = "delegated" // a client runs it
)

type openApproval struct {
	ID        string `json:"id"`
	Seq       int64  `json:"seq"`
	CallID    string `json:"callId,omitempty"`
	ExpiresAt int64  `json:"expiresAt"`
}

// meter is a model call whose usage has not been logged yet.
type meter struct {
	On          bool   `json:"on"`
	Model       string `json:"model"`
	InputTokens int64  `json:"inputTokens"`
	Streamed    int64  `json:"streamed"` // Progress.Streamed at its start
}

// NoState is that of each session that does not exist.
var NoState = &State{}

// DecodeState gives a record's state, or an error that wraps [store.ErrDamaged].
func DecodeState(record *store.Record) (*State, error) {
	if !record.Exists() {
		return NoState, nil
	}
	st := &State{}
	if err := json.Unmarshal(record.State, st); err != nil {
		return nil, fmt.Errorf("%w: the session's state: %w", store.ErrDamaged, err)
	}
	return st, nil
}

func (st *State) clone() *State {
	next := *st
	next.Queue, next.Uploads = slices.Clone(st.Queue), slices.Clone(st.Uploads)
	if st.Run != nil {
		r := *st.Run
		r.Messages, r.Subagents = slices.Clone(r.Messages), slices.Clone(r.Subagents)
		r.Calls, r.Approvals = slices.Clone(r.Calls), slices.Clone(r.Approvals)
		next.Run = &r
	}
	return &next
}

// Status is the session's status in the list.
func (st *State) Status() string {
	switch {
	case st.Run != nil && (len(st.Run.Approvals) > 0 || slices.ContainsFunc(st.Run.Calls, OpenCall.awaitsClaim)):
		return "waiting"
	case st.Run != nil || len(st.Queue) > 0:
		return "running"
	}
	return "idle"
}

// Queued reports whether a prompt waits in the queue.
func (st *State) Queued(runID string) bool {
	return slices.ContainsFunc(st.Queue, func(q queued) bool { return q.RunID == runID })
}

// Waiter gives the user whose run waits for a place, if one does.
func (st *State) Waiter() (user string, waits bool) {
	switch {
	case st.WaitsUntil != 0 && st.Run != nil:
		return st.Run.User, true
	case st.WaitsUntil != 0 && len(st.Queue) > 0:
		return st.Queue[0].User, true
	}
	return "", false
}

// dueNow is a time that has always come, and so gives the same record at each decision.
const dueNow = 1

// due is the session's time in the Due index.
func (st *State) due() int64 {
	r := st.Run
	switch {
	case r == nil && len(st.Queue) == 0:
		return 0
	case r == nil:
		return max(dueNow, st.WaitsUntil)
	}
	due := int64(store.Never)
	if st.Lease.Term != 0 {
		due = st.Lease.Until
	} else if r.runnable() {
		due = max(dueNow, st.WaitsUntil)
	}
	for _, a := range r.Approvals {
		due = min(due, a.ExpiresAt)
	}
	for _, c := range r.Calls {
		if c.Phase == delegated {
			due = min(due, c.ExpiresAt)
		}
	}
	return due
}

func (r *Run) count(p phase) (n int) {
	for _, c := range r.Calls {
		if c.Phase == p {
			n++
		}
	}
	return n
}

func (r *Run) needsStep() bool {
	return !r.Stepping && len(r.Approvals) == 0 && len(r.Calls) == r.count(reported)
}

// runnable reports whether an instance that took the lease would have something to do.
func (r *Run) runnable() bool { return r.Stopped || r.needsStep() || r.count(cleared) > 0 }

func (r *Run) executing() bool { return r.Stepping || r.count(Started) > 0 }

// idIn gives the id of what is open in a scope, or "".
func idIn(open []scoped, scope int) string {
	for i := range open {
		if open[i].Scope == scope {
			return open[i].ID
		}
	}
	return ""
}
