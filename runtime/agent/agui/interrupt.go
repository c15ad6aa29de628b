package agui

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// The forms that an answer's payload takes.
const (
	// asFlag is for an interrupt without a schema, whose answer may just be tested for truth: a yes is
	// as in asVerdict, and all else is false. A cancelled entry reaches a LangGraph tool as a true value.
	asFlag = "flag"
	// asVerdict is {"approved": bool, "reason"?: string}, and any other fields that the user gave.
	asVerdict = "verdict"
	asBoolean = "boolean"
	// asValue is the user's value. It has no way to say no.
	asValue = "value"
)

// keptInterrupt is the private data of a question.
type keptInterrupt struct {
	ID        string `json:"interruptId"`
	Form      string `json:"form"`
	CallID    string `json:"toolCallId,omitempty"`
	LangGraph bool   `json:"langGraph,omitempty"`
}

type resumeEntry struct {
	InterruptID string            `json:"interruptId"`
	Status      string            `json:"status"`
	Payload     any               `json:"payload,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	callID      string
	langGraph   bool
}

// interrupt is something that the upstream waits for.
type interrupt struct {
	id, message, reason, callID, expiresAt string
	schema                                 gjson.Result
	langGraph                              bool
}

func interruptsOf(finish gjson.Result) (interrupts []interrupt) {
	for _, i := range finish.Get("outcome.interrupts").Array() {
		interrupts = append(interrupts, interrupt{
			id: i.Get("id").Str, message: cmp.Or(i.Get("message").Str, i.Get("metadata.langgraph.raw").String()), reason: i.Get("reason").Str,
			callID: i.Get("toolCallId").Str, expiresAt: i.Get("expiresAt").Str, schema: i.Get("responseSchema"), langGraph: i.Get("metadata.langgraph").Exists(),
		})
	}
	return interrupts
}

// question makes an approval of an interrupt. A schema that only asks for a yes
// or no becomes a plain approval, which any client can answer.
func (i interrupt) question() runtime.Question {
	q := runtime.Question{Prompt: cmp.Or(i.message, i.reason), Ref: i.callID}
	if deadline, err := time.Parse(time.RFC3339, i.expiresAt); err == nil {
		q.Timeout = max(time.Until(deadline), time.Millisecond)
	}
	var form string
	switch {
	case !i.schema.IsObject() || len(i.schema.Map()) == 0:
		form = asFlag
	case i.schema.Get("type").Str == "boolean":
		form = asBoolean
	case i.schema.Get("properties.approved.type").Str == "boolean":
		form, q.Schema = asVerdict, withoutApproved(i.schema)
	default:
		form, q.Schema = asValue, upstream.Marshal(json.RawMessage(i.schema.Raw))
	}
	q.Private = upstream.Marshal(keptInterrupt{i.id, form, i.callID, i.langGraph})
	return q
}

// withoutApproved gives the rest of a verdict's schema, or nil if it requires nothing else.
func withoutApproved(schema gjson.Result) json.RawMessage {
	fields, _ := schema.Value().(map[string]any)
	properties, _ := fields["properties"].(map[string]any)
	required, _ := fields["required"].([]any)
	required = slices.DeleteFunc(required, func(name any) bool { return name == "approved" })
	if len(required) == 0 {
		return nil
	}
	delete(properties, "approved")
	fields["required"] = required
	return upstream.Marshal(fields)
}

// resumeEntries answers the interrupts that the run's last request ended with.
// Those of a run that is over are never answered: their thread is left behind.
func resumeEntries(run runtime.Exchange) (entries []resumeEntry) {
	last, _ := lastReply(run)
	for _, approval := range last.Approvals {
		var kept keptInterrupt
		if json.Unmarshal(approval.Private, &kept) == nil && kept.Form != "" {
			entries = append(entries, answer(kept, approval))
		}
	}
	return entries
}

func answer(kept keptInterrupt, approval runtime.Approval) resumeEntry {
	approved := approval.Outcome == protocol.Approved
	entry := resumeEntry{InterruptID: kept.ID, Status: "resolved", callID: kept.CallID, langGraph: kept.LangGraph}
	switch {
	case !approved && kept.Form == asFlag:
		entry.Payload, entry.Metadata = false, map[string]string{"outcome": approval.Outcome, "reason": approval.Reason}
	case !approved && (approval.Outcome != protocol.Denied || kept.Form == asValue):
		entry.Status = "cancelled"
	case kept.Form == asBoolean:
		entry.Payload = approved
	case kept.Form == asValue:
		entry.Payload = approval.Value
	default:
		var verdict map[string]json.RawMessage
		if !approved || json.Unmarshal(approval.Value, &verdict) != nil || verdict == nil {
			verdict = map[string]json.RawMessage{}
		}
		verdict["approved"] = upstream.Marshal(approved)
		if approval.Reason != "" {
			verdict["reason"] = upstream.Marshal(approval.Reason)
		}
		entry.Payload = verdict
	}
	return entry
}
