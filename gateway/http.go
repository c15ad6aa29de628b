package gateway

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/gorilla/mux"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// route is a handler for a known user. It returns the refusal to send, if it has sent nothing.
type route func(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error

func (g *Gateway) api(serve route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, _, err := g.identify(r)
		if err == nil && who == nil {
			err = errAnonymous // before any of the body is read
		}
		if version := r.Header.Get(protocol.VersionHeader); version != "" && version != "1" {
			err = errVersion
		}
		if err == nil {
			err = g.quotas.request(who, 1)
		}
		if err == nil {
			defer func() { _ = g.quotas.request(who, -1) }() // only a rise is refused
			if who.visiting {
				g.logVisit(who, fmt.Sprintf("%s %.300s", r.Method, r.URL.Path), mux.Vars(r)["id"])
			}
			err = serve(w, withoutSpace(r, who), who)
		}
		if err != nil {
			g.writeError(w, err)
		}
	})
}

var errVersion = protocol.Errorf(protocol.UnsupportedVersion, "this server speaks only %s", protocol.Subprotocol)

func (g *Gateway) serveHello(w http.ResponseWriter, r *http.Request) {
	if who, _, err := g.identify(r); err != nil {
		g.writeError(w, err)
	} else {
		writeJSON(w, http.StatusOK, g.hello(who))
	}
}

func (g *Gateway) serveCommand(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	members, err := g.readBody(w, r, who)
	if err != nil {
		return err
	}
	frameType, status := mux.Vars(r)["type"], http.StatusOK
	if frameType == protocol.Prompt {
		status = http.StatusAccepted
	}
	return g.serveFrame(w, r, who, frameType, members, status)
}

func (g *Gateway) serveHistory(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	return g.serveFrame(w, r, who, protocol.History, queryMembers(r), http.StatusOK)
}

func (g *Gateway) serveFrame(w http.ResponseWriter, r *http.Request, who *Principal, frameType string, members protocol.Members, status int) *protocol.Error {
	frame, err := g.frameOf(r, frameType, members)
	if err != nil {
		return err
	}
	var hold *runtime.Hold
	defer func() { hold.Release() }()
	keep := func(h *runtime.Hold) { hold = h }
	g.writeAnswer(w, status, g.await(r.Context(), request{who: who, frame: &frame, trace: traceparent(r), keep: keep}))
	return nil
}

// frameOf makes a frame of a route and its fields. A body may repeat what the route says.
func (g *Gateway) frameOf(r *http.Request, frameType string, members protocol.Members) (protocol.Frame, *protocol.Error) {
	for name, value := range map[string]string{"type": frameType, "sessionId": mux.Vars(r)["id"]} {
		encoded := protocol.AppendJSON(nil, value)
		if given, ok := members[name]; ok && !bytes.Equal(given, encoded) {
			return protocol.Frame{}, protocol.Errorf(protocol.BadFrame, "%s differs from the URL's; leave it out", name)
		}
		members[name] = encoded
	}
	return members.Frame(g.rt.Limits())
}

// readBody reads a body as a JSON object, whatever its Content-Type. None counts as {}.
func (g *Gateway) readBody(w http.ResponseWriter, r *http.Request, who *Principal) (protocol.Members, *protocol.Error) {
	limit := int64(g.rt.Limits().FrameBytes)
	tooLarge := protocol.Errorf(protocol.TooLarge, "the body is over the limit of %d bytes", limit)
	if r.ContentLength > limit {
		return nil, tooLarge
	}
	control, limiter, timeout := http.NewResponseController(w), g.quotas.readLimiter(who), g.cfg.Limits.BodyTimeout
	_ = control.SetReadDeadline(time.Now().Add(timeout))
	// The deadline aborts the read.
	body, err := limiter.readAll(r.Context(), throttledReader{r.Context(), limiter, http.MaxBytesReader(w, r.Body, limit)}, timeout, func() {})
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge
	} else if err != nil {
		return nil, protocol.Errorf(protocol.BadFrame, "the body did not arrive whole within %s", timeout)
	}
	_ = control.SetReadDeadline(time.Time{})
	if len(bytes.TrimSpace(body)) == 0 {
		return protocol.Members{}, nil
	}
	return protocol.Split(body)
}

// parseQuery refuses what [url.URL.Query] would drop, since a request without its space or its filter means something else.
func parseQuery(r *http.Request) (url.Values, *protocol.Error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, protocol.Errorf(protocol.BadFrame, "the query is not percent-encoded: %v", err)
	}
	return query, nil
}

// queryMembers reads a query as a frame's fields. An empty value counts as absent.
func queryMembers(r *http.Request) protocol.Members {
	members := protocol.Members{}
	for name, values := range r.URL.Query() {
		members[name] = queryValue(values[len(values)-1])
	}
	return members
}

func queryValue(value string) json.RawMessage {
	if value == "" {
		return json.RawMessage("null")
	}
	if json.Valid([]byte(value)) {
		return json.RawMessage(value)
	}
	return protocol.AppendJSON(nil, value)
}

// traceparent gives the request's W3C trace header, if it has the length of one.
func traceparent(r *http.Request) string {
	if value := r.Header.Get("Traceparent"); len(value) == 55 {
		return value
	}
	return ""
}

func (g *Gateway) writeError(w http.ResponseWriter, err *protocol.Error) {
	g.writeAnswer(w, 0, protocol.Refusal(err))
}

// writeAnswer sends an ack with status, or a refusal with its own.
func (g *Gateway) writeAnswer(w http.ResponseWriter, status int, answer protocol.Answer) {
	if answer.Error != nil {
		g.cfg.Observer.refused(answer.Error)
		switch status = statusOf(answer.Code); status {
		case http.StatusUnauthorized:
			w.Header().Set("WWW-Authenticate", "Bearer")
		case http.StatusTooManyRequests, http.StatusServiceUnavailable:
			w.Header().Set("Retry-After", "1")
		}
	}
	writeEncoded(w, status, appendAnswer(nil, answer))
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	writeEncoded(w, status, protocol.AppendJSON(nil, v))
}

func writeEncoded(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(answerTimeout))
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n'))
}

func statusOf(code protocol.Code) int {
	switch code {
	case protocol.BadFrame, protocol.UnsupportedVersion:
		return http.StatusBadRequest
	case protocol.Unauthorized:
		return http.StatusUnauthorized
	case protocol.Forbidden:
		return http.StatusForbidden
	case protocol.NotFound:
		return http.StatusNotFound
	case protocol.Busy, protocol.Conflict:
		return http.StatusConflict
	case protocol.TooLarge:
		return http.StatusRequestEntityTooLarge
	case protocol.Refused:
		return http.StatusUnprocessableEntity
	case protocol.RateLimited:
		return http.StatusTooManyRequests
	case protocol.Unavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusInternalServerError
	}
}
