// Package client speaks Holdfast's protocol for flap and the benchmark: over a
// WebSocket, or over SSE with HTTP. It hides no fault and never reconnects.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// Target is a server, and the token to show it.
type Target struct {
	// URL is what [BaseURL] gives.
	URL   string
	Token string
}

// BaseURL turns ws://host/ws, or the console's address, into the HTTP URL that the routes hang from.
func BaseURL(address string) (string, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Host == "" {
		return "", errors.New("expected a URL such as ws://127.0.0.1:8080/ws")
	}
	if u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return "", errors.New("the URL may hold no user, query or fragment; pass a token in HOLDFAST_TOKEN")
	}
	if u.Scheme = strings.Replace(u.Scheme, "ws", "http", 1); u.Scheme != "http" && u.Scheme != "https" {
		return "", errors.New("the URL must begin with ws://, wss://, http:// or https://")
	}
	return strings.TrimSuffix(strings.TrimSuffix(u.String(), "/"), "/ws"), nil
}

// Call makes one HTTP request, with body as JSON unless it is nil, and decodes
// the answer into result unless that is nil. A refusal is a [*protocol.Error].
func (t Target) Call(ctx context.Context, method, path string, body, result any) error {
	res, err := t.request(ctx, http.DefaultTransport, method, path, body)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	data, err := io.ReadAll(io.LimitReader(res.Body, frameBytes))
	if err != nil || result == nil {
		return err
	}
	if err := json.Unmarshal(data, result); err != nil {
		return fmt.Errorf("%s%s does not answer as Holdfast does: %w", t.URL, path, err)
	}
	return nil
}

// request follows no redirect, so that load and tokens go only where they were aimed.
func (t Target) request(ctx context.Context, via http.RoundTripper, method, path string, body any) (*http.Response, error) {
	var data []byte
	if body != nil {
		data = protocol.AppendJSON(nil, body)
	}
	req, err := http.NewRequestWithContext(ctx, method, t.URL+path, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	req.Header = t.header()
	res, err := via.RoundTrip(req)
	if err != nil || res.StatusCode < http.StatusMultipleChoices {
		return res, err
	}
	defer res.Body.Close()
	return nil, refusal(res)
}

func (t Target) header() http.Header {
	if t.Token == "" {
		return http.Header{}
	}
	return http.Header{"Authorization": {"Bearer " + t.Token}}
}

func refusal(res *http.Response) error {
	var refused protocol.Error
	if json.NewDecoder(io.LimitReader(res.Body, frameBytes)).Decode(&refused) != nil || refused.Code == "" {
		return fmt.Errorf("%s answered %s", res.Request.URL, res.Status)
	}
	return &refused
}

// Hello asks the server what it is.
func (t Target) Hello(ctx context.Context) (hello protocol.Hello, err error) {
	err = t.Call(ctx, http.MethodGet, "/api/hello", nil, &hello)
	return hello, err
}

// Command posts a prompt, a cancel or an approve.
func (t Target) Command(ctx context.Context, f protocol.Frame) (answer protocol.Answer, err error) {
	var body map[string]json.RawMessage
	if err := json.Unmarshal(protocol.AppendJSON(nil, f), &body); err != nil {
		return answer, err
	}
	for _, inPath := range []string{"type", "id", "sessionId"} {
		delete(body, inPath)
	}
	err = t.Call(ctx, http.MethodPost, SessionPath(f.SessionID)+"/"+f.Type, body, &answer)
	return answer, err
}

// SessionPath gives the route of a session.
func SessionPath(sessionID string) string { return "/api/sessions/" + sessionID }
