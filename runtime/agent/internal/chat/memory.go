package chat

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
)

// The JSON of the types in this file is part of the stored format.

// keptStep is the private data of a step.
type keptStep struct {
	Author  string          `json:"author"`
	Private json.RawMessage `json:"private,omitempty"`
	// Prefix, if set, is the digest of the request to which Private is bound.
	Prefix []byte `json:"prefix,omitempty"`
	// ReasoningField says that the provider wants the reasoning of its replies back as text.
	ReasoningField bool `json:"reasoningField,omitempty"`
	// Refused marks a reply that the model refused, or a filter stopped. It is never sent again.
	Refused bool `json:"refused,omitempty"`
	memory
}

// memory is what a session has learned of its model. Each step that succeeds stores it
// whole, so a change that the provider did not accept is never remembered.
type memory struct {
	// Configured is the context that was set. The rest, but for Epoch, holds only while that is unchanged.
	Configured int `json:"configured,omitempty"`
	// Budget is how much history the provider takes, once it has shown that this is less.
	Budget int         `json:"budget,omitempty"`
	Cut    history.Cut `json:"cut,omitzero"`
	// Epoch rises when the provider may have stopped honouring the private data of earlier replies.
	Epoch int `json:"epoch,omitempty"`
	// Estimate and Count are the size of the last request, by us and by the provider.
	Estimate int `json:"estimate,omitempty"`
	Count    int `json:"count,omitempty"`
}

// keptCall is the private data of a call.
type keptCall struct {
	ID    string          `json:"id,omitempty"`
	Extra json.RawMessage `json:"extra,omitempty"`
	// Hosted marks a call that the provider ran itself. It is not sent back as one of ours.
	Hosted bool `json:"hosted,omitempty"`
}

// decode gives private data, or the zero value if there is none or another kind of agent wrote it.
func decode[T any](private json.RawMessage) (kept T) {
	_ = json.Unmarshal(private, &kept)
	return kept
}

// recall gives the newest memory that this model has left in a run.
func (a *Agent) recall(run runtime.Exchange) (memory, bool) {
	for _, m := range slices.Backward(run.Messages) {
		switch kept := decode[keptStep](m.Private); {
		case kept.Author != a.author:
		case kept.Configured != a.endpoint.ContextTokens:
			return memory{Epoch: kept.Epoch}, true
		default:
			return kept.memory, true
		}
	}
	return memory{}, false
}

// keep ends the step with a reply, and stores what the session has learned from it.
func (s *step) keep(reply *Reply) {
	reply.end()
	kept := keptStep{Author: s.author, Private: reply.private.encoded(), ReasoningField: reply.private.ReasoningField, memory: s.memory}
	if reply.private.Bound {
		kept.Prefix = reply.prefix
	}
	kept.Configured, kept.Cut = s.endpoint.ContextTokens, s.window.Cut
	kept.Estimate, kept.Count = s.overhead+s.window.Runs.Tokens(), int(reply.Usage.InputTokens)
	if reply.Finish == FinishFiltered {
		if s.first != nil {
			s.window = *s.first // The shorter ones did not help.
		}
		kept.Refused, kept.Private, kept.Cut = true, nil, s.window.AfterRefusal()
	} else if s.cutSilently(kept.Estimate, kept.Count) {
		kept.Budget = max(kept.Count*7/8-s.overhead, 1)
		s.rareLog.Warn().Int("estimated", kept.Estimate).Int("counted", kept.Count).
			Msg("the provider has cut a request without saying so; raise its context, or set --context-tokens below it")
	}
	s.turn.Keep(upstream.Marshal(kept))
}

// cutSilently reports whether the provider counted too few tokens to have read the whole request,
// as Ollama does. Either it counted fewer than there are words, or no more than for a smaller request.
func (s *step) cutSilently(estimate, count int) bool {
	const smallestContext = 500
	if count < smallestContext || count > estimate*7/8 {
		return false
	}
	grew := s.memory.Estimate > 0 && estimate > s.memory.Estimate && s.window.Cut.From == s.memory.Cut.From
	words, unsteady := 0, false
	for _, m := range s.window.Runs.Messages() {
		unsteady = unsteady || hasUnsteadyCount(m)
		for word := range strings.FieldsSeq(m.Text) {
			words += min(len(word)/2, 1)
		}
	}
	return count < words || grew && !unsteady && count <= s.memory.Count && count >= s.memory.Count*3/4
}

// hasUnsteadyCount reports whether a message holds what providers count in one request and not in
// the next: reasoning, also if it is encrypted or only signed, or what their own tools found. Files
// are such too, since a new one can take the place of older ones.
func hasUnsteadyCount(m runtime.Message) bool {
	unsteady := func(c runtime.Call) bool { return len(c.Files) > 0 || decode[keptCall](c.Private).Extra != nil }
	return m.Reasoning != "" || len(m.Files) > 0 || decode[keptStep](m.Private).Private != nil || slices.ContainsFunc(m.Calls, unsteady)
}
