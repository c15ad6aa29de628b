//go:build linux

package crowd

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strconv"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"golang.org/x/sys/unix"
)

var (
	// ErrClosed says that the server ended a connection.
	ErrClosed = errors.New("the server closed a connection")
	// ErrOrder says that a token was lost, repeated or out of order.
	ErrOrder = errors.New("a token is not the next one")
)

// Script says what a connection asks for, and what it makes of the answer.
type Script struct {
	Path string
	// SSE reads a chunked response. Otherwise the connection is a WebSocket.
	SSE bool
	// Body, unless it is nil, is JSON to post to the path.
	Body []byte
	// Key is the JSON key under which tokens stand, if it is not "text".
	Key         string
	Subprotocol string
	Binary      bool
	// First is the frame to send once the socket is open, if any.
	First []byte
	// Inspect is given each frame without tokens. It reports an acknowledgement, or a refusal.
	Inspect func(frame []byte) (ack bool, err error)
	// Want is the number of tokens after which the connection counts as finished.
	Want int64
	// Deaf ignores tokens. Stall stops reading at the acknowledgement.
	Deaf, Stall bool
}

func (s Script) request(address netip.AddrPort) []byte {
	if s.Body != nil {
		return fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: %v\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", s.Path, address, len(s.Body), s.Body)
	}
	request := address.AppendTo(append(make([]byte, 0, 256), "GET "+s.Path+" HTTP/1.1\r\nHost: "...))
	if !s.SSE {
		request = append(append(request, "\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"+
			"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: "...), s.Subprotocol...)
	}
	return append(request, "\r\n\r\n"...)
}

// Conn is one connection of a [Crowd].
type Conn struct {
	crowd  *Crowd
	fd     int
	script Script
	// before is what stands before tokens.
	before []byte

	open, acked, blocked bool
	out                  []byte // not yet written
	early                []byte // frames that wait for the handshake
	in                   []byte // the start of a frame or chunk
	message              []byte // the start of a message that came in several
	next                 int64  // the index of the token that is due
	due                  int64  // when the one before it was, in Unix microseconds
}

// The opcodes of WebSocket frames.
const (
	opText, opBinary        = 1, 2
	opClose, opPing, opPong = 8, 9, 10
)

// Close resets the connection, which leaves no port in TIME_WAIT.
func (c *Conn) Close() {
	_ = unix.SetsockoptLinger(c.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // it is closed either way
	unix.Close(c.fd)
	c.crowd.conns[c.fd] = nil
}

// Send sends a frame of less than 64 KiB, once the socket is open.
func (c *Conn) Send(payload []byte) error {
	if !c.open {
		c.early = appendFrame(c.early, c.script.opcode(), payload)
		return nil
	}
	c.out = appendFrame(c.out, c.script.opcode(), payload)
	return c.flush()
}

func (s Script) opcode() byte {
	if s.Binary {
		return opBinary
	}
	return opText
}

// appendFrame masks with a key of zero, which leaves the payload as it is.
func appendFrame(dst []byte, opcode byte, payload []byte) []byte {
	if len(payload) < 126 {
		dst = append(dst, 0x80|opcode, 0x80|byte(len(payload)))
	} else {
		dst = binary.BigEndian.AppendUint16(append(dst, 0x80|opcode, 0x80|126), uint16(len(payload)))
	}
	return append(append(dst, 0, 0, 0, 0), payload...)
}

func (c *Conn) watch(op int) error {
	event := unix.EpollEvent{Fd: int32(c.fd), Events: unix.EPOLLIN}
	if c.blocked {
		event.Events |= unix.EPOLLOUT
	}
	return unix.EpollCtl(c.crowd.poller, op, c.fd, &event)
}

func (c *Conn) flush() error {
	n, err := unix.Write(c.fd, c.out)
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		return fmt.Errorf("%w: %w", ErrClosed, err)
	}
	c.out = c.out[max(n, 0):]
	if blocked := len(c.out) > 0; blocked != c.blocked {
		c.blocked = blocked
		return c.watch(unix.EPOLL_CTL_MOD)
	}
	return nil
}

