package machine

import (
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/types"
)

// applyOutput logs an output, unless it comes from an execution that lost its
// lease, or was applied by a commit whose reply was lost.
func (d *Decision) applyOutput(out *Output) {
	if out.Term != d.State.Lease.Term || out.N <= d.Record.Outputs {
		return
	}
	d.Record.Outputs = out.N
	d.applyWithinBounds(out)
}

func (d *Decision) logOutput(out *Output) {
	subagent := idIn(d.State.Run.Subagents, out.Scope)
	if out.Scope != 0 && subagent == "" {
		if op, ok := out.Op.(StartSubagent); ok {
			d.startSubagent(out.Scope, op.Name)
		}
		return
	}
	if out.EventType != "" {
		d.logDelta(out.EventType, d.openMessage(out.Scope, subagent), subagent, out.Text)
		d.Record.Streamed += int64(len(out.Text))
		return
	}
	r := d.State.Run
	switch op := out.Op.(type) {
	case StartMessage:
		d.openMessage(out.Scope, subagent)
	case EndMessage:
		d.endMessage(out.Scope, subagent, op)
	case Retract:
		d.retract(out.Scope, op.MessageID)
	case EndSubagent:
		d.closeSubagent(out.Scope, op.Status)
	case RetryStep:
		d.takeBackStep()
	case BeginAttempt:
		r.Attempts++
		r.Ticket, r.Unrepeatable = op.Ticket, !op.Repeatable
	case UndoAttempt:
		r.Attempts--
		r.Ticket, r.Unrepeatable = "", r.Unrepeatable && r.Attempts > 0
	case AskAbout:
		if i := r.ReportedIndex(op.Ref); i >= 0 {
			r.Calls[i].Asking = true
		}
	case NextThread:
		d.State.ThreadNumber++
	case ForbidRepeat:
		r.Unrepeatable = true
	case StartUsage:
		d.closeMeter()
		r.Meter = meter{On: true, Model: op.Usage.Model, InputTokens: op.Usage.InputTokens, Streamed: d.Record.Streamed}
	case EndUsage:
		d.logUsage(op.Usage)
	case Note:
		op.Data.RunID, op.Data.SubagentID = r.ID, subagent
		op.Data.Value, _ = shallow(op.Data.Value)
		if op.EventType == protocol.Source || op.EventType == protocol.FileEvent || op.EventType == protocol.Mark {
			op.Data.MessageID = idIn(r.Messages, out.Scope)
		}
		seq := d.log(op.EventType, op.Data)
		d.putPrivate(PrivateName(seq), seq, op.Private)
	case ReportCall:
		d.reportCall(subagent, op)
	case CallResult:
		if i := slices.IndexFunc(r.Calls, func(c OpenCall) bool {
			return c.ID == op.ID || op.ID == "" && c.Phase == reported && c.Ref == op.Ref
		}); i >= 0 {
			if r.Calls[i].Phase == waiting {
				d.giveUpLease() // the store has lost the approval under which the tool ran
				return
			}
			if r.Calls[i].Denied {
				op.Status = protocol.Denied // the output is the upstream's word on the refusal
			}
			if output, cut := shallow(op.Output); cut {
				op.Output, op.Truncated = output, true
			}
			d.closeCall(r.Calls[i].ID, op)
		}
	case EndStep:
		d.endStep(op)
	}
}

func (d *Decision) logDelta(eventType, message, subagent string, text []byte) {
	seq, time := d.number()
	d.Events = append(eventlog.AppendDelta(d.Events, d.Key.ID, seq, time, eventType, message, subagent, text), '\n')
}

