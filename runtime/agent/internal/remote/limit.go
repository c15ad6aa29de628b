package remote

import (
	"encoding/json"
	"iter"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
)

const (
	// limitLasts is how long a session keeps to a limit before it tries for more, since the agent's may have been raised.
	limitLasts = time.Hour
	// typicalBytes is the most that a token takes in a body which is mostly conversation.
	typicalBytes = 32
)

// percents say how much of the history is kept after each further 413. The last leaves only the current run.
var percents = []int{66, 50, 50, 50, 25, 0}

// Limit is what a session has learned of its agent's body limit. As JSON it is part of the stored format.
type Limit struct {
	// Tokens of history are sent at most, in runs that begin before the time Until, in Unix milliseconds.
	Tokens int   `json:"tokens"`
	Until  int64 `json:"until"`
}

// Kept belongs in the private data of each step that ends well.
type Kept struct {
	Limit Limit `json:"bodyLimit,omitzero"`
}

// Fit is how much of the conversation a step's next request may hold.
type Fit struct {
	Kept
	// WithoutOldFiles says that the files of earlier runs are left out.
	WithoutOldFiles bool

	// tokens bounds the history, unless it is 0. cuts counts how often it was lowered.
	tokens, cuts int
}

// Load is like [history.Load], within what the agent is known to take.
func (f *Fit) Load(newestFirst iter.Seq2[runtime.Exchange, error], budget int) (history.Runs, error) {
	recalled, current := f.tokens > 0, true
	runs, err := history.Load(func(yield func(runtime.Exchange, error) bool) {
		for run, err := range newestFirst {
			recalled = recalled || f.recall(run, current)
			if f.WithoutOldFiles && !current {
				run = history.WithoutAnyFiles(run)
			}
			if current = false; !yield(run, err) {
				return
			}
		}
	}, budget)
	if f.tokens > 0 {
		runs = runs.Within(f.tokens)
	}
	return runs, err
}

// recall takes the limit of a run's last step that ended well, and reports whether it has such a step.
func (f *Fit) recall(run runtime.Exchange, current bool) bool {
	for _, m := range slices.Backward(run.Messages) {
		if m.Private == nil {
			continue
		}
		var kept Kept
		_ = json.Unmarshal(m.Private, &kept) // Another kind of agent has left no limit.
		if current || time.Now().UnixMilli() < kept.Limit.Until {
			f.Kept, f.tokens = kept, kept.Limit.Tokens
		}
		return true
	}
	return false
}

// shrink follows a 413 for a body that held runs, and reports whether a smaller one is possible.
func (f *Fit) shrink(runs history.Runs, bodyBytes int) bool {
	if !f.WithoutOldFiles && runs[1:].HasFiles() {
		f.WithoutOldFiles = true
		return true
	}
	size := runs.Tokens()
	for f.cuts < len(percents) {
		f.tokens = max(size*percents[f.cuts]/100, 1)
		f.cuts++
		if runs.Within(f.tokens).Tokens() >= size {
			continue
		}
		// Where files or other data fill the body, its tokens say nothing of the limit.
		if f.cuts < len(percents) && !runs.HasFiles() && bodyBytes <= size*typicalBytes {
			f.Limit = Limit{Tokens: f.tokens, Until: time.Now().Add(limitLasts).UnixMilli()}
		}
		return true
	}
	return false
}

// takeBack ends an attempt that the agent refused for its size, so that another can follow.
// A yes is still never sent twice: its call becomes unknown.
func takeBack(turn *runtime.Turn, begun runtime.Attempt, current runtime.Exchange) {
	var asked []runtime.Approval
	for _, m := range current.Messages {
		if !m.FromUser {
			asked = m.Approvals
		}
	}
	agentsYes := func(a runtime.Approval) bool { return a.Outcome == protocol.Approved && a.Private != nil }
	if !begun.Repeated && slices.ContainsFunc(asked, agentsYes) {
		turn.Retry()
	} else {
		turn.Unsent()
	}
}
