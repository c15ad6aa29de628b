package agui

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/tidwall/gjson"
)

// The forms that an answer's payload takes.
const (
	// asVerdict is {"approved": bool, "reason"?: string}, and any other fields that the user gave.
	asVerdict = "verdict"
	asBoolean = "boolean"
	// asValue is the user's value. It has no way to say no.
	asValue = "value"
)

// keptInterrupt is the private data of a question.
type keptInterrupt struct {
	ID     string `json:"interruptId"`
	Form   string `json:"form"`
	CallID string `json:"toolCallId,omitempty"`
}

type resumeEntry struct {
	InterruptID string `json:"interruptId"`
	Status      string `json:"status"`
	Payload     any    `json:"payload,omitempty"`
	callID      string
}

// question makes an approval of an interrupt. A schema that only asks for a yes
// or no becomes a plain approval, which any client can answer.
func question(interrupt gjson.Result) runtime.Question {
	q := runtime.Question{
		Prompt: cmp.Or(interrupt.Get("message").Str, interrupt.Get("reason").Str),
		Ref:    interrupt.Get("toolCallId").Str,
	}
	if deadline, err := time.Parse(time.RFC3339, interrupt.Get("expiresAt").Str); err == nil {
		q.Timeout = max(time.Until(deadline), time.Millisecond)
	}
	form := asVerdict
	switch schema := interrupt.Get("responseSchema"); {
	case len(schema.Map()) == 0 || !schema.IsObject():
	case schema.Get("type").Str == "boolean":
		form = asBoolean
	case schema.Get("properties.approved.type").Str == "boolean":
		q.Schema = withoutApproved(schema)
	default:
		form, q.Schema = asValue, upstream.Marshal(json.RawMessage(schema.Raw))
	}
	q.Private = upstream.Marshal(keptInterrupt{interrupt.Get("id").Str, form, q.Ref})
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

// resumeEntries answers the interrupts that the upstream's last run ended with.
func resumeEntries(runs history.Runs) (entries []resumeEntry) {
	for age, run := range runs {
		for _, m := range slices.Backward(run.Messages) {
			if len(m.Approvals) == 0 && m.Private == nil && !history.Answered(m) {
				continue
			}
			// If a request failed without a word, the upstream may or may not still hold the
			// interrupts, and may refuse either guess. Taking turns gets the session going again.
			if age > 0 && age%2 == 0 {
				return nil
			}
			for _, approval := range m.Approvals {
				var kept keptInterrupt
				if json.Unmarshal(approval.Private, &kept) != nil || kept.Form == "" {
					continue
				}
				if age > 0 {
					approval.Outcome = protocol.Cancelled // A yes never outlives its run, or a tool could run twice.
				}
				entries = append(entries, answer(kept, approval))
			}
			return entries
		}
	}
	return nil
}

func answer(kept keptInterrupt, approval runtime.Approval) resumeEntry {
	approved := approval.Outcome == protocol.Approved
	entry := resumeEntry{InterruptID: kept.ID, Status: "resolved", callID: kept.CallID}
	switch {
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
