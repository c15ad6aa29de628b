package testkit

import (
	"net/http"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/gateway/gatewaytest"
)

// The clients are those that test the gateway in-process.
type (
	// Socket is a plain WebSocket client.
	Socket = gatewaytest.Socket
	// Frame is any frame that a server sends.
	Frame = gatewaytest.Frame
	// Stream reads server-sent events.
	Stream = gatewaytest.Stream
	// Message is one server-sent event, or a comment.
	Message = gatewaytest.Message
)

// The functions that go with those types.
var (
	Dial      = gatewaytest.Dial
	NewStream = gatewaytest.NewStream
	Decode    = gatewaytest.Decode
)

// Dial opens a socket and reads its hello. Headers are given as name, value, name, value.
func (s *Server) Dial(headers ...string) *Socket {
	s.t.Helper()
	return Dial(s.t, s.URL+"/ws", &websocket.DialOptions{HTTPHeader: header(headers)})
}

// Stream opens an SSE stream, which must be granted.
func (s *Server) Stream(path string, headers ...string) *Stream {
	s.t.Helper()
	return NewStream(s.t, s.request(http.MethodGet, path, "", headers)) //nolint:bodyclose // closed with the test
}
