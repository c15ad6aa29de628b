package protocol

import (
	"encoding/json"
	"errors"
	"fmt"
)

// The types of events.
const (
	RunQueued         = "run.queued"
	RunStarted        = "run.started"
	MessageUser       = "message.user"
	MessageStarted    = "message.assistant.started"
	MessageDelta      = "message.assistant.delta"
	ReasoningDelta    = "message.reasoning.delta"
	MessageCompleted  = "message.assistant.completed"
	MessageRetracted  = "message.retracted"
	ToolCall          = "tool.call"
	ToolDelegated     = "tool.delegated"
	ToolResult        = "tool.result"
	ApprovalRequested = "approval.requested"
	ApprovalResolved  = "approval.resolved"
	PlanUpdated       = "plan.updated"
	SubagentStarted   = "subagent.started"
	SubagentCompleted = "subagent.completed"
	Custom            = "custom"
	Source            = "source"
	FileEvent         = "file"
	Mark              = "mark"
	RunRecovered      = "run.recovered"
	RunRetrying       = "run.retrying"
	RunUsage          = "run.usage"
	RunCompleted      = "run.completed"
	RunCancelled      = "run.cancelled"
	RunFailed         = "run.failed"
)

// The statuses of messages, tool results and sub-agents, and the outcomes of approvals.
const (
	Completed  = "completed"
	Cancelled  = "cancelled"
	Failed     = "failed"
	Superseded = "superseded"
	Denied     = "denied"
	Unknown    = "unknown"
	Approved   = "approved"
	Expired    = "expired"
)

// Event is one entry of a session's log.
type Event struct {
	SessionID string `json:"sessionId"`
	// From is the first seq of a range of joined deltas. It is never stored.
	From *int64 `json:"from,omitempty"`
	Seq  int64  `json:"seq"`
	// Time is in Unix milliseconds, and never falls within a session.
	Time int64  `json:"time"`
	Type string `json:"type"`
	Data Data   `json:"data"`
}

// Data holds the fields of every type of event. The type says which count.
type Data struct {
	RunID      string `json:"runId,omitempty"`
	MessageID  string `json:"messageId,omitempty"`
	ApprovalID string `json:"approvalId,omitempty"`
	CallID     string `json:"callId,omitempty"`
	SubagentID string `json:"subagentId,omitempty"`
	// ID lets a later custom event update this one.
	ID string `json:"id,omitempty"`

	Text     string `json:"text,omitempty"`
	Replaces *int64 `json:"replaces,omitempty"`
	Joined   string `json:"joined,omitempty"`
	Name     string `json:"name,omitempty"`
	Status   string `json:"status,omitempty"`
	Outcome  string `json:"outcome,omitempty"`
	By       string `json:"by,omitempty"`
	Agent    string `json:"agent,omitempty"`

	// Client marks a call that a client must run.
	Client    bool            `json:"client,omitempty"`
	Args      json.RawMessage `json:"args,omitempty"`
	Output    json.RawMessage `json:"output,omitempty"`
	Truncated bool            `json:"truncated,omitempty"`
	Prompt    string          `json:"prompt,omitempty"`
	Schema    json.RawMessage `json:"schema,omitempty"`
	ExpiresAt int64           `json:"expiresAt,omitempty"`
	Reason    string          `json:"reason,omitempty"`
	Value     json.RawMessage `json:"value,omitempty"`
	Steps     []PlanStep      `json:"steps,omitzero"`

	// Files are those of a user's message. A file event has the fields of one.
	Files     []File `json:"files,omitempty"`
	FileID    string `json:"fileId,omitempty"`
	MediaType string `json:"mediaType,omitempty"`
	Bytes     int64  `json:"bytes,omitempty"`

	URL      string          `json:"url,omitempty"`
	Title    string          `json:"title,omitempty"`
	Metadata json.RawMessage `json:"metadata,omitempty"`
	// Part is a JSON object: what an AI SDK route's stream said beyond the other fields.
	Part json.RawMessage `json:"part,omitempty"`

	Attempt int   `json:"attempt,omitempty"`
	RetryAt int64 `json:"retryAt,omitempty"`
	*Usage
	FinishReason string `json:"finishReason,omitempty"`
	Code         string `json:"code,omitempty"`
	Message      string `json:"message,omitempty"`
}

// Usage is what one model call cost.
type Usage struct {
	Model        string `json:"model"`
	InputTokens  int64  `json:"inputTokens"`
	OutputTokens int64  `json:"outputTokens"`
	// CachedTokens and CacheWriteTokens are the parts of InputTokens that the provider
	// read from its cache and wrote to it. ReasoningTokens is part of OutputTokens.
	CachedTokens     int64 `json:"cachedTokens,omitempty"`
	CacheWriteTokens int64 `json:"cacheWriteTokens,omitempty"`
	ReasoningTokens  int64 `json:"reasoningTokens,omitempty"`
	// Estimated is set when the provider gave no count, as after a cancel.
	Estimated bool `json:"estimated,omitempty"`
}

// PlanStep is one line of an agent's plan.
type PlanStep struct {
	Text string `json:"text"`
	// Status is "pending", "in_progress" or "completed".
	Status string `json:"status"`
}

// DecodeEvent reads an event and checks its envelope. Types and fields that it
// does not know are no error.
func DecodeEvent(data []byte) (Event, error) {
	e := Event{Seq: -1, Time: -1}
	if err := json.Unmarshal(data, &e); err != nil {
		return e, fmt.Errorf("not an event: %w", err)
	}
	return e, e.CheckEnvelope()
}

// CheckEnvelope says what is wrong with the fields that each event has.
func (e *Event) CheckEnvelope() error {
	switch {
	case !ValidID(e.SessionID):
		return errors.New("the event has no valid sessionId")
	case e.Seq < 0 || e.From != nil && (*e.From < 0 || *e.From > e.Seq):
		return errors.New("the event has no valid seq")
	case e.Time < 0:
		return errors.New("the event has no valid time")
	case e.Type == "":
		return errors.New("the event has no type")
	}
	return nil
}
