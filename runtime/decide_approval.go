package runtime

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
)

func (d *decision) openApproval(q Question, callID string) {
	r := d.state.Run
	a := approval{
		// With the time in it, an answer meant for a deleted or restored log approves nothing in this one.
		ID:        d.nextID("a") + "-" + strconv.FormatInt(d.now, 36),
		CallID:    callID,
		ExpiresAt: d.now + max(cmp.Or(q.Timeout, d.cfg.ApprovalTimeout).Milliseconds(), 1),
	}
	a.Seq = d.log(protocol.ApprovalRequested, protocol.Data{
		RunID: r.ID, ApprovalID: a.ID, CallID: callID, Prompt: q.Prompt, Schema: q.Schema, ExpiresAt: a.ExpiresAt,
	})
	d.put(approvalName(a.ID), a.Seq, approvalEntry{Schema: q.Schema})
	d.putPrivate(privateName(a.Seq), a.Seq, q.Private)
	r.Approvals = append(r.Approvals, a)
}

// approve answers an approval. The first answer stands.
type approve struct {
	Command
	allowance
}

func (a *approve) apply(d *decision) protocol.Answer {
	f := &a.Frame
	var entry approvalEntry
	if !d.get(approvalName(f.ApprovalID), &entry) {
		return refuse(protocol.NotFound, "approvalId %s names no approval in this session", f.ApprovalID)
	}
	i := -1
	if r := d.state.Run; r != nil {
		i = slices.IndexFunc(r.Approvals, func(open approval) bool { return open.ID == f.ApprovalID })
	}
	if i < 0 {
		return protocol.Answer{Type: "ack", Outcome: entry.Outcome}
	}
	if d.state.Lease.Term == 0 && a.overLimit != nil {
		return protocol.Refusal(a.overLimit)
	}
	data := protocol.Data{Outcome: protocol.Denied, By: a.User, Reason: f.Reason}
	if *f.Approved {
		if err := satisfies(entry.Schema, f.Value); err != nil {
			why := strings.ReplaceAll(strings.Join(strings.Fields(err.Error()), " "), "at '': ", "")
			return refuse(protocol.BadFrame, "value does not satisfy the approval's schema: %.500s", why)
		}
		data.Outcome, data.Value = protocol.Approved, f.Value
	}
	d.resolve(i, data)
	return protocol.Answer{Type: "ack", Outcome: data.Outcome}
}

func (d *decision) expireApprovals() {
	for r := d.state.Run; r != nil; {
		i := slices.IndexFunc(r.Approvals, func(a approval) bool { return a.ExpiresAt <= d.now })
		if i < 0 {
			return
		}
		d.resolve(i, protocol.Data{Outcome: protocol.Expired})
	}
}

// resolve settles an approval, and with it the call that waits for it.
func (d *decision) resolve(i int, data protocol.Data) {
	r := d.state.Run
	at := r.callIndex(r.Approvals[i].CallID)
	d.logResolution(i, data)
	if at < 0 {
		return
	}
	switch c := &r.Calls[at]; {
	case c.Phase == reported:
		c.Denied = data.Outcome != protocol.Approved
	case data.Outcome == protocol.Approved:
		c.Phase = cleared
	case data.Outcome == protocol.Expired:
		d.abandonCall(c.ID, protocol.Denied, "Nobody approved this call in time, so it did not run.")
	default:
		d.abandonCall(c.ID, protocol.Denied, strings.TrimSpace("The user denied this call. "+data.Reason))
	}
}

func (d *decision) logResolution(i int, data protocol.Data) {
	r := d.state.Run
	a := r.Approvals[i]
	data.ApprovalID = a.ID
	d.log(protocol.ApprovalResolved, data)
	d.put(approvalName(a.ID), a.Seq, approvalEntry{Outcome: data.Outcome})
	r.Approvals = slices.Delete(r.Approvals, i, i+1)
}
