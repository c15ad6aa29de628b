//go:build unix

package gateway_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

const handshake = "GET /ws HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
	"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"

// lateListener accepts a connection only once it has sent something.
type lateListener struct{ net.Listener }

func (l lateListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	raw, _ := conn.(*net.TCPConn).SyscallConn()
	return conn, raw.Read(func(fd uintptr) bool {
		_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
		return err == nil
	})
}

// front is an HTTP server that counts the connections it gets.
type front struct {
	address string
	got     atomic.Int32
}

func startFront(t *testing.T, gw *gateway.Gateway, wrap func(net.Listener) net.Listener) *front {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	f := &front{address: listener.Addr().String()}
	server := &http.Server{Handler: gw, ErrorLog: log.New(io.Discard, "", 0), ConnState: func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			f.got.Add(1)
		}
	}}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(wrap(lateListener{listener})) })
	t.Cleanup(func() {
		_ = server.Close()
		serving.Wait()
	})
	return f
}

func (f *front) send(t *testing.T, request string) net.Conn {
	conn, err := net.Dial("tcp", f.address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, request)
	require.NoError(t, err)
	return conn
}

type outcome struct {
	status int
	header http.Header
	body   string
}

// outcomeOf reads an answer, and of a socket all up to a pong or a close frame. Status 0 is no answer.
func outcomeOf(t *testing.T, conn net.Conn) outcome {
	in := bufio.NewReader(conn)
	res, err := http.ReadResponse(in, nil)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return outcome{}
	}
	require.NoError(t, err)
	defer res.Body.Close()
	res.Header.Del("Date")
	res.Header.Del("Connection")
	body, err := io.ReadAll(res.Body)
	require.NoError(t, err)
	for res.StatusCode == http.StatusSwitchingProtocols && !strings.HasSuffix(string(body), `"heads":{}}`) && !strings.HasSuffix(string(body), "}\x88") {
		b, err := in.ReadByte()
		require.NoError(t, err)
		body = append(body, b)
	}
	return outcome{res.StatusCode, res.Header, string(body)}
}

// ping is a client's frame, masked with zeros.
const ping = "\x81\x8f\x00\x00\x00\x00" + `{"type":"ping"}`

func TestTheListenerAnswersAsTheServerDoes(t *testing.T) {
	rt := runtimetest.Start(t, runtime.Config{Agent: demo.Agent{}})
	open, err := gateway.New(gateway.Config{Runtime: rt, AllowOrigins: []string{"https://app.example.com"}})
	require.NoError(t, err)
	t.Cleanup(open.Close)
	guarded, err := gateway.New(gateway.Config{Runtime: rt, Auth: func(_ context.Context, c gateway.Credentials) (*gateway.Principal, error) {
		if c.Token == "bug" {
			panic("in the application's login")
		} else if cookie, err := c.Request.Cookie("login"); err == nil {
			return &gateway.Principal{Sub: cookie.Value}, nil
		}
		return nil, errors.New("log in first")
	}})
	require.NoError(t, err)
	t.Cleanup(guarded.Close)

	with := func(header string) string { return handshake + header + "\r\n\r\n" }
	replaced := func(old, text string) string { return strings.Replace(handshake, old, text, 1) + "\r\n" }
	for name, c := range map[string]struct {
		gw      *gateway.Gateway
		request string
		status  int
		taken   bool
	}{
		"a frame right behind it": {open, handshake + "\r\n" + ping, 101, true},
		"a query":                 {open, replaced("/ws", "/ws?v=1") + ping, 101, true},
		"an allowed origin":       {open, with("Origin: https://app.example.com") + ping, 101, true},
		"another subprotocol":     {open, with("Sec-WebSocket-Protocol: chat\x88"), 101, true},
		"another origin":          {open, with("Origin: https://example.org"), 403, true},
		"a proxy":                 {open, with("X-Forwarded-For: 192.0.2.1"), 403, true},
		"a foreign host":          {open, replaced("localhost", "example.org"), 403, true},
		"an old version":          {open, replaced("13", "8"), 400, true},
		"a login":                 {guarded, with("Cookie: login=alice") + ping, 101, true},
		"no login":                {guarded, handshake + "\r\n", 401, true},
		"a login that panics":     {guarded, with("Authorization: Bearer bug"), 0, true},
		"large cookies":           {guarded, with("Cookie: login=alice; a="+strings.Repeat("a", 5000)) + ping, 101, false},
		"no upgrade":              {open, replaced("Upgrade: websocket\r\n", ""), 426, false},
		"another path":            {open, replaced("/ws", "/ws/"), 404, false},
		"an escaped path":         {open, replaced("/ws", "/ws%2f"), 404, false},
		"HTTP/1.0":                {open, replaced("1.1", "1.0"), 426, false},
		"no host":                 {open, replaced("Host: localhost\r\n", ""), 400, false},
		"a bad host":              {open, replaced("localhost", "local host"), 400, false},
		"two hosts":               {open, with("Host: localhost"), 400, false},
		"a space in a name":       {open, with("Origin : https://example.org"), 400, false},
		"a control character":     {open, with("Origin: \x01"), 400, false},
		"a body":                  {open, with("Content-Length: 1\r\nOrigin: null") + "x", 403, false},
	} {
		t.Run(name, func(t *testing.T) {
			plain, wrapped := startFront(t, c.gw, func(l net.Listener) net.Listener { return l }), startFront(t, c.gw, c.gw.Listener)
			want := outcomeOf(t, plain.send(t, c.request))
			require.Equal(t, c.status, want.status)
			require.Equal(t, want, outcomeOf(t, wrapped.send(t, c.request)))
			require.Equal(t, c.taken, wrapped.got.Load() == 0)
		})
	}
}