func (d *Decision) endStep(end EndStep) {
	r := d.State.Run
	if end.Failure != nil {
		d.endRun(protocol.RunFailed, protocol.Data{Code: end.Failure.Code, Message: end.Failure.Message, Reason: end.Failure.Reason})
		return
	}
	if end.Cancelled {
		d.endRun(protocol.RunCancelled, protocol.Data{})
		return
	}
	goesOn := len(end.Calls)+len(end.Questions) > 0
	for _, ref := range end.Delegated {
		handed := d.delegate(ref)
		goesOn = goesOn || handed
	}
	if end.Metadata != nil {
		d.closeMessageWith(0, protocol.Data{Status: protocol.Completed, Metadata: end.Metadata})
	}
	d.closeStep(protocol.Completed, goesOn && end.KeepOpen)
	r.Step++
	r.Stepping, r.Unrepeatable = false, false
	r.endAttempts(len(end.Questions) > 0)
	ids := make([]string, len(end.Calls))
	for i, planned := range end.Calls {
		c := OpenCall{Phase: cleared, Tool: planned.Tool}
		if planned.NeedsApproval {
			c.Phase = waiting
		} else if planned.Client {
			c.Phase, c.ExpiresAt = delegated, d.Now+d.ApprovalMillis
		}
		ids[i] = d.openCall(planned.CallRequest, c)
	}
	for i, planned := range end.Calls {
		if planned.NeedsApproval {
			d.requestApproval(types.Question{}, ids[i])
		}
	}
	for _, q := range end.Questions {
		var callID string
		if i := slices.IndexFunc(r.Calls, func(c OpenCall) bool { return q.Ref != "" && c.Ref == q.Ref }); i >= 0 {
			callID = r.Calls[i].ID
		}
		d.requestApproval(q, callID)
	}
	d.putPrivate(StepPrivateName(d.Record.Next-1), d.Record.Next-1, end.Private)
	// Results come after all calls: that is how history tells one step from the next.
	for i, planned := range end.Calls {
		if planned.Refusal != "" {
			d.abandonCall(ids[i], protocol.Failed, planned.Refusal)
		}
	}
	if !goesOn {
		d.endRun(protocol.RunCompleted, protocol.Data{FinishReason: end.FinishReason})
	}
}

// openMessage gives the id of the scope's open message, after starting one if need be.
func (d *Decision) openMessage(scope int, subagent string) string {
	id := idIn(d.State.Run.Messages, scope)
	if id == "" {
		d.edit()
		r := d.State.Run
		id = d.nextID("m")
		d.log(protocol.MessageStarted, protocol.Data{RunID: r.ID, MessageID: id, SubagentID: subagent})
		r.Messages = append(r.Messages, scoped{Scope: scope, ID: id})
	}
	return id
}

func (d *Decision) endMessage(scope int, subagent string, end EndMessage) {
	if end.Private != nil {
		d.openMessage(scope, subagent) // history finds it by the message's last event
	}
	d.closeMessageWith(scope, protocol.Data{Status: protocol.Completed, Metadata: end.Metadata})
	d.putPrivate(PrivateName(d.Record.Next-1), d.Record.Next-1, end.Private)
	for _, call := range end.Calls {
		d.reportCall(subagent, call)
	}
}

// retract ignores an id that is not from this run.
func (d *Decision) retract(scope int, id string) {
	r := d.State.Run
	digits, isMessage := strings.CutPrefix(id, "m")
	seq, _ := strconv.ParseInt(digits, 10, 64)
	seq -= d.State.IDBase
	switch {
	case id == "" || id == idIn(r.Messages, scope):
		d.closeMessage(scope, protocol.Superseded)
	case isMessage && seq > r.Seq+1 && seq < d.Record.Next:
		d.log(protocol.MessageRetracted, protocol.Data{RunID: r.ID, MessageID: id})
	}
}

func (d *Decision) reportCall(subagent string, call ReportCall) {
	if TooDeep(call.Args) {
		call.Args = []byte("{}")
	}
	d.openCall(call.CallRequest, OpenCall{Phase: reported, Ref: call.Ref, Subagent: subagent, OfStep: true})
}

func (d *Decision) startSubagent(scope int, name string) {
	d.edit()
	r, sub := d.State.Run, scoped{Scope: scope, ID: d.nextID("s"), Name: name}
	d.log(protocol.SubagentStarted, protocol.Data{RunID: r.ID, SubagentID: sub.ID, Name: name})
	r.Subagents = append(r.Subagents, sub)
}

func (d *Decision) openCall(req types.CallRequest, c OpenCall) string {
	r := d.State.Run
	c.ID = d.nextID("c")
	c.Seq = d.log(protocol.ToolCall, protocol.Data{
		RunID: r.ID, CallID: c.ID, SubagentID: c.Subagent, Name: req.Name, Client: c.Phase == delegated, Args: req.Args, Part: req.Part,
	})
	d.putPrivate(PrivateName(c.Seq), c.Seq, req.Private)
	r.Calls = append(r.Calls, c)
	return c.ID
}

func (d *Decision) logUsage(usage protocol.Usage) {
	r := d.State.Run
	r.Meter, r.Usage = meter{}, withUsage(r.Usage, usage)
	r.InputTokens += usage.InputTokens
	r.OutputTokens += usage.OutputTokens
	r.CachedTokens += usage.CachedTokens
	r.CacheWriteTokens += usage.CacheWriteTokens
	r.ReasoningTokens += usage.ReasoningTokens
	d.log(protocol.RunUsage, protocol.Data{RunID: r.ID, Usage: &usage})
}
