package wire

import (
	"bufio"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// ChunkBytes is the unit in which a peer is seen to take bytes.
	ChunkBytes = 32 << 10
	// controlBytes of pongs may wait behind a write that is stuck.
	controlBytes = 16 << 10
)

// transport is the connection that the library sees. It gathers frames so that they
// leave in one system call, holds no buffer while it is idle, and notes signs of life.
type transport struct {
	net.Conn
	// early is what the HTTP server had read past the handshake.
	early string
	// in is the library's read buffer.
	in       *bufio.Reader
	throttle func(frames, size int)
	// quiet counts the ticks since the peer was heard, and stuck those since a write began, plus one.
	quiet, stuck atomic.Int32

	// corked is held by the goroutine that will send what has been gathered.
	corked  sync.Mutex
	mu      sync.Mutex
	out     *[]byte
	sending bool
	// closed says that a close frame has been gathered, which no message may follow.
	closed bool
}

func (t *transport) Read(p []byte) (n int, err error) {
	if len(t.early) > 0 {
		n = copy(p, t.early)
		t.early = t.early[n:]
		return n, nil
	}
	n, err = t.Conn.Read(p)
	t.quiet.Store(0)
	t.throttle(0, n)
	return n, err
}

// gatheredLocked gives the bytes that wait to be sent.
func (t *transport) gatheredLocked() *[]byte {
	if t.out == nil {
		t.out = GetBuffer()
	}
	return t.out
}

// Write gathers one whole control frame. Unless another goroutine holds the cork, it sends it too.
func (t *transport) Write(p []byte) (int, error) {
	t.mu.Lock()
	out := t.gatheredLocked()
	if t.sending && len(*out) > controlBytes {
		t.mu.Unlock()
		return 0, errors.New("the peer sends pings, but takes no pongs")
	}
	*out, t.closed = append(*out, p...), t.closed || p[0] == closeFrame
	mine := t.corked.TryLock()
	t.mu.Unlock()
	if mine {
		return len(p), t.uncork()
	}
	return len(p), nil
}

func (t *transport) cork() { t.corked.Lock() }

func (t *transport) uncork() (err error) {
	t.mu.Lock()
	for t.out != nil {
		out := t.out
		t.out, t.sending = nil, true
		t.mu.Unlock()
		err = t.send(*out)
		PutBuffer(out)
		t.mu.Lock()
	}
	t.sending = false
	t.corked.Unlock()
	t.mu.Unlock()
	return err
}

func (t *transport) send(data []byte) error {
	for chunk := range slices.Chunk(data, ChunkBytes) {
		t.stuck.Store(1)
		if _, err := t.Conn.Write(chunk); err != nil {
			return err
		}
		if waited := t.stuck.Swap(0); waited > 1 {
			t.quiet.Store(0) // only the peer can have made room, so it is there
		}
	}
	return nil
}

// Close first sends what has been gathered, which may end with a close frame. A slow peer
// has as long for that as for any other write.
func (t *transport) Close() error {
	t.cork()
	_ = t.uncork()
	return t.Conn.Close()
}
