package aisdk

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/tidwall/gjson"
)

var (
	errTakenBack = errors.New("the model took this call back")
	errDenied    = errors.New("the call was denied")
)

// call is a call of the route's that has no result yet. Its fields are those of its part
// in a message: what users see, and what only the route gets back.
type call struct {
	part, private object
	logged        bool
	// order is its place among the calls of this request, from 1. own says that the route, or its provider, has shown that it runs the tool.
	order int
	name  string
	own   bool
	// automatic is an approval that the route decides by itself.
	automatic object
}

// refOf gives the route's id for a call. Another agent's call goes by the log's.
func refOf(c runtime.Call) string { return cmp.Or(gjson.GetBytes(c.Private, "toolCallId").Str, c.ID) }

// openCalls gives the calls that an earlier request left waiting for approval.
func openCalls(run runtime.Exchange) map[string]*call {
	calls := map[string]*call{}
	for _, m := range run.Messages {
		for _, c := range m.Calls {
			if c.Status == "" {
				calls[refOf(c)] = &call{logged: true}
			}
		}
	}
	return calls
}

func (r *reader) tool(kind string, chunk gjson.Result) {
	id := chunk.Get("toolCallId").Str
	switch kind {
	case "tool-input-start":
		r.input(id, chunk)
	case "tool-input-available":
		r.logCall(id, chunk)
	case "tool-input-error":
		r.logCall(id, chunk)
		r.report(id, runtime.Result{Err: errors.New(chunk.Get("errorText").Str)}, chunk)
	case "tool-approval-request":
		r.askApproval(id, chunk)
	case "tool-approval-response":
		for _, c := range r.calls {
			if c.automatic != nil && c.automatic["id"] == chunk.Get("approvalId").Str {
				c.automatic.take(chunk, "approved", "reason")
			}
		}
	case "tool-output-available":
		if !chunk.Get("preliminary").Bool() {
			r.report(id, runtime.Result{Value: json.RawMessage(cmp.Or(chunk.Get("output").Raw, "null"))}, chunk)
		} else if c := r.calls[id]; c != nil {
			c.own = true
		}
	case "tool-output-error":
		r.report(id, runtime.Result{Err: errors.New(chunk.Get("errorText").Str)}, chunk)
	case "tool-output-denied":
		r.report(id, runtime.Result{Err: errDenied, Denied: true}, chunk)
	}
}

// input notes what a chunk says of a call. It gives nil for one that is announced again after its approval.
func (r *reader) input(id string, chunk gjson.Result) *call {
	c := r.calls[id]
	if c == nil {
		c = &call{part: object{}, private: object{"toolCallId": id}}
		r.calls[id] = c
	} else if c.logged {
		return nil
	}
	r.held += len(chunk.Raw)
	c.part.take(chunk, "dynamic", "title", "toolMetadata", "providerExecuted")
	c.own = c.own || chunk.Get("providerExecuted").Bool()
	c.private.takeAs("callProviderMetadata", chunk.Get("providerMetadata"))
	return c
}

func (r *reader) logCall(id string, chunk gjson.Result) {
	c := r.input(id, chunk)
	if c == nil {
		return
	}
	input := chunk.Get("input")
	if !input.IsObject() { // The event's args are always one.
		c.part.takeAs("input", input)
	}
	r.called++
	c.order, c.name = r.called, chunk.Get("toolName").Str
	c.logged, r.stepCalls = true, append(r.stepCalls, id)
	r.endMessage(runtime.ReportedCall{Ref: id, CallRequest: runtime.CallRequest{
		Name: cmp.Or(chunk.Get("toolName").Str, "unnamed"), Args: json.RawMessage(input.Raw), Part: c.part.json(), Private: c.private.json(),
	}})
}

// delegate hands the calls that the route has left without a result to the client: their tools have no execute.
// After another finish than these, a route also leaves calls of its own tools unrun.
func (r *reader) delegate() {
	if r.reason != "tool-calls" && r.reason != "stop" && r.reason != "" {
		return
	}
	allowed := r.turn.AllowedTools
	for _, id := range slices.SortedFunc(maps.Keys(r.calls), func(a, b string) int { return r.calls[a].order - r.calls[b].order }) {
		if c := r.calls[id]; c.order > 0 && !c.own && (allowed == nil || slices.Contains(allowed, c.name)) {
			r.turn.Delegate(id)
		}
	}
}

func (r *reader) askApproval(id string, chunk gjson.Result) {
	c := r.calls[id]
	if c == nil || !c.logged {
		return
	}
	r.held += len(chunk.Raw)
	approval := object{"id": chunk.Get("approvalId").Str}.take(chunk, "signature", "inputSchemaInput", "isAutomatic").
		takeAs("descriptor", chunk.Get("approvalDescriptor")).takeAs("requestReason", chunk.Get("reason"))
	if chunk.Get("isAutomatic").Bool() {
		c.automatic = approval
		return
	}
	r.turn.Ask(runtime.Question{
		Ref: id, Prompt: chunk.Get("reason").Str,
		Part: object{}.take(chunk, "approvalDescriptor", "inputSchemaInput").jsonOrNil(), Private: approval.json(),
	})
}

func (r *reader) report(id string, result runtime.Result, chunk gjson.Result) {
	c := r.calls[id]
	if c == nil || !c.logged {
		return
	}
	delete(r.calls, id)
	part := object{}.take(chunk, "toolMetadata", "providerExecuted")
	private := object{}.takeAs("resultProviderMetadata", chunk.Get("providerMetadata"))
	if c.automatic["approved"] != nil {
		private["approval"] = c.automatic
		part["approval"] = object{}.take(gjson.ParseBytes(c.automatic.json()), "approved", "reason")
	}
	result.Part, result.Private = part.jsonOrNil(), private.jsonOrNil()
	r.turn.Report(id, result)
}
