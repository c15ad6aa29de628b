// Package upstream is what all agents that stream over HTTP share: checking their
// settings, reading events, telling failures apart, and trying again.
package upstream

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/logqueue"
	"github.com/tidwall/gjson"
	"golang.org/x/net/http/httpguts"
)

// Endpoint is an upstream, with its settings checked and their defaults filled in.
type Endpoint struct {
	agent.Config
	// Query is that of the URL. It may hold a secret.
	Query url.Values
	// ReadError, unless nil, reads an error's body with the vendor's SDK.
	ReadError func(body gjson.Result) APIError
	// EndsAtDone says that [DONE] ends a reply well, whatever came before it.
	EndsAtDone bool

	url     *url.URL
	params  map[string]json.RawMessage
	secrets []string
	client  *http.Client
}

// New checks cfg. Its Params may not set the reserved fields.
func New(cfg agent.Config, reserved ...string) (*Endpoint, error) {
	address, err := ParseURL(cfg.URL)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the agent's URL %w", err)
	case address.User != nil:
		return nil, errors.New("the agent's URL holds a user or password; give it as the agent's key instead")
	case strings.ContainsFunc(cfg.Key, func(r rune) bool { return r <= ' ' || r > '~' }):
		return nil, errors.New("the agent's key holds a space, a line break or a character that is not ASCII; copy it again")
	case cfg.ContextTokens < 0 || cfg.IdleTimeout < 0 || cfg.Attempts < 0 || cfg.RetryDelay < 0 || cfg.Wait < 0:
		return nil, errors.New("the agent's context tokens, idle time-out, attempts, retry delay and wait cannot be negative")
	}
	cfg.ContextTokens = cmp.Or(cfg.ContextTokens, 128_000)
	cfg.IdleTimeout = cmp.Or(cfg.IdleTimeout, 5*time.Minute)
	cfg.Attempts = cmp.Or(cfg.Attempts, 4)
	cfg.RetryDelay = cmp.Or(cfg.RetryDelay, time.Second)
	cfg.Wait = cmp.Or(cfg.Wait, 2*time.Minute)
	if cfg.Transport == nil {
		cfg.Transport = agent.NewTransport()
	}
	cfg.Log, _ = logqueue.New(cfg.Log) // an agent is never closed, so nothing flushes it
	e := &Endpoint{Config: cfg, Query: address.Query(), url: address, secrets: append(URLSecrets(address), cfg.Key)}
	e.URL = address.String()
	for name, value := range cfg.Headers {
		switch {
		case !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
			return nil, fmt.Errorf("the agent's header %.40q has a name or a value that HTTP cannot carry", name)
		case strings.HasPrefix(strings.ToLower(name), "holdfast-"):
			return nil, fmt.Errorf("the agent's headers cannot set %q, which the agent fills in itself", name)
		}
		e.secrets = append(e.secrets, WithoutScheme(value))
	}
	// A redirect would send the key elsewhere, or send a request twice.
	e.client = &http.Client{Transport: cfg.Transport, CheckRedirect: func(*http.Request, []*http.Request) error {
		return http.ErrUseLastResponse
	}}
	if len(cfg.Params) > 0 {
		if err := json.Unmarshal(cfg.Params, &e.params); err != nil {
			return nil, fmt.Errorf(`the agent's parameters must be a JSON object, such as {"max_tokens":4000}: %w`, err)
		}
	}
	if tools := e.params["tools"]; tools != nil && tools[0] != '[' {
		return nil, errors.New(`"tools" in the agent's parameters must be a list of tools that the provider runs`)
	}
	for _, name := range reserved {
		if _, set := e.params[name]; set {
			return nil, fmt.Errorf("the agent's parameters cannot set %q, which the agent fills in itself", name)
		}
	}
	return e, nil
}

// ParseURL reads an HTTP address. Its error continues a sentence, and does not
// repeat the address, which may hold a secret.
func ParseURL(text string) (*url.URL, error) {
	address, err := url.Parse(strings.TrimSpace(text))
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Hostname() == "" {
		return nil, errors.New("must begin with http:// or https:// and a host, such as http://127.0.0.1:8000/v1")
	}
	return address, nil
}

// Base gives the URL without its query, and without the first of the suffixes
// that it ends in, since people paste the whole route as often as the base.
func (e *Endpoint) Base(suffixes ...string) string {
	path := strings.TrimRight(e.url.EscapedPath(), "/")
	for _, suffix := range suffixes {
		if rest, found := strings.CutSuffix(path, suffix); found {
			path = rest
			break
		}
	}
	return e.url.Scheme + "://" + e.url.Host + path + "/"
}

// Extras gives the configured parameters as an SDK takes them, with its value omit for
// each null. The tools among them come apart, since they add to the agent's own.
func (e *Endpoint) Extras(omit any) (fields map[string]any, tools []json.RawMessage) {
	fields = make(map[string]any, len(e.params))
	for name, value := range e.params {
		switch {
		case name == "tools":
			_ = json.Unmarshal(value, &tools) // New has checked it.
		case string(value) == "null":
			fields[name] = omit
		default:
			fields[name] = value
		}
	}
	return fields, tools
}

// WithParams gives fields, overridden by the configured parameters.
func (e *Endpoint) WithParams(fields map[string]any) map[string]any {
	merged := make(map[string]any, len(fields)+len(e.params))
	maps.Copy(merged, fields)
	for name, value := range e.params {
		merged[name] = value
		if string(value) == "null" {
			delete(merged, name)
		}
	}
	return merged
}

// errorBytes bounds what is read of an error.
const errorBytes = 64 << 10

// Do sends a request once. Any error, and any status but success, is a [Fault].
// It is the HTTP client that the vendors' SDKs are given.
func (e *Endpoint) Do(req *http.Request) (*http.Response, error) {
	for name, value := range e.Headers {
		req.Header.Set(name, value)
	}
	if err := fillBlobs(req); err != nil {
		return nil, transportFault(req.URL.Host, err)
	}
	res, err := e.client.Do(req)
	if err != nil {
		return nil, transportFault(req.URL.Host, err)
	}
	if res.StatusCode < http.StatusMultipleChoices {
		return res, nil
	}
	defer func() { _ = res.Body.Close() }()
	body, _ := io.ReadAll(io.LimitReader(res.Body, errorBytes)) // The status says enough if the body is cut.
	return nil, e.statusFault(res, req.URL, string(body))
}
