package runtime

import (
	"encoding/json"
	"fmt"
)

// The entries of a log. Their names and their JSON are part of the stored format.

// runEntry makes a prompt idempotent for as long as its run is kept.
type runEntry struct {
	Seq     int64  `json:"seq"` // of its first event
	Started *int64 `json:"started,omitempty"`
	Digest  []byte `json:"digest"` // SHA-256 of its text
}

func runName(runID string) string { return "run/" + runID }

// promptEntry is what a run's execution needs. It is removed when the run ends.
type promptEntry struct {
	Text    string          `json:"text"`
	Context json.RawMessage `json:"context,omitempty"`
	Trace   string          `json:"trace,omitempty"`
}

func promptName(runID string) string { return "prompt/" + runID }

// approvalEntry keeps the outcome that stands.
type approvalEntry struct {
	Schema  json.RawMessage `json:"schema,omitempty"`
	Outcome string          `json:"outcome,omitempty"`
}

func approvalName(approvalID string) string { return "approval/" + approvalID }

// startEntry marks a run.started, where a window, a page or retention may cut.
type startEntry struct {
	Time     int64  `json:"time"`
	Replaces *int64 `json:"replaces,omitempty"`
}

func startName(seq int64) string { return fmt.Sprintf("start/%016x", seq) }

// privateName holds an agent's private JSON for the call or the question at seq.
func privateName(seq int64) string { return fmt.Sprintf("private/%016x", seq) }

// stepPrivateName holds it for the step that ended just after seq.
func stepPrivateName(seq int64) string { return privateName(seq) + "/step" }
