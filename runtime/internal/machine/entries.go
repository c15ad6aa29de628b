package machine

import (
	"encoding/json"
	"fmt"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// The entries of a log. Their names and their JSON are part of the stored format.

// DecodeEntry decodes an entry's value into v. Its error wraps [store.ErrDamaged].
func DecodeEntry(name string, value []byte, v any) error {
	if err := json.Unmarshal(value, v); err != nil {
		return fmt.Errorf("%w: entry %s: %w", store.ErrDamaged, name, err)
	}
	return nil
}

// RunEntry makes a prompt idempotent for as long as its run is kept.
type RunEntry struct {
	Seq     int64  `json:"seq"` // of its first event
	Started *int64 `json:"started,omitempty"`
	Digest  []byte `json:"digest"` // of what the client sent
}

// RunName names a run's [RunEntry].
func RunName(runID string) string { return "run/" + runID }

// PromptEntry is what a run's execution needs. It is removed when the run ends.
type PromptEntry struct {
	Text     string          `json:"text"`
	Context  json.RawMessage `json:"context,omitempty"`
	Files    []protocol.File `json:"files,omitempty"`
	Trace    string          `json:"trace,omitempty"`
	Claims   json.RawMessage `json:"claims,omitempty"`
	Metadata json.RawMessage `json:"metadata,omitempty"`
	Briefing
	// Tools, unless nil, names the only ones that the hook allows.
	Tools []string `json:"tools,omitzero"`
	// ClientTools are those that the prompt declared.
	ClientTools []protocol.ClientTool `json:"clientTools,omitempty"`
}

// PromptName names a run's [PromptEntry].
func PromptName(runID string) string { return "prompt/" + runID }

// ApprovalEntry keeps the outcome that stands.
type ApprovalEntry struct {
	Schema  json.RawMessage `json:"schema,omitempty"`
	Outcome string          `json:"outcome,omitempty"`
}

func approvalName(approvalID string) string { return "approval/" + approvalID }

// StartEntry marks a run.started, where a window, a page or retention may cut.
type StartEntry struct {
	Time     int64  `json:"time"`
	Replaces *int64 `json:"replaces,omitempty"`
}

// StartName names the [StartEntry] of the run.started at seq.
func StartName(seq int64) string { return fmt.Sprintf("start/%016x", seq) }

// PrivateName names the entry with an agent's private JSON for the event at seq.
func PrivateName(seq int64) string { return fmt.Sprintf("private/%016x", seq) }

// StepPrivateName names that entry for the step that ended just after seq.
func StepPrivateName(seq int64) string { return PrivateName(seq) + "/step" }
