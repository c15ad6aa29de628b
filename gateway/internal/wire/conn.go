package wire

import (
	"context"
	"encoding/binary"
	"io"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
)

// Status is the code of a close frame.
type Status = websocket.StatusCode

// The standard close codes that the gateway sends.
const (
	StatusProtocolError = websocket.StatusProtocolError
	StatusInvalidText   = websocket.StatusInvalidFramePayloadData
	StatusMessageTooBig = websocket.StatusMessageTooBig
	StatusTryAgainLater = websocket.StatusTryAgainLater
)

// ErrTooBig is the error of reading a message past [Conn.SetReadLimit]. The peer gets close code 1009.
var ErrTooBig = websocket.ErrMessageTooBig

// Frames, or their first bytes, from RFC 6455.
const (
	textFrame  = 0x81
	closeFrame = 0x88
	emptyPing  = "\x89\x00"
	emptyPong  = "\x8a\x80" // a mask follows
	pongBytes  = len(emptyPong) + 4
)

// Conn is the server's side of a WebSocket. The zero value is ready for [Conn.Accept].
//
// One goroutine at a time may read, with Await and Reader. The one that holds the
// cork may add frames. Any goroutine may call the other methods.
type Conn struct {
	ws        *websocket.Conn
	transport transport
	// awaiting is held while Await uses the library's read buffer. It does so no more once closing is set.
	awaiting sync.Mutex
	closing  atomic.Bool
}

// Accept upgrades a request, or answers it with the error. It does not check the origin.
// It leaves c corked with the handshake's answer in it, so that the first frame leaves with that.
//
// The reader calls throttle with the bytes that it has read, and with each ping or pong
// as one frame. throttle may block, which slows the peer down.
func (c *Conn) Accept(w http.ResponseWriter, r *http.Request, subprotocols []string, throttle func(frames, size int)) (err error) {
	c.transport.throttle = throttle
	c.ws, err = websocket.Accept(hijacker{w, &c.transport}, r, &websocket.AcceptOptions{
		Subprotocols:       subprotocols,
		InsecureSkipVerify: true,
		OnPingReceived:     func(context.Context, []byte) bool { throttle(1, 0); return true },
		OnPongReceived:     func(context.Context, []byte) { throttle(1, 0) },
	})
	return err
}

// SetReadLimit bounds the size of the messages that begin from now on.
func (c *Conn) SetReadLimit(size int) { c.ws.SetReadLimit(int64(size)) }

// Await waits between messages until Reader has a frame or an error to meet. It needs only
// the smallest stack that Go has, and drops the pongs that answer [Conn.AddPing].
func (c *Conn) Await() {
	c.awaiting.Lock()
	defer c.awaiting.Unlock()
	for in := c.transport.in; !c.closing.Load(); {
		if _, err := in.Peek(1); err != nil || in.Buffered() < pongBytes {
			return
		}
		if next, _ := in.Peek(len(emptyPong)); string(next) != emptyPong {
			return
		}
		_, _ = in.Discard(pongBytes)
		c.transport.throttle(1, 0)
	}
}

// Reader waits for the next message, which must be read to its end. It answers pings and a close meanwhile.
func (c *Conn) Reader() (message io.Reader, isText bool, err error) {
	kind, message, err := c.ws.Reader(context.Background())
	return message, kind == websocket.MessageText, err
}

// Cork holds frames back until Uncork. It waits while another goroutine holds the cork.
func (c *Conn) Cork() { c.transport.cork() }

// Uncork sends the frames that were added, and waits until the peer has room for them.
func (c *Conn) Uncork() error { return c.transport.uncork() }

// AddText adds a text message, unless a close frame has gone before it. The library's Write
// takes two locks that are channels, which costs a server at capacity a twentieth of its time.
func (c *Conn) AddText(message []byte) {
	t := &c.transport
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return
	}
	out := t.gatheredLocked()
	switch n := len(message); {
	case n < 126:
		*out = append(*out, textFrame, byte(n))
	case n <= math.MaxUint16:
		*out = binary.BigEndian.AppendUint16(append(*out, textFrame, 126), uint16(n))
	default:
		*out = binary.BigEndian.AppendUint64(append(*out, textFrame, 127), uint64(n))
	}
	*out = append(*out, message...)
}

// AddPing adds an empty ping. The library's own Ping would hold a goroutine until
// the pong, and that pong would leave the reader waiting on a deep stack.
func (c *Conn) AddPing() { _, _ = c.transport.Write([]byte(emptyPing)) }

// Tick advances the socket's clock. It gives the ticks since the peer last showed
// that it is there, and those that the write in progress has waited for it.
func (c *Conn) Tick() (quiet, stuck int) {
	t := &c.transport
	waited := t.stuck.Load()
	if waited > 0 {
		t.stuck.CompareAndSwap(waited, waited+1)
	}
	return int(t.quiet.Add(1)), int(waited)
}

// Close lets the write in progress finish, which only Abort cuts short. It then sends a close frame,
// unless the library has sent one, waits a few seconds for the peer's, and closes the connection.
func (c *Conn) Close(code Status, reason string) {
	c.Cork()
	_ = c.Uncork()
	c.stopAwaiting()
	_ = c.ws.Close(code, reason)
}

// stopAwaiting leaves all reading to the library, whose close handshake reads from the goroutine that closes.
func (c *Conn) stopAwaiting() {
	c.closing.Store(true)
	if idle := c.awaiting.TryLock(); !idle {
		_ = c.transport.SetReadDeadline(longAgo)
		c.awaiting.Lock()
		_ = c.transport.SetReadDeadline(never)
	}
	c.awaiting.Unlock()
}

// CloseNow is like Close, but sends no close frame of its own and waits for none.
func (c *Conn) CloseNow() { _ = c.ws.CloseNow() }

// Abort makes each read and write fail, now and later. Unlike closing a TLS connection, it cannot block.
func (c *Conn) Abort() { _ = c.transport.SetDeadline(longAgo) }

// Deadlines that have passed, and that never come.
var longAgo, never = time.Unix(1, 0), time.Time{}
