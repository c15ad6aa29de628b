package flap

import (
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
)

// What flap knows of the demo agent.
const (
	streamFormat  = "/stream %d %d"
	approvePrompt = "/approve"
	planPrompt    = "/plan"
	failPrompt    = "/fail"
	gatedTool     = "write_file"
)

// expect checks a new event, which logcheck has accepted, against what was asked for.
func (l *ledger) expect(e *protocol.Event) error {
	d := e.Data
	switch e.Type {
	case protocol.RunQueued, protocol.RunStarted:
		p := l.prompts[d.RunID]
		if p == nil {
			return l.broken(logcheck.OneRun, "a run that nobody asked for", e)
		}
		if p.first == nil {
			p.first = e
		}
		if e.Type == protocol.RunStarted {
			l.active = p
		}
	case protocol.MessageUser:
		p := l.active
		if d.Joined != "" {
			p = l.prompts[d.Joined]
			p.last = e
		}
		if d.Text != p.frame.Text || d.Joined != "" && p.frame.IfBusy != protocol.Steer {
			return l.broken(logcheck.OneRun, fmt.Sprintf("the prompt was %s", protocol.AppendJSON(nil, p.frame)), e)
		}
	case protocol.RunRecovered:
		l.active.recoveries++
	case protocol.ToolCall, protocol.ApprovalRequested, protocol.ApprovalResolved, protocol.ToolResult:
		return l.expectApproval(e)
	case protocol.RunCompleted, protocol.RunCancelled, protocol.RunFailed:
		return l.expectEnding(l.prompts[d.RunID], e)
	}
	return nil
}

func (l *ledger) expectApproval(e *protocol.Event) error {
	d := e.Data
	switch e.Type {
	case protocol.ToolCall:
		if d.Name == gatedTool {
			l.gated[d.CallID] = false
		}
	case protocol.ApprovalRequested:
		l.approvals[d.ApprovalID] = &approval{asked: *e}
	case protocol.ApprovalResolved:
		a := l.approvals[d.ApprovalID]
		a.resolved = e
		if d.Outcome == protocol.Approved && !a.yesSent || d.Outcome == protocol.Denied && !a.noSent {
			return l.broken(logcheck.Calls, "an approval has an answer that nobody gave", &a.asked, e)
		}
		l.gated[a.asked.Data.CallID] = d.Outcome == protocol.Approved
	case protocol.ToolResult:
		approved, gated := l.gated[d.CallID]
		delete(l.gated, d.CallID)
		if gated && !approved && d.Status != protocol.Denied && d.Status != protocol.Cancelled {
			return l.broken(logcheck.Calls, gatedTool+" ran without approval", e)
		}
	}
	return nil
}

func (l *ledger) expectEnding(p *prompt, e *protocol.Event) error {
	p.last = e
	asked := e.Data.Code == "demo_failure" && p.frame.Text == failPrompt
	thirdCrash := e.Data.Code == "crashed" && p.recoveries >= 2
	if e.Type == protocol.RunFailed && !asked && !thirdCrash {
		return l.broken(noFailure, fmt.Sprintf("%q failed after %d recoveries", p.frame.Text, p.recoveries), p.first, e)
	}
	return nil
}

// settle checks a whole log, once no command is on its way, against the answers that were given.
func (l *ledger) settle() error {
	if err := l.log.Finished(); err != nil {
		return err
	}
	// An interrupt ends one run, in the commit that admits it, and a commit has one time.
	interrupts := map[int64]int{}
	for _, p := range l.prompts {
		if p.frame.IfBusy == protocol.Interrupt && p.first != nil {
			interrupts[p.first.Time]++
		}
	}
	for _, id := range slices.Sorted(maps.Keys(l.prompts)) {
		p := l.prompts[id]
		cancelled := p.last != nil && p.last.Type == protocol.RunCancelled
		switch {
		case p.ackSeq != nil && (p.first == nil || p.first.Seq != *p.ackSeq):
			return l.broken(logcheck.OneRun, fmt.Sprintf("prompt %s was acknowledged at seq %d, and is not there", id, *p.ackSeq), l.event(*p.ackSeq), p.first)
		case p.refusals == p.sends && p.first != nil:
			return l.broken(answers, "a prompt was refused, and ran", p.first)
		case p.cancelAcked && !cancelled:
			return l.broken(answers, "the cancel of "+id+" was acknowledged, and did not end it", p.last)
		case cancelled && !p.cancelSent:
			if interrupts[p.last.Time]--; interrupts[p.last.Time] < 0 {
				return l.broken(survival, "a run was cancelled, and nobody asked for that", p.first, p.last)
			}
		}
	}
	for _, a := range l.approvals {
		for _, outcome := range a.acked {
			if outcome != a.resolved.Data.Outcome {
				return l.broken(answers, "an approval was acknowledged as "+outcome, a.resolved)
			}
		}
	}
	return nil
}
