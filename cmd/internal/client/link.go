package client

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
)

const (
	// frameBytes lies above the largest event that a server with default limits sends.
	frameBytes = 32 << 20
	// dialTimeout gives up on a server that accepts and says nothing.
	dialTimeout = 5 * time.Second
)

// Message is any frame from a server.
type Message struct {
	protocol.Answer
	Agent  string `json:"agent"`  // of a hello
	Reason string `json:"reason"` // of a reset
}

// Link is one connection. One goroutine uses it, and ends it with Close or Reset.
type Link struct {
	// Messages gives what the server sends. While nobody receives from it the
	// connection is not read. It is never closed.
	Messages <-chan Message
	// Broken is closed once the connection has ended or a command was lost.
	Broken <-chan struct{}

	messages chan Message
	ctx      context.Context
	cancel   context.CancelCauseFunc
	tcp      atomic.Pointer[net.TCPConn]
	send     func(protocol.Frame)
	goodbye  func()
	workers  sync.WaitGroup
}

func newLink(ctx context.Context) *Link {
	l := &Link{messages: make(chan Message), goodbye: func() {}}
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	l.Messages, l.Broken = l.messages, l.ctx.Done()
	return l
}

// transport dials the link's own connection, and keeps hold of it for Reset.
func (l *Link) transport() *http.Transport {
	return &http.Transport{
		DisableKeepAlives: true, TLSHandshakeTimeout: dialTimeout, ResponseHeaderTimeout: dialTimeout,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: dialTimeout, KeepAlive: -1}).DialContext(ctx, network, address)
			if tcp, ok := conn.(*net.TCPConn); ok {
				l.tcp.Store(tcp)
			}
			return conn, err
		},
	}
}

func (l *Link) deliver(m Message) {
	select {
	case l.messages <- m:
	case <-l.ctx.Done():
	}
}

// Send sends a frame, whose answer comes through Messages. A failure breaks the link.
func (l *Link) Send(f protocol.Frame) { l.send(f) }

// Next waits for a message, for as long as the link lasts.
func (l *Link) Next() (Message, error) {
	select {
	case m := <-l.Messages:
		return m, nil
	case <-l.Broken:
		return Message{}, l.Err()
	}
}

// Err says why the link is broken.
func (l *Link) Err() error { return context.Cause(l.ctx) }

// Close ends the link in good order.
func (l *Link) Close() {
	l.goodbye()
	l.cancel(net.ErrClosed)
	l.workers.Wait()
}

// Reset ends the link with a TCP reset.
func (l *Link) Reset() {
	if tcp := l.tcp.Load(); tcp != nil {
		_ = tcp.SetLinger(0) // fails only if the connection is gone already
		tcp.Close()
	}
	l.cancel(net.ErrClosed)
	l.workers.Wait()
}
