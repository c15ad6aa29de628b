package gateway

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	// handshakeBytes holds a browser's handshake with its cookies, or one with a token.
	handshakeBytes = 4 << 10
	// waitingHandshakes may be accepted before the first of them is served. The rest stay in the backlog.
	waitingHandshakes = 64
)

// Listener wraps the listener of an [http.Server] whose handler is the gateway itself,
// with no middleware, path prefix or TLS. It serves each WebSocket handshake that has
// arrived whole when its connection is accepted, as in a wave of reconnects, without the
// goroutines and buffers that the server spends on a request. The checks and answers are
// the same, but an [Authenticator]'s context has none of the server's values, and ends
// after [Limits].AuthTimeout. All other connections reach the server untouched.
func (g *Gateway) Listener(inner net.Listener) net.Listener {
	l := &listener{Listener: inner, g: g, handler: g.guard(http.HandlerFunc(g.serveSocket)), waiting: make(chan struct{}, waitingHandshakes)}
	l.workers.run = l.serve
	return l
}

type listener struct {
	net.Listener
	g       *Gateway
	handler http.Handler
	workers pool[*handshake]
	waiting chan struct{}
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		h := handshakes.Get().(*handshake)
		if !h.take(conn) {
			h.release()
			return conn, nil
		}
		l.waiting <- struct{}{}
		l.workers.submit(h)
	}
}

func (l *listener) serve(h *handshake) {
	<-l.waiting
	defer func() {
		if cause := recover(); cause != nil { // of an Authenticator's; the server would survive it too
			l.g.cfg.Log.Error().Any("panic", cause).Msg("a handshake failed")
		}
		if !h.hijacked {
			_ = h.conn.Close()
		}
		h.release()
	}()
	if l.g.cfg.Auth != nil {
		ctx, cancel := context.WithTimeout(context.Background(), l.g.cfg.Limits.AuthTimeout)
		defer cancel()
		h.request = h.request.WithContext(ctx)
	}
	if l.handler.ServeHTTP(h, h.request); !h.hijacked {
		refusal := http.Response{
			ProtoMajor: 1, ProtoMinor: 1, StatusCode: cmp.Or(h.status, http.StatusOK), Header: h.header, Close: true,
			Body: io.NopCloser(bytes.NewReader(h.body)), ContentLength: int64(len(h.body)),
		}
		_ = refusal.Write(h.conn) // it fits the kernel's buffer
	}
}

// handshake is a request for a WebSocket, and its [http.ResponseWriter].
type handshake struct {
	arrived [handshakeBytes]byte
	source  bytes.Reader
	reader  *bufio.Reader
	header  http.Header

	conn     net.Conn
	request  *http.Request
	status   int
	body     []byte
	hijacked bool
}

var handshakes = sync.Pool{New: func() any {
	return &handshake{reader: bufio.NewReaderSize(nil, handshakeBytes), header: http.Header{}}
}}

// take reads a connection's request if that is a whole and well-formed handshake. If not, it reads nothing.
func (h *handshake) take(conn net.Conn) bool {
	arrived := h.arrived[:peek(conn, h.arrived[:])]
	if !bytes.HasPrefix(arrived, []byte("GET /ws")) || !bytes.Contains(arrived, []byte("\r\n\r\n")) {
		return false
	}
	h.source.Reset(arrived)
	h.reader.Reset(&h.source)
	r, err := http.ReadRequest(h.reader)
	if err != nil || r.URL.Path != "/ws" || r.Proto != "HTTP/1.1" || r.ContentLength != 0 || r.Header["Upgrade"] == nil ||
		r.Host == "" || !httpguts.ValidHostHeader(r.Host) {
		return false
	}
	for name := range r.Header {
		if !httpguts.ValidHeaderFieldName(name) {
			return false
		}
	}
	r.RemoteAddr = conn.RemoteAddr().String()
	h.conn, h.request = conn, r
	_, err = io.ReadFull(conn, arrived)
	return err == nil
}

func (h *handshake) release() {
	clear(h.header)
	h.conn, h.request, h.status, h.body, h.hijacked = nil, nil, 0, nil, false
	handshakes.Put(h)
}

func (h *handshake) Header() http.Header { return h.header }

func (h *handshake) WriteHeader(status int) { h.status = status }

func (h *handshake) Write(p []byte) (int, error) {
	h.body = append(h.body, p...)
	return len(p), nil
}

// SetWriteDeadline has nothing to do, since no answer to a handshake can block.
func (*handshake) SetWriteDeadline(time.Time) error { return nil }

// Hijack gives a reader that holds what came after the request, until the handler returns.
func (h *handshake) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	h.hijacked = true
	return h.conn, bufio.NewReadWriter(h.reader, nil), nil
}
