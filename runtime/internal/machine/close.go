package machine

import (
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// The codes of run.failed that the runtime itself gives.
const (
	CodeAgentError  = "agent_error"
	CodeTimeout     = "timeout"
	codeStepLimit   = "step_limit"
	codeCrashed     = "crashed"
	CodeInterrupted = "interrupted"
)

const (
	unknownResult = "The outcome is unknown: the tool may or may not have done its work. Check before calling it again."
	deniedResult  = "The user did not approve this call."
)

func (d *Decision) failRun(code, message string) {
	d.endRun(protocol.RunFailed, protocol.Data{Code: code, Message: message})
}

// endRun closes all that the active run has open, and logs its terminal event.
// That ends the lease, so whatever its execution still sends is refused.
func (d *Decision) endRun(eventType string, data protocol.Data) {
	r, status := d.State.Run, strings.TrimPrefix(eventType, "run.")
	d.closeStep(status, false)
	for len(r.Approvals) > 0 {
		d.logResolution(0, protocol.Data{Outcome: protocol.Cancelled})
	}
	for _, c := range slices.Clone(r.Calls) {
		switch {
		case c.Denied:
			d.abandonCall(c.ID, protocol.Denied, deniedResult)
		case c.Phase == waiting || c.Phase == cleared || c.awaitsClaim():
			d.abandonCall(c.ID, protocol.Cancelled, "The run ended before the tool started.")
		case status == protocol.Cancelled:
			d.abandonCall(c.ID, protocol.Cancelled, "The run was cancelled while the tool ran. It may have done part of its work.")
		default:
			d.abandonCall(c.ID, protocol.Unknown, unknownResult)
		}
	}
	d.put(PromptName(r.ID), 0, nil)
	d.logEnding(*r, eventType, data)
	d.State.Run, d.State.Lease = nil, lease{}
	if at := &d.Record.Times[store.NeedsCompaction]; *at == 0 || *at > d.Now+packAfterMillis {
		*at = d.Now + packAfterMillis
	}
}

func (d *Decision) logEnding(r Run, eventType string, data protocol.Data) {
	data.RunID = r.ID
	d.log(eventType, data)
	d.State.LastRun = LastRunOf(eventType, data)
	d.Ended = append(d.Ended, Ending{Run: r, Outcome: strings.TrimPrefix(eventType, "run."), Code: data.Code})
	d.notifyEnding(d.Ended[len(d.Ended)-1])
}

// closeStep closes what a step has open: its sub-agents, its message and its model call.
func (d *Decision) closeStep(status string, keepMessage bool) {
	for r := d.State.Run; len(r.Subagents) > 0; {
		d.closeSubagent(r.Subagents[0].Scope, status)
	}
	if !keepMessage {
		d.closeMessage(0, status)
	}
	d.closeMeter()
}

func (d *Decision) closeMessage(scope int, status string) {
	d.closeMessageWith(scope, protocol.Data{Status: status})
}

func (d *Decision) closeMessageWith(scope int, data protocol.Data) {
	r := d.State.Run
	if id := idIn(r.Messages, scope); id != "" {
		data.MessageID, data.SubagentID = id, idIn(r.Subagents, scope)
		d.log(protocol.MessageCompleted, data)
		r.Messages = slices.DeleteFunc(r.Messages, func(m scoped) bool { return m.Scope == scope })
	}
}

func (d *Decision) closeSubagent(scope int, status string) {
	r := d.State.Run
	i := slices.IndexFunc(r.Subagents, func(s scoped) bool { return s.Scope == scope })
	sub := r.Subagents[i]
	d.closeMessage(scope, status)
	for _, c := range slices.Clone(r.Calls) {
		if c.Subagent == sub.ID {
			d.abandonCall(c.ID, protocol.Unknown, unknownResult)
		}
	}
	d.log(protocol.SubagentCompleted, protocol.Data{RunID: r.ID, SubagentID: sub.ID, Name: sub.Name, Status: status})
	r.Subagents = slices.Delete(r.Subagents, i, i+1)
}

// closeMeter estimates the usage of a model call that gave none.
func (d *Decision) closeMeter() {
	const bytesPerToken = 4
	if m := d.State.Run.Meter; m.On {
		output := (d.Record.Streamed - m.Streamed + bytesPerToken - 1) / bytesPerToken
		d.logUsage(protocol.Usage{Model: m.Model, InputTokens: m.InputTokens, OutputTokens: output, Estimated: true})
	}
}

func (d *Decision) closeCall(id string, result CallResult) {
	r := d.State.Run
	i := r.callIndex(id)
	for _, file := range result.Files {
		data := file.Data()
		data.RunID, data.CallID, data.SubagentID = r.ID, id, r.Calls[i].Subagent
		d.log(protocol.FileEvent, data)
	}
	seq := d.log(protocol.ToolResult, protocol.Data{
		CallID: id, SubagentID: r.Calls[i].Subagent,
		Status: result.Status, Output: result.Output, Truncated: result.Truncated, Part: result.Part,
	})
	d.putPrivate(PrivateName(seq), seq, result.Private)
	if r.Attempts > 0 && r.Calls[i].Phase == reported {
		d.put(r.ResultName(r.Calls[i].Ref), seq, seq)
	}
	if r.Calls[i].Phase == delegated {
		d.put(statusName(id), seq, result.Status)
	}
	r.Calls = slices.Delete(r.Calls, i, i+1)
}

// abandonCall gives a call a result that no tool returned.
func (d *Decision) abandonCall(id, status, why string) {
	d.closeCall(id, CallResult{Status: status, Output: JSONString(why)})
}

func (r *Run) callIndex(id string) int {
	return slices.IndexFunc(r.Calls, func(c OpenCall) bool { return c.ID == id })
}
