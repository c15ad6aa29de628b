package coalesce

import (
	"context"
	"net"
	"sync/atomic"
	"time"
)

const (
	// sharedPause is that of a connection which carries many responses. All of them are that much later.
	sharedPause = 3 * time.Millisecond
	// sharedFor is how long it goes on pausing after one of their readers did. That is longer than a reader pauses.
	sharedFor = 250 * time.Millisecond
)

// Dialer gives a function for [net/http.Transport.DialContext], whose connections [Watch] can make pause.
func Dialer(d *net.Dialer) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		dialled, err := d.DialContext(ctx, network, address)
		if tcp, ok := dialled.(*net.TCPConn); ok {
			c := &conn{Conn: tcp, socket: socket{tcp: tcp}}
			c.reader = pausing{r: &c.socket, pause: c.pause}
			return c, nil
		}
		return dialled, err
	}
}

// conn is read by one goroutine at a time, as net/http does.
type conn struct {
	net.Conn
	socket socket
	reader pausing
	// owner is the pause of the response that has the connection to itself.
	owner atomic.Pointer[Pause]
	// sharedUntil is the time up to which a connection with no owner pauses.
	sharedUntil atomic.Pointer[time.Time]
}

func (c *conn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *conn) pause() {
	if pause := c.owner.Load(); pause != nil {
		if (*pause)() {
			c.socket.mute()
		}
	} else if until := c.sharedUntil.Load(); until != nil && time.Until(*until) > 0 {
		c.socket.mute()
		time.Sleep(sharedPause)
	}
}