// receive takes bytes that were read at a time, and keeps what is not yet whole.
func (c *Conn) receive(data []byte, now int64) error {
	if len(c.in) > 0 {
		c.in = append(c.in, data...)
		data = c.in
	}
	for len(data) > 0 {
		cut := c.cutFrame
		if !c.open {
			cut = c.cutHeader
		} else if c.script.SSE {
			cut = c.cutChunk
		}
		n, err := cut(data, now)
		if err != nil {
			return err
		} else if n == 0 {
			break
		}
		data = data[n:]
	}
	c.in = append(c.in[:0], data...)
	return nil
}

// cutHeader, cutFrame and cutChunk handle the unit at the start of data and give its length, or 0 if it is not whole.
func (c *Conn) cutHeader(data []byte, _ int64) (int, error) {
	header, _, whole := bytes.Cut(data, []byte("\r\n\r\n"))
	if !whole {
		return 0, nil
	}
	if !bytes.HasPrefix(header, []byte("HTTP/1.1 101")) && !bytes.HasPrefix(header, []byte("HTTP/1.1 200")) {
		return 0, fmt.Errorf("the server refused a connection: %.500q", data)
	}
	c.open = true
	if c.script.First != nil {
		c.out = appendFrame(c.out, c.script.opcode(), c.script.First)
	}
	c.out, c.early = append(c.out, c.early...), nil
	return len(header) + 4, c.flush()
}

func (c *Conn) cutFrame(data []byte, now int64) (int, error) {
	if len(data) < 2 {
		return 0, nil
	}
	start, size := 2, int(data[1])
	switch {
	case size == 126 && len(data) >= 4:
		start, size = 4, int(binary.BigEndian.Uint16(data[2:]))
	case size == 127 && len(data) >= 10:
		start, size = 10, int(binary.BigEndian.Uint64(data[2:]))
	}
	if len(data) < start+size {
		return 0, nil
	}
	payload := data[start : start+size]
	switch data[0] & 0x0f {
	case opClose:
		return 0, fmt.Errorf("%w: %q", ErrClosed, payload)
	case opPing:
		c.out = appendFrame(c.out, opPong, payload)
		return start + size, c.flush()
	}
	return start + size, c.join(payload, data[0]&0x80 != 0, now)
}

func (c *Conn) cutChunk(data []byte, now int64) (int, error) {
	line, rest, whole := bytes.Cut(data, []byte("\r\n"))
	if !whole {
		return 0, nil
	}
	size, err := strconv.ParseUint(string(line), 16, 31)
	if err != nil || size == 0 {
		return 0, fmt.Errorf("%w: chunk size %.20q", ErrClosed, line)
	}
	if len(rest) < int(size)+2 {
		return 0, nil
	}
	return len(line) + int(size) + 4, c.join(rest[:size], rest[size-1] == '\n', now)
}

func (c *Conn) join(part []byte, last bool, now int64) error {
	if !last || len(c.message) > 0 {
		c.message = append(c.message, part...)
		if !last {
			return nil
		}
		part, c.message = c.message, c.message[:0]
	}
	return c.scan(part, now)
}

// scan finds the tokens in a message by their JSON key.
func (c *Conn) scan(message []byte, now int64) error {
	crowd, before := c.crowd, c.next
	for text, found := message, !c.script.Deaf; found; {
		_, text, found = bytes.Cut(text, c.before)
		for index, due, rest, ok := client.CutToken(text); ok; index, due, rest, ok = client.CutToken(rest) {
			if index != c.next {
				return fmt.Errorf("%w: got %d, want %d", ErrOrder, index, c.next)
			}
			if crowd.from <= due && due < crowd.to {
				_ = crowd.Delay.RecordValue(min(max(now-due, 0), longest)) // it is in range
			}
			if c.due < crowd.to && crowd.to <= due {
				crowd.Passed++
			}
			c.next, c.due, text = c.next+1, due, rest
		}
	}
	if c.next == before {
		return c.inspect(message)
	}
	crowd.Tokens, crowd.Frames = crowd.Tokens+c.next-before, crowd.Frames+1
	if before == 0 {
		crowd.Streaming++
	}
	if c.next == c.script.Want {
		crowd.Finished++
	}
	return nil
}

func (c *Conn) inspect(message []byte) error {
	ack, err := c.script.Inspect(message)
	if err != nil || !ack || c.acked {
		return err
	}
	c.acked = true
	c.crowd.Acked++
	if c.script.Stall {
		return c.watch(unix.EPOLL_CTL_DEL)
	}
	return nil
}
