package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/tidwall/gjson"
)

const (
	// streamTries is how often a stream is asked for in vain before it is given up.
	streamTries = 3
	// drainWait is how long a server has to end a stream after the answer, so that the connection can be used again.
	drainWait = time.Second
)

// errAnswered ends the reading of a call's stream.
var errAnswered = errors.New("answered")

// stream is the event stream that the SDK reads for one request, and the HTTP answers that feed it.
type stream struct {
	*httpShield
	req *http.Request
	// call is the request that awaits an answer. It is nil on the stream of the server's own messages.
	call *jsonrpc.Request
	out  *io.PipeWriter

	// ctx ends with the connection, and with the SDK's request unless detach came first.
	ctx    context.Context
	cancel context.CancelCauseFunc
	detach func() bool
	close  func()
	at     cursor
}

func (h *httpShield) newStream(req *http.Request, call *jsonrpc.Request) (*stream, *http.Response) {
	body, out := io.Pipe()
	s := &stream{httpShield: h, req: req, call: call, out: out}
	s.ctx, s.cancel = context.WithCancelCause(context.WithoutCancel(req.Context()))
	s.detach = context.AfterFunc(req.Context(), func() { s.cancel(nil) })
	unwatch := context.AfterFunc(h.life, func() { s.cancel(nil) })
	s.close = func() {
		unwatch()
		s.detach()
		s.cancel(nil)
		_ = out.Close()
	}
	return s, &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {eventStream}}, Body: body}
}

// open sends req. An error status is a failure, unless it comes with the call's own JSON-RPC error.
func (s *stream) open(req *http.Request) (*http.Response, error) {
	resp, err := s.send(s.ctx, req)
	if err != nil || resp.StatusCode < http.StatusMultipleChoices {
		return resp, err
	}
	body := errorBody(resp)
	refusal := statusFailure(resp.StatusCode, body)
	found, _, _ := findMessages(body)
	if len(found) != 1 || !found[0].failed() || !s.answeredBy(found[0]) || refusal.temporary {
		return nil, refusal
	}
	return &http.Response{Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func (s *stream) answeredBy(m message) bool { return s.call != nil && s.call.ID.Raw() == m.id.Int() }

// resumption gives the request for what follows the last event.
func (s *stream) resumption() *http.Request {
	req := s.req.Clone(s.ctx)
	req.Method, req.Body, req.GetBody, req.ContentLength = http.MethodGet, nil, nil, 0
	req.Header.Del("Content-Type")
	req.Header.Set("Accept", eventStream)
	req.Header.Set("Last-Event-ID", s.at.lastID)
	return req
}

// await reads until the call's answer, and resumes a stream that ends before it. The call itself is never sent again.
func (s *stream) await(resp *http.Response) {
	defer s.close()
	err := s.read(resp)
	for tries := 0; tries < streamTries && s.at.lastID != "" && resumable(err); tries++ {
		if !pause(s.ctx, cmp.Or(s.at.retry, time.Duration(tries+1)*250*time.Millisecond)) {
			break
		}
		from := s.at.lastID
		resp, refused := s.open(s.resumption()) //nolint:bodyclose // read closes it.
		if refused != nil {
			err = errCut.with(refused)
			continue
		}
		err = s.read(resp)
		if s.at.lastID != from {
			tries = -1
		}
	}
	if !errors.Is(err, errAnswered) {
		abort(s.req.Context(), err)
	}
}

func resumable(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.cause == errCut.cause
}

// listen keeps the stream of the server's own messages open, for its pings and its changes of tools.
func (s *stream) listen() {
	defer s.close()
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.MaxInterval = 100*time.Millisecond, 30*time.Second
	for opened, refusals := false, 0; opened || refusals < streamTries; {
		req := s.req
		if req.Method == http.MethodGet && s.at.lastID != "" {
			req = s.resumption()
		}
		resp, err := s.open(req)
		if err == nil && !isEventStream(resp) {
			_ = resp.Body.Close()
			err = errUnreadable
		}
		refusal, refused := errors.AsType[*failure](err)
		switch {
		case err == nil:
			opened = true
			s.toolsChanged() // They may have, while no stream was open.
			began := time.Now()
			if !resumable(s.read(resp)) {
				s.at.lastID = "" // Or the same bad event would come again.
			}
			if time.Since(began) > time.Second {
				delays.Reset()
			}
		case refused && refusal.status == http.StatusMethodNotAllowed:
			opened, refusals = false, streamTries
		case refused && !refusal.temporary:
			refusals++
			s.at.lastID = ""
			if opened {
				s.toolsChanged() // Listing them finds out whether the session has ended.
			}
		}
		if !pause(s.ctx, max(s.at.retry, delays.NextBackOff())) {
			return
		}
	}
	<-s.ctx.Done() // The SDK would open a closed stream again, and then end its session.
}

// read passes on the messages of one HTTP answer. It gives errAnswered, or a failure.
func (s *stream) read(resp *http.Response) (err error) {
	ctx, cancel := context.WithCancelCause(s.ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, func() { _ = resp.Body.Close() })
	data := &collector{ctx: ctx, cancel: cancel, turns: s.turns}
	defer data.reset()
	if isEventStream(resp) {
		err = readEvents(resp.Body, data, &s.at, s.handle)
		if errors.Is(err, io.EOF) && errors.Is(s.handle(data.text.String()), errAnswered) { // The last event lacked its blank line.
			err = errAnswered
		}
	} else if _, err = io.Copy(data, resp.Body); err == nil {
		err = cmp.Or[error](s.handle(data.text.String()), errUnreadable.with(excerpt(data.text.String())))
	}
	if errors.Is(err, errAnswered) {
		data.reset()
		defer time.AfterFunc(drainWait, func() { cancel(nil) }).Stop()
		_, _ = io.Copy(io.Discard, resp.Body)
		return err
	}
	if known, ok := errors.AsType[*failure](errors.Join(context.Cause(ctx), err)); ok {
		return known
	}
	return errCut.with(err)
}

// handle passes on the messages in text. An answer to any other request is dropped.
func (s *stream) handle(text string) error {
	found, stray, problem := findMessages(text)
	for _, m := range found {
		switch {
		case m.method != "":
			if req := s.request(m); req != nil {
				s.write(req)
			}
		case s.answeredBy(m):
			s.detach()
			s.write(s.response(s.call, m))
			return errAnswered
		case s.call != nil && m.failed() && m.id.Type == gjson.Null:
			return errRejected.with(excerpt(m.err.Raw))
		}
	}
	if s.call != nil && resemblesAnswer(stray) {
		return problem.with(excerpt(stray))
	}
	if stray != "" {
		s.stray(stray)
	}
	return nil
}

func (s *stream) write(msg jsonrpc.Message) {
	data, err := jsonrpc.EncodeMessage(msg)
	if err != nil {
		abort(s.req.Context(), errUnreadable.with(err))
		return
	}
	_, _ = fmt.Fprintf(s.out, "data: %s\n\n", data) // It fails only when the SDK has stopped reading.
}

// pause waits, and reports whether ctx is still going.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
