package protocol

import "encoding/json"

// The types of client frames.
const (
	Resume  = "resume"
	Prompt  = "prompt"
	Cancel  = "cancel"
	Approve = "approve"
	Claim   = "claim"
	Result  = "result"
	History = "history"
	Leave   = "leave"
	Watch   = "watch"
	Unwatch = "unwatch"
	Auth    = "auth"
	Ping    = "ping"
)

// IfBusy says what a prompt does while another run is active.
type IfBusy string

// The values of [IfBusy]. The empty one means Queue.
const (
	Queue     IfBusy = "queue"
	Reject    IfBusy = "reject"
	Interrupt IfBusy = "interrupt"
	Steer     IfBusy = "steer"
)

// Frame is any client frame. Type says which fields count.
type Frame struct {
	Type      string `json:"type"`
	ID        string `json:"id,omitempty"`
	SessionID string `json:"sessionId,omitempty"`

	After     *int64 `json:"after,omitempty"`
	AfterTime *int64 `json:"afterTime,omitempty"`
	Window    int    `json:"window,omitempty"`
	Compact   bool   `json:"compact,omitempty"`
	Before    *int64 `json:"before,omitempty"`
	Limit     int    `json:"limit,omitempty"`

	Text      string          `json:"text,omitempty"`
	Files     []File          `json:"files,omitempty"`
	RunID     string          `json:"runId,omitempty"`
	IfBusy    IfBusy          `json:"ifBusy,omitempty"`
	Replaces  string          `json:"replaces,omitempty"`
	LastRunID string          `json:"lastRunId,omitempty"`
	Context   json.RawMessage `json:"context,omitempty"`
	Agent     string          `json:"agent,omitempty"`
	Metadata  json.RawMessage `json:"metadata,omitempty"`
	Tools     []ClientTool    `json:"tools,omitempty"`

	All bool `json:"all,omitempty"`

	CallID  string          `json:"callId,omitempty"`
	ClaimID string          `json:"claimId,omitempty"`
	Output  json.RawMessage `json:"output,omitempty"`
	Error   *string         `json:"error,omitempty"`

	ApprovalID string          `json:"approvalId,omitempty"`
	Approved   *bool           `json:"approved,omitempty"`
	Reason     string          `json:"reason,omitempty"`
	Value      json.RawMessage `json:"value,omitempty"`

	Token string `json:"token,omitempty"`
}

// Hello is the first frame that a server sends.
type Hello struct {
	Type     string `json:"type"`
	Protocol int    `json:"protocol"`
	// Auth is "none", "required" or "accepted".
	Auth        string   `json:"auth"`
	Agent       string   `json:"agent"`
	Agents      []string `json:"agents"`
	Sub         string   `json:"sub,omitempty"`
	Space       string   `json:"space,omitempty"`
	Access      string   `json:"access,omitempty"` // "read", "write" or "admin"
	HeartbeatMs int64    `json:"heartbeatMs"`
	Limits      Limits   `json:"limits"`
}

// Answer is the one reply to a client frame: an "ack", an "error" or a "pong".
type Answer struct {
	Type      string `json:"type"`
	ID        string `json:"id,omitempty"`
	SessionID string `json:"sessionId,omitempty"`
	*Error

	Head      *int64            `json:"head,omitempty"`
	RunID     string            `json:"runId,omitempty"`
	Seq       *int64            `json:"seq,omitempty"`
	Duplicate *bool             `json:"duplicate,omitempty"`
	Queued    bool              `json:"queued,omitempty"`
	Cancelled *bool             `json:"cancelled,omitempty"`
	Status    string            `json:"status,omitempty"`
	Outcome   string            `json:"outcome,omitempty"`
	Events    []json.RawMessage `json:"events,omitzero"`
	HasMore   *bool             `json:"hasMore,omitempty"`
	Sub       string            `json:"sub,omitempty"`
	Space     string            `json:"space,omitempty"`
	Access    string            `json:"access,omitempty"`
	ExpiresAt int64             `json:"expiresAt,omitempty"`
	Heads     map[string]int64  `json:"heads,omitzero"`
	Granted   *bool             `json:"granted,omitempty"`
	Result    *CallResult       `json:"result,omitempty"`
}

// CallResult is the logged result of a call whose claim is not granted.
type CallResult struct {
	Status string          `json:"status"`
	Output json.RawMessage `json:"output,omitempty"`
}

// Refusal makes the answer that carries err.
func Refusal(err *Error) Answer { return Answer{Type: "error", Error: err} }

// Reset tells a reader to drop what it holds. Events go on from After+1.
type Reset struct {
	Type      string `json:"type"`
	SessionID string `json:"sessionId"`
	After     int64  `json:"after"`
	HasMore   bool   `json:"hasMore"`
	Reason    string `json:"reason"`
}

// The reasons for a [Reset].
const (
	ResetWindow   = "window"
	ResetTrimmed  = "trimmed"
	ResetDiverged = "diverged"
	ResetDeleted  = "deleted"
)
