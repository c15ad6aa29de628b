package machine

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// An attempt is one request of a step to an agent in another process, which may run tools.

// takeBackStep closes what a step has open, before it is taken again.
func (d *Decision) takeBackStep() {
	r := d.State.Run
	d.closeStep(protocol.Superseded, false)
	// A request carries the answers to the calls of earlier steps, and must be the only one that does.
	sent := r.Attempts > 0
	for _, c := range slices.Clone(r.Calls) {
		switch {
		case c.Phase != reported || !c.OfStep && !sent:
		case c.Denied:
			d.abandonCall(c.ID, protocol.Denied, deniedResult)
		default:
			d.abandonCall(c.ID, protocol.Unknown, unknownResult)
		}
	}
	r.Ticket, r.Answers = "", r.Answers && !sent
}

// endAttempts forgets the attempts of a step that ended well.
func (r *Run) endAttempts(asks bool) {
	r.Answers = asks && r.Attempts > 0
	r.Ticket, r.Attempts = "", 0
	for i := range r.Calls {
		r.Calls[i].OfStep, r.Calls[i].Asking = false, false
	}
}

// Attempting reports whether the attempt whose ticket has that hash is still going on.
func (st *State) Attempting(ticket string) bool {
	return st.Run != nil && !st.Run.Stopped && st.Run.Ticket == ticket
}

// ReportedIndex gives the place in Calls of the first reported call with that ref, or -1.
func (r *Run) ReportedIndex(ref string) int {
	return slices.IndexFunc(r.Calls, func(c OpenCall) bool { return c.Phase == reported && c.Ref == ref })
}

// ResultKind begins the names of the entries that answer a claim or a result which comes
// after its call has ended. A copy of the session gets none.
const ResultKind = "result"

// ResultName names the entry with the seq of the result of the run's latest reported call with that ref.
func (r *Run) ResultName(ref string) string {
	sum := sha256.Sum256(fmt.Append(nil, r.Seq, " ", ref))
	return fmt.Sprintf("%s/%x", ResultKind, sum[:16])
}

// Claim asks for the one permission to run a reported call.
type Claim struct {
	// Ticket is the hash of the attempt's ticket. ID lets the same claim be granted again.
	Ticket, Ref, ID string
}

func (c Claim) apply(d *Decision) protocol.Answer {
	st := d.State
	ownerGone := st.Lease.Owner != d.Owner && (!d.Shared || st.Lease.Until <= d.Now)
	if ownerGone || !st.Attempting(c.Ticket) {
		return Verdict(false)
	}
	i := st.Run.ReportedIndex(c.Ref)
	if i < 0 {
		return Verdict(false)
	}
	call := &st.Run.Calls[i]
	if call.Denied || call.Asking {
		return Verdict(false)
	}
	return Verdict(call.grant(c.ID))
}

// Verdict is the answer to a claim.
func Verdict(granted bool) protocol.Answer { return protocol.Answer{Type: "ack", Granted: &granted} }
