package greedy

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/gateway/jwt"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/tidwall/gjson"
)

// stage is a running server. All connections to it end with ctx.
type stage struct {
	ctx         context.Context
	url, secret string
}

func (s *stage) target(who gateway.Principal) (client.Target, error) {
	who.Expires = time.Now().Add(time.Hour)
	token, err := jwt.Sign(jwt.Config{Secret: []byte(s.secret)}, who)
	return client.Target{URL: s.url, Token: token}, err
}

// sendAtOnce sends frames of under 126 bytes on a new socket, in one write. It leaves the socket unread.
func (s *stage) sendAtOnce(token string, frames ...protocol.Frame) (*websocket.Conn, error) {
	var conn net.Conn
	traced := httptrace.WithClientTrace(s.ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { conn = info.Conn }})
	socket, _, err := websocket.Dial(traced, s.url+"/ws", &websocket.DialOptions{ //nolint:bodyclose // Dial closes it
		HTTPHeader: http.Header{"Authorization": {"Bearer " + token}},
	})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(s.ctx, func() { _ = socket.CloseNow() })
	var all []byte
	for _, f := range frames {
		const finalText, masked = 0x81, 0x80
		payload := protocol.AppendJSON(nil, f)
		all = append(append(all, finalText, masked|byte(len(payload)), 0, 0, 0, 0), payload...)
	}
	_, err = conn.Write(all)
	return socket, err
}

// stallRequest sends a GET on a new connection, and never reads it.
func (s *stage) stallRequest(token, path string) error {
	host := strings.TrimPrefix(s.url, "http://")
	conn, err := new(net.Dialer).DialContext(s.ctx, "tcp", host)
	if err != nil {
		return err
	}
	context.AfterFunc(s.ctx, func() { conn.Close() })
	_, err = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n\r\n", path, host, token)
	return err
}

// user is a socket that is read.
type user struct {
	*client.Link
	// unclaimed holds the types of the events that have come, and that await has yet to count.
	unclaimed []string
	// failures holds the code of each run.failed.
	failures []string
}

func (s *stage) dial(who gateway.Principal) (*user, error) {
	target, err := s.target(who)
	if err != nil {
		return nil, err
	}
	link, err := target.Socket(s.ctx)
	return &user{Link: link}, err
}

func prompt(sessionID, runID, text string) protocol.Frame {
	return protocol.Frame{Type: protocol.Prompt, SessionID: sessionID, RunID: runID, Text: text}
}

func cancel(sessionID, runID string) protocol.Frame {
	return protocol.Frame{Type: protocol.Cancel, SessionID: sessionID, RunID: runID}
}

func (u *user) next() (client.Message, error) {
	m, err := u.Next()
	for _, event := range m.Events {
		eventType := gjson.GetBytes(event, "type").Str
		if u.unclaimed = append(u.unclaimed, strings.Clone(eventType)); eventType == protocol.RunFailed {
			u.failures = append(u.failures, gjson.GetBytes(event, "data.code").Str)
		}
	}
	return m, err
}

// do sends frames without waiting, and then reads their answers, which must all be acks.
func (u *user) do(frames ...protocol.Frame) error {
	for _, f := range frames {
		u.Send(f)
	}
	for acks := 0; acks < len(frames); {
		m, err := u.next()
		switch {
		case err != nil:
			return err
		case m.Error != nil:
			return m.Error
		case m.Type == "ack":
			acks++
		}
	}
	return nil
}

// claim counts the events of some types that have come since it last did.
func (u *user) claim(types ...string) int {
	before := len(u.unclaimed)
	u.unclaimed = slices.DeleteFunc(u.unclaimed, func(t string) bool { return slices.Contains(types, t) })
	return before - len(u.unclaimed)
}

// await reads until n more events of some types have come.
func (u *user) await(n int, types ...string) error {
	for n -= u.claim(types...); n > 0; n -= u.claim(types...) {
		if _, err := u.next(); err != nil {
			return err
		}
	}
	return nil
}
