package wire

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
)

// Path is where sockets connect.
const Path = "/ws"

const (
	// handshakeBytes holds a browser's handshake with its cookies, or one with a token.
	handshakeBytes = 4 << 10
	// waitingHandshakes may be accepted before the first of them is served. The rest stay in the backlog.
	waitingHandshakes = 64
)

// Listener wraps a listener. It gives handler each handshake for [Path] that has arrived whole
// when its connection is accepted. Accept returns all other connections, with nothing read.
// handler must recover from its own panics. If it writes nothing, the connection is closed with no answer.
func Listener(inner net.Listener, handler http.Handler) net.Listener {
	l := &listener{Listener: inner, handler: handler, waiting: make(chan struct{}, waitingHandshakes)}
	l.workers.Run = l.serve
	return l
}

type listener struct {
	net.Listener
	handler http.Handler
	workers Pool[*handshake]
	waiting chan struct{}
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		h := handshakes.Get().(*handshake)
		if taken := h.take(conn); !taken {
			h.release()
			return conn, nil
		}
		l.waiting <- struct{}{}
		l.workers.Submit(h)
	}
}

func (l *listener) serve(h *handshake) {
	<-l.waiting
	defer h.release()
	l.handler.ServeHTTP(h, h.request)
	if h.hijacked {
		return
	}
	if h.status != 0 {
		refusal := http.Response{
			ProtoMajor: 1, ProtoMinor: 1, StatusCode: h.status, Header: h.header, Close: true,
			Body: io.NopCloser(bytes.NewReader(h.body)), ContentLength: int64(len(h.body)),
		}
		_ = refusal.Write(h.conn) // it fits the kernel's buffer
	}
	_ = h.conn.Close()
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
	if !bytes.HasPrefix(arrived, []byte("GET "+Path)) || !bytes.Contains(arrived, []byte("\r\n\r\n")) {
		return false
	}
	h.source.Reset(arrived)
	h.reader.Reset(&h.source)
	r, err := http.ReadRequest(h.reader)
	if err != nil || r.URL.Path != Path || r.Proto != "HTTP/1.1" || r.ContentLength != 0 || r.Header["Upgrade"] == nil ||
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
	h.status, h.body = cmp.Or(h.status, http.StatusOK), append(h.body, p...)
	return len(p), nil
}

// SetWriteDeadline has nothing to do, since no answer to a handshake can block.
func (*handshake) SetWriteDeadline(time.Time) error { return nil }

// Hijack gives a reader that holds what came after the request, until the handler returns.
func (h *handshake) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	h.hijacked = true
	return h.conn, bufio.NewReadWriter(h.reader, nil), nil
}
