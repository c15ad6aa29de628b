package mcp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/tidwall/gjson"
)

const (
	// shortTimeout bounds what a server should do at once: take a notification, answer a ping, finish an error's body.
	shortTimeout = 10 * time.Second
	errorBytes   = 64 << 10
	maxRedirects = 10

	eventStream   = "text/event-stream"
	sessionHeader = "Mcp-Session-Id"
)

// httpShield stands between the SDK's HTTP client and a server. The SDK ends its session, with each call in
// it, over one odd status or body. Through the shield it gets well-formed event streams and nothing else.
type httpShield struct {
	translator
	client  *http.Client
	headers map[string]string
	granted *grant
	// life ends with the connection, and streams waits for what reads from the server.
	life    context.Context
	streams *sync.WaitGroup
	turns   chan struct{}
}

// sameServer follows only a redirect that keeps the request whole, and its headers on the same server.
func sameServer(req *http.Request, via []*http.Request) error {
	from, to := via[0].URL, req.URL
	upgrade := to.Scheme == "https" && from.Port() == "" && to.Port() == ""
	if len(via) > maxRedirects || req.Method != via[0].Method || !strings.EqualFold(from.Host, to.Host) || from.Scheme != to.Scheme && !upgrade {
		return http.ErrUseLastResponse
	}
	return nil
}

// RoundTrip carries one request of the SDK's. An error fails that request alone.
func (h *httpShield) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	call, err := callIn(req)
	if err != nil {
		return nil, err
	}
	switch {
	case req.Method == http.MethodGet || call != nil && call.Method == "subscriptions/listen":
		s, resp := h.newStream(req, nil)
		h.streams.Go(s.listen)
		return resp, nil
	case call == nil:
		return h.notify(req)
	}
	s, resp := h.newStream(req, call)
	answer, err := s.open(req)
	if err != nil {
		s.close()
		return nil, err
	}
	if session := answer.Header.Get(sessionHeader); call.Method == "initialize" && session != "" {
		resp.Header.Set(sessionHeader, session)
		req.Header.Set(sessionHeader, session)
	}
	h.streams.Go(func() { s.await(answer) })
	return resp, nil
}

// callIn gives the id and method of the JSON-RPC request in req, or nil if it expects no answer.
func callIn(req *http.Request) (*jsonrpc.Request, error) {
	if req.Body == nil {
		return nil, nil
	}
	body, err := io.ReadAll(req.Body)
	if err := errors.Join(err, req.Body.Close()); err != nil {
		return nil, err
	}
	id, method := gjson.GetBytes(body, "id"), gjson.GetBytes(body, "method")
	if !id.Exists() || !method.Exists() {
		return nil, nil
	}
	call := &jsonrpc.Request{Method: method.Str}
	call.ID, err = jsonrpc.MakeID(id.Value())
	return call, err
}

// notify sends a notification, a response, or the end of the session.
func (h *httpShield) notify(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(req.Context(), shortTimeout)
	defer cancel()
	resp, err := h.send(ctx, req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return nil, statusFailure(resp.StatusCode, errorBody(resp))
	}
	return &http.Response{StatusCode: http.StatusAccepted, Header: http.Header{}, Body: http.NoBody}, nil
}

// send sends a copy of req, so that req can be sent again.
func (h *httpShield) send(ctx context.Context, req *http.Request) (_ *http.Response, err error) {
	req = req.Clone(ctx)
	for name, value := range h.headers {
		req.Header.Set(name, value)
	}
	h.granted.addTo(req.Header)
	if req.GetBody != nil {
		if req.Body, err = req.GetBody(); err != nil {
			return nil, err
		}
	}
	resp, err := h.client.Do(req)
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return nil, errNoAnswer.with(wrapper.Err) // The wrapper repeats the URL.
	}
	return resp, err
}

// errorBody reads the start of a body, and closes it.
func errorBody(resp *http.Response) string {
	closeBody := func() { _ = resp.Body.Close() }
	defer closeBody()
	defer time.AfterFunc(shortTimeout, closeBody).Stop()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, errorBytes)) // The status says enough without the rest.
	return cmp.Or(string(body), resp.Header.Get("Location"))
}

func isEventStream(resp *http.Response) bool {
	return strings.HasPrefix(strings.ToLower(resp.Header.Get("Content-Type")), eventStream)
}
