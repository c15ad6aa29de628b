//go:build linux

// Package crowd reads thousands of WebSocket and SSE streams on one goroutine,
// and checks and times their tokens. A frame costs it one read and one scan, with
// no allocation, so that one core of load can saturate one core of server.
package crowd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"
	"unsafe"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sys/unix"
)

// longest is the greatest delay that is told apart, in microseconds.
const longest = int64(time.Hour / time.Microsecond)

// Crowd is a set of connections. It is not safe for concurrent use.
type Crowd struct {
	// Acked counts the connections that had an acknowledgement, Streaming those that
	// had a token, and Finished those that have all the tokens they want.
	Acked, Streaming, Finished int
	// Passed counts those that have had a token that was due after the window of [Crowd.Measure].
	Passed int
	// Tokens counts all that came, and Frames the messages that held them.
	Tokens, Frames int64
	// Delay holds, in microseconds, how late each token came that was due in the window of [Crowd.Measure].
	Delay *hdrhistogram.Histogram

	from, to int64 // that window, in Unix microseconds
	poller   int
	conns    []*Conn // by descriptor
	ready    []unix.EpollEvent
	buffer   []byte
}

// New makes an empty crowd, which the caller must close.
func New() (*Crowd, error) {
	poller, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return &Crowd{
		Delay: hdrhistogram.New(1, longest, 3), poller: poller,
		ready: make([]unix.EpollEvent, 256), buffer: make([]byte, 256<<10),
	}, err
}

// Close resets every connection.
func (c *Crowd) Close() {
	for _, conn := range c.conns {
		if conn != nil {
			conn.Close()
		}
	}
	unix.Close(c.poller)
}

// Measure forgets the delays so far, and times the tokens that are due from one time until another.
func (c *Crowd) Measure(from, to time.Time) {
	c.Delay.Reset()
	c.from, c.to, c.Passed = from.UnixMicro(), to.UnixMicro(), 0
}

// Missing counts the tokens of that window that have not come, if each stream has one in each period.
func (c *Crowd) Missing(period time.Duration) (n int64) {
	for _, conn := range c.conns {
		if conn != nil && conn.next > 0 && conn.next != conn.script.Want && conn.due < c.to {
			n += (c.to - 1 - max(conn.due, c.from)) / period.Microseconds()
		}
	}
	return n
}

// Open starts a connection to an IPv4 address. It proceeds during [Crowd.Run].
func (c *Crowd) Open(address netip.AddrPort, script Script) (*Conn, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open a socket (raise ulimit -n?): %w", err)
	}
	conn := &Conn{crowd: c, fd: fd, script: script, before: []byte(`"` + cmp.Or(script.Key, "text") + `":"`), out: script.request(address)}
	for len(c.conns) <= fd {
		c.conns = append(c.conns, nil)
	}
	c.conns[fd] = conn
	if script.Stall { // with loopback's own sizes the kernel would hold megabytes for it, and the server never wait
		err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 4096), unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG, 1400))
	}
	if err == nil {
		err = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	}
	if err == nil {
		err = unix.Connect(fd, &unix.SockaddrInet4{Port: int(address.Port()), Addr: address.Addr().As4()})
	}
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return nil, fmt.Errorf("connect: %w", err)
	}
	if err := conn.watch(unix.EPOLL_CTL_ADD); err != nil {
		return nil, err
	}
	return conn, conn.flush()
}

// Run serves the connections until a time, or until done, which may be nil, says
// so. It serves them at least once, and fails if any of them does.
func (c *Crowd) Run(ctx context.Context, until time.Time, done func() bool) error {
	for {
		wait := min(max(time.Until(until).Milliseconds(), 0), 50)
		satisfied := done != nil && done()
		if satisfied {
			wait = 0
		}
		n, err := unix.EpollWait(c.poller, c.ready, int(wait))
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		for _, event := range c.ready[:max(n, 0)] {
			if err := c.serve(c.conns[event.Fd], event.Events); err != nil {
				return err
			}
		}
		if ctx.Err() != nil || satisfied || done != nil && done() || !time.Now().Before(until) {
			return ctx.Err()
		}
		// A reader asleep in epoll makes each write of the server pay to wake it, which
		// a client on another machine would not. A short nap costs a token 0.3 ms at most.
		if len(c.conns) > 100 && n < len(c.ready) {
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 250_000}, nil) // a signal may cut it short
		}
	}
}

func (c *Crowd) serve(conn *Conn, events uint32) error {
	if events&unix.EPOLLOUT != 0 {
		if err := conn.flush(); err != nil {
			return err
		}
	}
	// The socket does not block, so the scheduler need not hear of this call.
	n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(conn.fd), uintptr(unsafe.Pointer(&c.buffer[0])), uintptr(len(c.buffer)))
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
		return nil
	case errno != 0:
		return fmt.Errorf("%w: %w", ErrClosed, errno)
	case n == 0:
		return ErrClosed
	}
	return conn.receive(c.buffer[:n], time.Now().UnixMicro())
}
