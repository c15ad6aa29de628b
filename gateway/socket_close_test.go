package gateway_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/gateway/gatewaytest"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func TestATextFrameThatIsNotUTF8ClosesTheSocketAndHasNoEffect(t *testing.T) {
	t.Parallel()
	server := serve(t, runtime.Config{}, gateway.Config{})
	for _, text := range []string{"\xff", "caf\xc3", "\xed\xa0\x80", "\xc0\xaf"} {
		socket := server.dial()
		socket.Send(`{"type":"prompt","sessionId":"a","text":"` + text + `"}`)
		_, err := socket.Receive()
		require.Equal(t, websocket.StatusInvalidFramePayloadData, websocket.CloseStatus(err), "%q", text)
	}

	socket := server.dial()
	require.NoError(t, socket.Write(t.Context(), websocket.MessageBinary, []byte("\xff")))
	require.Equal(t, "error bad_frame", summary(socket.Answer()))
	fragments, err := socket.Writer(t.Context(), websocket.MessageText)
	require.NoError(t, err)
	for _, part := range []string{`{"type":"prompt","sessionId":"a","text":"caf` + "\xc3", "\xa9" + `"}`} {
		_, err = io.WriteString(fragments, part)
		require.NoError(t, err)
	}
	require.NoError(t, fragments.Close())
	require.Zero(t, *socket.Answer().Seq, "a character may span fragments")
}

// lateWriter is a connection whose writes arrive at once, but return only once resume is closed.
type lateWriter struct {
	net.Conn
	resume chan struct{}
}

func (w lateWriter) Write(p []byte) (int, error) {
	defer func() { <-w.resume }()
	return w.Conn.Write(p)
}

func TestTheAnonymousSocketThatOpenedFirstMakesWayHoweverLateItsHandlerRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := servePipes(t, runtime.Config{}, gateway.Config{
			Limits: gateway.Limits{AnonymousSockets: 2},
			Auth:   func(context.Context, gateway.Credentials) (*gateway.Principal, error) { return nil, nil },
		})
		late := make(chan struct{})
		first := listener.dial(t, func(conn net.Conn) net.Conn { return lateWriter{conn, late} })
		second := listener.dial(t, nil)
		synctest.Wait()
		close(late)
		time.Sleep(gateway.DefaultLimits().AuthTimeout / 5)
		listener.dial(t, nil)
		require.EqualValues(t, -1, first.Closed())
		require.Equal(t, "pong", summary(second.Ask(pingFrame)))
	})
}

func TestACloseDuringALargeWriteLetsASlowReaderHaveTheWholeFrame(t *testing.T) {
	t.Parallel()
	server := serve(t, runtime.Config{Limits: protocol.Limits{PromptBytes: 2 << 20, FrameBytes: 4 << 10}}, gateway.Config{})
	// Escaped, the prompt is more than the kernel holds for a connection.
	session := rtest.Session{T: t, Runtime: server.rt, Key: keyOf("a")}
	session.Prompt("r1", "/stream 1 0 "+strings.Repeat("\x01", 1<<20))
	session.Until(rtest.Ended("r1"))

	// All are paused together, to spare the test's time. Each frame is masked with zeros.
	endings := map[websocket.StatusCode]string{
		websocket.StatusNormalClosure:           "\x88\x82\x00\x00\x00\x00\x03\xe8",
		websocket.StatusInvalidFramePayloadData: "\x81\x81\x00\x00\x00\x00\xff",
		websocket.StatusMessageTooBig:           "\x81\xfe\x20\x00\x00\x00\x00\x00" + strings.Repeat(" ", 0x2000),
	}
	var finish []func()
	for code, ending := range endings {
		var conn net.Conn
		transport := &http.Transport{DialContext: func(ctx context.Context, network, address string) (_ net.Conn, err error) {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
			return conn, err
		}}
		socket := gatewaytest.Dial(t, server.URL+"/ws", &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}})
		socket.Do(protocol.Frame{Type: protocol.Resume, SessionID: "a", After: new(int64(0))})
		_, large, err := socket.Reader(t.Context())
		require.NoError(t, err)
		_, err = io.WriteString(conn, ending)
		require.NoError(t, err)
		finish = append(finish, func() {
			size, err := io.Copy(io.Discard, large)
			require.NoError(t, err, code)
			require.Greater(t, size, int64(6<<20))
			require.Equal(t, code, socket.Closed())
		})
	}
	time.Sleep(7 * time.Second) // longer than the library waits for a close handshake
	for _, read := range finish {
		read()
	}
}
