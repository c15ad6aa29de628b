package coalesce

import (
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// Pause may wait, and reports whether it did. It can be called from any goroutine.
type Pause func() bool

// Response is the reply to one request.
type Response struct {
	pause Pause
	conn  atomic.Pointer[conn]
}

// Watch gives the context for a request, whose body is to call pause whenever it has caught up.
func Watch(ctx context.Context, pause Pause) (context.Context, *Response) {
	r := &Response{pause: pause}
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		if secure, ok := got.Conn.(*tls.Conn); ok {
			got.Conn = secure.NetConn()
		}
		c, _ := got.Conn.(*conn)
		r.conn.Store(c)
	}, PutIdleConn: func(error) { r.disown() }}), r
}

// disown ends the response's hold on its connection, which may carry another before this one's reader is done.
func (r *Response) disown() {
	if c := r.conn.Load(); c != nil {
		c.owner.CompareAndSwap(&r.pause, nil)
	}
}

// Body gives the reader of res, and the function to call once it is no longer read.
// It never pauses if the connection is not one of a [Dialer].
//
// TLS and gzip hand over one piece at a time, so a short read proves only below them that
// nothing more has come: at the socket, or at the buffer into which HTTP/2 sorts a response.
func (r *Response) Body(res *http.Response) (_ io.Reader, done func()) {
	c := r.conn.Load()
	switch {
	case c != nil && res.ProtoMajor == 1:
		c.owner.Store(&r.pause)
		return res.Body, r.disown
	case c != nil && !res.Uncompressed:
		return &pausing{r: res.Body, pause: func() {
			if r.pause() {
				c.sharedUntil.Store(new(time.Now().Add(sharedFor)))
			}
		}}, func() {}
	}
	return res.Body, func() {}
}

// pausing pauses before each read that follows a short one.
type pausing struct {
	r        io.Reader
	pause    func()
	caughtUp bool
}

func (r *pausing) Read(p []byte) (int, error) {
	if r.caughtUp {
		r.pause()
	}
	n, err := r.r.Read(p)
	r.caughtUp = n < len(p)
	return n, err
}
