package runtime

import (
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// applyOutput logs an output, unless it comes from an execution that lost its
// lease, or was applied by a commit whose reply was lost.
func (d *decision) applyOutput(out *output) {
	if out.term != d.state.Lease.Term || out.n <= d.Record.Outputs {
		return
	}
	d.Record.Outputs = out.n
	subagent := idIn(d.state.Run.Subagents, out.scope)
	if out.scope != 0 && subagent == "" {
		if op, ok := out.op.(startSubagent); ok {
			d.startSubagent(out.scope, op.name)
		}
		return
	}
	if out.eventType != "" {
		message := d.openMessage(out.scope, subagent)
		seq, time := d.number()
		d.events = append(protocol.AppendDelta(d.events, d.Key.ID, seq, time, out.eventType, message, subagent, out.text), '\n')
		d.Record.Streamed += int64(len(out.text))
		return
	}
	d.edit()
	r := d.state.Run
	switch op := out.op.(type) {
	case startMessage:
		d.openMessage(out.scope, subagent)
	case endMessage:
		d.closeMessage(out.scope, protocol.Completed)
	case endSubagent:
		d.closeSubagent(out.scope, op.status)
	case retryStep:
		d.closeStep(protocol.Superseded, false)
	case forbidRepeat:
		r.Unrepeatable = true
	case startUsage:
		d.closeMeter()
		r.Meter = meter{On: true, Model: op.usage.Model, InputTokens: op.usage.InputTokens, Streamed: d.Record.Streamed}
	case endUsage:
		d.logUsage(op.usage)
	case note:
		op.data.RunID, op.data.SubagentID = r.ID, subagent
		op.data.Value, _ = shallow(op.data.Value)
		d.log(op.eventType, op.data)
	case reportCall:
		if tooDeep(op.Args) {
			op.Args = []byte("{}")
		}
		d.openCall(op.CallRequest, call{Phase: reported, Ref: op.ref, Subagent: subagent})
	case callResult:
		if i := slices.IndexFunc(r.Calls, func(c call) bool {
			return c.ID == op.id || op.id == "" && c.Phase == reported && c.Ref == op.ref
		}); i >= 0 {
			if r.Calls[i].Denied {
				op.status = protocol.Denied // the output is the upstream's word on the refusal
			}
			if output, cut := shallow(op.output); cut {
				op.output, op.truncated = output, true
			}
			d.closeCall(r.Calls[i].ID, op)
		}
	case endStep:
		d.endStep(op)
	}
}

func (d *decision) endStep(end endStep) {
	r := d.state.Run
	if end.failure != nil {
		d.endRun(protocol.RunFailed, protocol.Data{Code: end.failure.Code, Message: end.failure.Message, Reason: end.failure.Reason})
		return
	}
	goesOn := len(end.calls)+len(end.questions) > 0
	d.closeStep(protocol.Completed, goesOn && end.keepOpen)
	r.Step++
	r.Stepping, r.Unrepeatable = false, false
	ids := make([]string, len(end.calls))
	for i, planned := range end.calls {
		c := call{Phase: cleared}
		if planned.needsApproval {
			c.Phase = waiting
		}
		ids[i] = d.openCall(planned.CallRequest, c)
	}
	for i, planned := range end.calls {
		if planned.needsApproval {
			d.openApproval(Question{}, ids[i])
		}
	}
	for _, q := range end.questions {
		var callID string
		if i := slices.IndexFunc(r.Calls, func(c call) bool { return q.Ref != "" && c.Ref == q.Ref }); i >= 0 {
			callID = r.Calls[i].ID
		}
		d.openApproval(q, callID)
	}
	d.putPrivate(stepPrivateName(d.Record.Next-1), d.Record.Next-1, end.private)
	// Results come after all calls: that is how history tells one step from the next.
	for i, planned := range end.calls {
		if planned.refusal != "" {
			d.abandonCall(ids[i], protocol.Failed, planned.refusal)
		}
	}
	if !goesOn {
		d.endRun(protocol.RunCompleted, protocol.Data{FinishReason: end.finishReason})
	}
}

// openMessage gives the id of the scope's open message, after starting one if need be.
func (d *decision) openMessage(scope int, subagent string) string {
	id := idIn(d.state.Run.Messages, scope)
	if id == "" {
		d.edit()
		r := d.state.Run
		id = d.nextID("m")
		d.log(protocol.MessageStarted, protocol.Data{RunID: r.ID, MessageID: id, SubagentID: subagent})
		r.Messages = append(r.Messages, scoped{Scope: scope, ID: id})
	}
	return id
}

func (d *decision) startSubagent(scope int, name string) {
	d.edit()
	r, sub := d.state.Run, scoped{Scope: scope, ID: d.nextID("s"), Name: name}
	d.log(protocol.SubagentStarted, protocol.Data{RunID: r.ID, SubagentID: sub.ID, Name: name})
	r.Subagents = append(r.Subagents, sub)
}

func (d *decision) openCall(req CallRequest, c call) string {
	r := d.state.Run
	c.ID = d.nextID("c")
	c.Seq = d.log(protocol.ToolCall, protocol.Data{RunID: r.ID, CallID: c.ID, SubagentID: c.Subagent, Name: req.Name, Args: req.Args})
	d.putPrivate(privateName(c.Seq), c.Seq, req.Private)
	r.Calls = append(r.Calls, c)
	return c.ID
}

func (d *decision) logUsage(usage protocol.Usage) {
	r := d.state.Run
	r.Meter = meter{}
	r.InputTokens += usage.InputTokens
	r.OutputTokens += usage.OutputTokens
	r.CachedTokens += usage.CachedTokens
	r.CacheWriteTokens += usage.CacheWriteTokens
	r.ReasoningTokens += usage.ReasoningTokens
	d.log(protocol.RunUsage, protocol.Data{RunID: r.ID, Usage: &usage})
}
