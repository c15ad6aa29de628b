package hook

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/signed"
	"github.com/holdfast-gateway/holdfast/runtime/types"
)

const (
	// promptAnswerBytes holds a text, a system prompt and a note of the usual limits, with each character escaped.
	promptAnswerBytes = 16 << 20
	// credentialsAnswerBytes is more than servers take in headers.
	credentialsAnswerBytes = 64 << 10
)

// Client asks one back end. An answer that it does not wholly understand is an error,
// since a misspelled field would otherwise let a prompt through.
type Client struct {
	Poster *signed.Poster
	// Timeout bounds each request.
	Timeout time.Duration
}

// Prompt is a [types.Hook].
func (c Client) Prompt(ctx context.Context, request types.HookRequest) (types.HookAnswer, error) {
	var body struct {
		Refuse       *types.Refusal
		Agent        json.RawMessage
		Text         *string
		System, Note string
		Tools        []string
	}
	if err := c.ask(ctx, "prompt", request, promptAnswerBytes, &body); err != nil {
		return types.HookAnswer{}, err
	}
	if body.Refuse != nil {
		return types.HookAnswer{}, body.Refuse
	}
	answer := types.HookAnswer{NoAgent: string(body.Agent) == "null", System: body.System, Note: body.Note, Tools: body.Tools}
	if body.Agent != nil && !answer.NoAgent {
		if err := json.Unmarshal(body.Agent, &answer.Agent); err != nil || answer.Agent == "" {
			return answer, errors.New("its agent must be a name, or null")
		}
	}
	if body.Text != nil {
		// Taken as no change, it would store the very text that was meant to go.
		if answer.Text = *body.Text; answer.Text == "" && request.Text != "" {
			return answer, errors.New("its text is empty")
		}
	}
	return answer, nil
}

// Credentials gives the headers for a user's requests to a tool server, or a [*types.Refusal].
func (c Client) Credentials(ctx context.Context, request types.CredentialsRequest) (map[string]string, error) {
	var body struct {
		Refuse  *types.Refusal
		Headers map[string]string
	}
	if err := c.ask(ctx, "credentials", request, credentialsAnswerBytes, &body); err != nil {
		return nil, err
	}
	if body.Refuse != nil {
		return nil, body.Refuse
	}
	return body.Headers, nil
}

// ask posts a question, and decodes the answer. Its error quotes no value, since that may be private.
func (c Client) ask(ctx context.Context, kind string, data any, limit int, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	res, err := c.Poster.Post(ctx, "msg_"+rand.Text(), protocol.AppendJSON(nil, signed.Body{Type: kind, Timestamp: time.Now().UTC(), Data: data}))
	if err != nil {
		return err
	}
	defer res.Body.Close()
	body, err := io.ReadAll(io.LimitReader(res.Body, int64(limit)+1))
	switch {
	case err != nil:
		return fmt.Errorf("its answer broke off: %w", err)
	case len(body) > limit:
		return fmt.Errorf("its answer is over the limit of %d bytes", limit)
	}
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if !bytes.HasPrefix(body, []byte("{")) || !json.Valid(body) {
		return errors.New("its answer must be one JSON object; {} changes nothing")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(answer)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("its answer's %.100s has the wrong type", wrong.Field)
	} else if err != nil {
		return fmt.Errorf("its answer is not understood: %.100s", err.Error())
	}
	return nil
}
