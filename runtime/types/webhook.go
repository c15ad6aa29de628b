package types

import "github.com/holdfast-gateway/holdfast/protocol"

// The types of webhooks.
const (
	RunEnded          = "run.ended"
	ApprovalRequested = "approval.requested"
	SessionDeleted    = "session.deleted"
)

// Webhook tells a back end of something that has been committed. It holds ids and figures, and no text.
type Webhook struct {
	// ID is the same in each delivery.
	ID string `json:"-"`
	// Time is that of the commit, in Unix milliseconds.
	Time int64       `json:"-"`
	Type string      `json:"type"`
	Data WebhookData `json:"data"`
}

// WebhookData holds the fields of every type of webhook. The type says which count.
type WebhookData struct {
	Space     string `json:"space"`
	SessionID string `json:"sessionId"`
	RunID     string `json:"runId,omitempty"`
	// User sent the run's prompt.
	User string `json:"user,omitempty"`

	// Agent is empty for a run that no agent was to answer.
	Agent string `json:"agent,omitempty"`
	// Outcome is "completed", "cancelled" or "failed", and Code that of a failure.
	Outcome string `json:"outcome,omitempty"`
	Code    string `json:"code,omitempty"`
	// Usage has the run's totals for each model. One is Estimated if any part of it is.
	Usage []protocol.Usage `json:"usage,omitzero"`

	ApprovalID string `json:"approvalId,omitempty"`
	ExpiresAt  int64  `json:"expiresAt,omitempty"`

	// ThreadIDs are the ids by which upstreams may know a deleted session.
	ThreadIDs []string `json:"threadIds,omitzero"`
}
