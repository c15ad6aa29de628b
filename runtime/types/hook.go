package types

import (
	"context"
	"encoding/json"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// Hook is asked about each prompt before it is stored, for many sessions at once. It may be asked
// twice about one RunID. A [*Refusal] refuses the prompt as "refused". Any other error, a panic, or
// no answer before ctx ends refuses it as "unavailable", and the error's text goes to the log.
type Hook func(ctx context.Context, request HookRequest) (HookAnswer, error)

// HookRequest is a prompt, and who sent it. Only Space, User and Claims are verified.
type HookRequest struct {
	Space string `json:"space"`
	User  string `json:"user"`
	// Claims is a JSON object: those of the user's token.
	Claims    json.RawMessage `json:"claims"`
	SessionID string          `json:"sessionId"`
	RunID     string          `json:"runId"`
	// Agent is the one that the prompt names, or else the default.
	Agent           string            `json:"agent"`
	Text            string            `json:"text"`
	Files           []protocol.File   `json:"files"`
	Context         json.RawMessage   `json:"context"`
	Metadata        json.RawMessage   `json:"metadata"`
	SessionMetadata map[string]string `json:"sessionMetadata"`
}

// HookAnswer accepts a prompt. The zero value leaves it as it is.
type HookAnswer struct {
	// Agent answers in place of the request's. It may be an unlisted one.
	Agent string
	// NoAgent stores the message, and lets no agent answer.
	NoAgent bool
	// Text is stored in place of the user's.
	Text string
	// System is added to the agent's system prompt, for this run. Users never see it.
	System string
	// Note is given to the model with this prompt, also in later runs. Users never see it.
	Note string
	// Tools, unless nil, names the only tools that the run is offered.
	Tools []string
}

// Refusal is the back end's no. Users see both fields.
type Refusal struct {
	// Code tells an application one refusal from another. Clients get it as the error's reason.
	Code    string `json:"code"`
	Message string `json:"message"`
}

// Error gives the code and the message.
func (r *Refusal) Error() string { return r.Code + ": " + r.Message }

// CredentialsRequest asks what to show a tool server on a user's behalf.
type CredentialsRequest struct {
	Space  string `json:"space"`
	User   string `json:"user"`
	Server string `json:"server"`
}