func TestTheListenerWaitsForNoClientAndNoLogin(t *testing.T) {
	release := make(chan struct{})
	gw, err := gateway.New(gateway.Config{
		Runtime: runtimetest.Start(t, runtime.Config{Agent: demo.Agent{}}),
		Limits:  gateway.Limits{SocketsPerUser: 1000},
		Auth: func(_ context.Context, c gateway.Credentials) (*gateway.Principal, error) {
			if c.Token == "slow" {
				<-release
			}
			return &gateway.Principal{Sub: "alice"}, nil
		},
	})
	require.NoError(t, err)
	t.Cleanup(gw.Close)
	f := startFront(t, gw, gw.Listener)
	unfinished := f.send(t, handshake)
	var slow []net.Conn
	for range 200 {
		slow = append(slow, f.send(t, handshake+"Authorization: Bearer slow\r\n\r\n"+ping))
	}
	require.Equal(t, 101, outcomeOf(t, f.send(t, handshake+"\r\n"+ping)).status)

	close(release)
	_, err = io.WriteString(unfinished, "\r\n"+ping)
	require.NoError(t, err)
	for _, conn := range append(slow, unfinished) {
		require.Equal(t, 101, outcomeOf(t, conn).status)
	}
	require.EqualValues(t, 1, f.got.Load())
}

func TestALoginThatHangsIsEndedByItsTimeoutAndNotByAShutdown(t *testing.T) {
	asked, ended := make(chan struct{}), make(chan error, 1)
	gw, err := gateway.New(gateway.Config{
		Runtime: runtimetest.Start(t, runtime.Config{Agent: demo.Agent{}}),
		Limits:  gateway.Limits{AuthTimeout: 200 * time.Millisecond},
		Auth: func(ctx context.Context, _ gateway.Credentials) (*gateway.Principal, error) {
			close(asked)
			<-ctx.Done()
			ended <- ctx.Err()
			return nil, ctx.Err()
		},
	})
	require.NoError(t, err)
	conn := startFront(t, gw, gw.Listener).send(t, handshake+"\r\n")
	<-asked
	gw.Close()
	require.ErrorIs(t, <-ended, context.DeadlineExceeded)
	require.Equal(t, http.StatusUnauthorized, outcomeOf(t, conn).status)
}
