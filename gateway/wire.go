package gateway

import (
	"bufio"
	"encoding/binary"
	"errors"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
)

const (
	// chunkBytes is the unit in which a reader is seen to take bytes.
	chunkBytes = 32 << 10
	// controlBytes of pongs may wait behind a write that is stuck.
	controlBytes = 16 << 10
)

// The first bytes of frames, from RFC 6455.
const (
	textFrame  = 0x81
	closeFrame = 0x88
)

var buffers = sync.Pool{New: func() any { return new(make([]byte, 0, 1024)) }}

func getBuffer() *[]byte { return buffers.Get().(*[]byte) }

func putBuffer(b *[]byte) {
	if cap(*b) <= 2*protocol.EventsFrameBytes {
		*b = (*b)[:0]
		buffers.Put(b)
	}
}

// wire is the connection under a WebSocket. It gathers frames so that they leave
// in one system call, holds no buffer while it is idle, and notes signs of life.
type wire struct {
	net.Conn
	// early is what the HTTP server had read past the handshake.
	early []byte
	// in is the WebSocket library's buffer.
	in *bufio.Reader
	// awaiting is held while await uses in, which it does no more once yielded is set.
	awaiting sync.Mutex
	yielded  atomic.Bool
	// onRead may hold up the reader.
	onRead func(size int)
	// quiet counts the sweeps since the peer was heard, and stuck those since a write began, plus one.
	quiet, stuck atomic.Int32

	// corked is held by the goroutine that will send what has been gathered.
	corked  sync.Mutex
	mu      sync.Mutex
	out     *[]byte
	sending bool
	// closed says that a close frame has been gathered, which no message may follow.
	closed bool
}

func (w *wire) Read(p []byte) (n int, err error) {
	if len(w.early) > 0 {
		n = copy(p, w.early)
		w.early = w.early[n:]
		return n, nil
	}
	n, err = w.Conn.Read(p)
	w.quiet.Store(0)
	w.onRead(n)
	return n, err
}

// The library's own ping holds a goroutine until the pong, and its pong leaves the
// reader waiting on a deep stack. So the wire sends an empty ping, and drops its pong.
const (
	emptyPing = "\x89\x00"
	emptyPong = "\x8a\x80" // and a mask
	pongBytes = len(emptyPong) + 4
)

// await waits between frames until the next one begins, on the smallest stack that
// Go has. It reports whether that is one for the library. After an error it is.
func (w *wire) await() bool {
	w.awaiting.Lock()
	defer w.awaiting.Unlock()
	if w.yielded.Load() {
		return true
	}
	if _, err := w.in.Peek(1); err != nil || w.in.Buffered() < pongBytes {
		return true
	}
	if next, _ := w.in.Peek(len(emptyPong)); string(next) != emptyPong {
		return true
	}
	_, _ = w.in.Discard(pongBytes)
	return false
}

// yield leaves all reading to the library, whose close handshake reads from another goroutine.
func (w *wire) yield() {
	w.yielded.Store(true)
	if !w.awaiting.TryLock() {
		_ = w.SetReadDeadline(time.Unix(1, 0))
		w.awaiting.Lock()
		_ = w.SetReadDeadline(time.Time{})
	}
	w.awaiting.Unlock()
}

// gathered gives the bytes that wait to be sent. The mutex is held.
func (w *wire) gathered() *[]byte {
	if w.out == nil {
		w.out = getBuffer()
	}
	return w.out
}

// addText adds a message to the corked wire. The library's Write takes two locks that
// are channels, which costs a server at capacity a twentieth of its time.
func (w *wire) addText(message []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return
	}
	out := w.gathered()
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

// Write gathers one control frame. Unless the wire is corked, it sends it too.
func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	out := w.gathered()
	if w.sending && len(*out) > controlBytes {
		w.mu.Unlock()
		return 0, errors.New("the peer sends pings, but takes no pongs")
	}
	*out, w.closed = append(*out, p...), w.closed || p[0] == closeFrame
	mine := w.corked.TryLock()
	w.mu.Unlock()
	if mine {
		return len(p), w.uncork()
	}
	return len(p), nil
}

func (w *wire) cork() { w.corked.Lock() }

// uncork sends what has been gathered, and waits until the peer has room for it.
func (w *wire) uncork() (err error) {
	w.mu.Lock()
	for w.out != nil {
		out := w.out
		w.out, w.sending = nil, true
		w.mu.Unlock()
		for chunk := range slices.Chunk(*out, chunkBytes) {
			w.stuck.Store(1)
			if _, err = w.Conn.Write(chunk); err != nil {
				break
			}
			if w.stuck.Swap(0) > 1 {
				w.quiet.Store(0) // it had to wait for the peer, so the peer is there
			}
		}
		putBuffer(out)
		w.mu.Lock()
	}
	w.sending = false
	w.corked.Unlock()
	w.mu.Unlock()
	return err
}

// Close first sends what has been gathered, which may end with a close frame.
func (w *wire) Close() error {
	_ = w.SetWriteDeadline(time.Now().Add(time.Second))
	w.cork()
	_ = w.uncork()
	return w.Conn.Close()
}
