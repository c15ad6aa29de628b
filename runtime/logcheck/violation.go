// Package logcheck checks a session's log against the invariants that Holdfast
// promises, one event at a time. `holdfast flap` and the tests share it.
package logcheck

import (
	"fmt"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// Invariant names a promise.
type Invariant string

// The invariants that one log can break by itself.
const (
	// Sequence is that seq has no hole and no repeat, and that time never falls.
	Sequence Invariant = "sequence"
	// OneRun is that each prompt has one run and one ending, or joined another run.
	OneRun Invariant = "one-run"
	// Ending is that a run leaves nothing open, and that nothing of it follows its ending.
	Ending Invariant = "ending"
	// Calls is that each call has one result, and that none ran without the approval that it asked for.
	Calls Invariant = "calls"
)

// Violation is a broken invariant.
type Violation struct {
	Invariant Invariant `json:"invariant"`
	SessionID string    `json:"sessionId"`
	Detail    string    `json:"detail"`
	// Evidence holds the few events that show it, oldest first.
	Evidence []protocol.Event `json:"evidence"`
}

func (v *Violation) Error() string {
	var text strings.Builder
	fmt.Fprintf(&text, "invariant %q is broken in session %s: %s", v.Invariant, v.SessionID, v.Detail)
	for _, e := range v.Evidence {
		fmt.Fprintf(&text, "\n  %.400s", protocol.AppendJSON(nil, e))
	}
	return text.String()
}

// Broken makes a [*Violation] in the session of its evidence, which must not be empty.
func Broken(invariant Invariant, detail string, evidence ...protocol.Event) error {
	return &Violation{Invariant: invariant, SessionID: evidence[0].SessionID, Detail: detail, Evidence: evidence}
}
