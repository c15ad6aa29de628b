package machine

import (
	"encoding/json"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// A delegated call is run by a client. It waits as an approval does, under a deadline and with
// no lease, and is claimed as a reported call is.

// delegate gives a reported call to a client, and reports whether it could: an agent's claim shows that the tool is its own.
func (d *Decision) delegate(ref string) bool {
	r := d.State.Run
	i := r.ReportedIndex(ref)
	if i < 0 || r.Calls[i].Claim != "" || r.Calls[i].Denied || r.Calls[i].Asking || r.Calls[i].Subagent != "" {
		return false
	}
	c := &r.Calls[i]
	c.Phase, c.ExpiresAt = delegated, d.Now+d.ApprovalMillis
	d.log(protocol.ToolDelegated, protocol.Data{RunID: r.ID, CallID: c.ID})
	return true
}

// awaitsClaim reports whether the call waits for a client to take it up.
func (c OpenCall) awaitsClaim() bool { return c.Phase == delegated && c.Claim == "" }

// grant gives the call to a claim, unless another has it.
func (c *OpenCall) grant(claimID string) bool {
	if c.Claim == "" {
		c.Claim = claimID
	}
	return c.Claim == claimID
}

// statusName names the entry with the status that a delegated call ended with.
func statusName(callID string) string { return ResultKind + "/" + callID }

// expireCalls ends the delegated calls whose time has come.
func (d *Decision) expireCalls(r *Run) {
	for {
		i := slices.IndexFunc(r.Calls, func(c OpenCall) bool { return c.Phase == delegated && c.ExpiresAt <= d.Now })
		switch {
		case i < 0:
			return
		case r.Calls[i].awaitsClaim():
			d.abandonCall(r.Calls[i].ID, protocol.Denied, "No browser took up this call in time, so it did not run.")
		default:
			d.abandonCall(r.Calls[i].ID, protocol.Unknown, unknownResult)
		}
	}
}

// clientClaim is a client's claim. The first stands.
type clientClaim struct {
	protocol.ClaimCommand
	user string
}

// take tries to grant the claim. open is false unless the call waits for a client.
func (c clientClaim) take(d *Decision) (open, granted bool, err *protocol.Error) {
	r, i := d.State.Run, -1
	if r != nil {
		i = r.callIndex(c.CallID)
	}
	switch {
	case i < 0 || r.Calls[i].Phase != delegated:
		return false, false, nil
	case c.user != r.User:
		return true, false, protocol.Errorf(protocol.Forbidden, "only the user who sent the prompt may run its tools")
	case c.ClaimID == "":
		return true, false, protocol.Errorf(protocol.BadFrame, "a claim needs a claimId")
	}
	call := &r.Calls[i]
	if call.awaitsClaim() {
		call.ExpiresAt = d.Now + d.ToolMillis
	}
	return true, call.grant(c.ClaimID), nil
}

func (c clientClaim) apply(d *Decision) protocol.Answer {
	_, granted, err := c.take(d)
	if err != nil {
		return protocol.Refusal(err)
	}
	return Verdict(granted)
}

// clientResult ends a delegated call. The first ending stands.
type clientResult struct {
	clientClaim
	status string
	output json.RawMessage
}

func newClientResult(c protocol.ResultCommand, from Sender) *clientResult {
	result := &clientResult{clientClaim{c.ClaimCommand, from.User}, protocol.Completed, c.Output}
	if c.Error != nil {
		result.status, result.output = protocol.Failed, JSONString(*c.Error)
	} else if len(c.Output) == 0 {
		result.output = json.RawMessage("null")
	}
	return result
}

func (c *clientResult) traits() Traits { return Traits{Bytes: len(c.output)} }

func (c *clientResult) apply(d *Decision) protocol.Answer {
	answer := protocol.Answer{Type: "ack", Status: c.status}
	switch open, granted, err := c.take(d); {
	case err != nil:
		return protocol.Refusal(err)
	case granted:
		events := len(d.Events)
		d.closeCall(c.CallID, CallResult{Status: c.status, Output: c.output})
		d.countData(len(d.Events) - events)
	case open:
		return refuse(protocol.Conflict, "call %s was granted to another claim", c.CallID)
	case !d.get(statusName(c.CallID), &answer.Status):
		return refuse(protocol.NotFound, "callId %s names no call for a client in this session", c.CallID)
	}
	return answer
}
