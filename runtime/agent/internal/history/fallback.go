package history

import (
	"maps"
	"slices"

	"github.com/holdfast-gateway/holdfast/runtime"
)

// fallbacks bounds the requests that it takes to get round one refused message.
const fallbacks = 7

// Fallbacks gives the windows to try, in order, after a provider has refused w for a reason
// that is not known. The first is w without what no provider has accepted yet. Even if that is
// w itself it is tried, where a refusal that does not last would cost history, or the caller has
// changed something else. Then the earlier runs are halved again
// and again, so the first window that is accepted holds at least half of those after the cause.
func (w Window) Fallbacks(changed bool) (tries []Window) {
	if edits := w.unproven(1); changed || len(w.Runs) > 1 {
		w = w.with(edits)
		tries = append(tries, w)
	}
	if edits := unanswered(w.Runs[0].Messages); slices.Contains(slices.Collect(maps.Values(edits)), Withhold) {
		// All before the step's results was accepted just now: they are too much, or not allowed.
		size := w.Runs.Tokens()
		if smaller := w.reduced(size/2, size/2); smaller.Runs.Tokens() < size {
			tries = append(tries, smaller)
		}
		maps.DeleteFunc(edits, func(_ string, edit Edit) bool { return edit != Withhold })
		w = w.with(edits)
		tries = append(tries, w)
	}
	for n := len(w.Runs) - 1; n > 0; {
		left := fallbacks - len(tries)
		if n == 1 && len(w.Runs) > 2 {
			// The cause is in the last run or in the prompt, so all the other runs may be fine.
			tries = append(tries, w.with(omitted(w.Runs[1].Messages)))
		}
		n = min(n/2, 1<<max(left-1, 0)-1)
		tries = append(tries, w.newest(n))
	}
	return tries
}

// AfterRefusal gives the cut for later requests, when the model has refused to answer w.
func (w Window) AfterRefusal() Cut { return w.Cut.with(w.unproven(0)) }

// unproven gives the edits that remove, from that run back, what the provider has never
// answered: whole runs, and the ends of those since its last whole reply.
func (w Window) unproven(first int) map[string]Edit {
	edits := map[string]Edit{}
	proven := false
	for i, run := range w.Runs {
		if i >= first && (!proven || !slices.ContainsFunc(run.Messages, Answered)) {
			maps.Copy(edits, unanswered(run.Messages))
		}
		proven = proven || slices.ContainsFunc(run.Messages, func(m runtime.Message) bool { return m.Private != nil })
	}
	return edits
}

// unanswered gives the edits that remove the prompts and results to which a run has no reply.
func unanswered(messages []runtime.Message) map[string]Edit {
	end := len(messages)
	for end > 0 && !Answered(messages[end-1]) {
		end--
	}
	edits := omitted(messages[end:])
	if end > 0 && len(messages[end-1].Calls) > 0 {
		edits[messages[end-1].ID] = Withhold
	}
	return edits
}

func omitted(messages []runtime.Message) map[string]Edit {
	edits := map[string]Edit{}
	for _, m := range messages {
		edits[m.ID] = Omit
	}
	return edits
}
