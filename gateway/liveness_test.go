package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/gateway/gatewaytest"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/stretchr/testify/require"
)

func (p pipes) request(t *testing.T, method, path string, body io.Reader) *http.Response {
	req, err := http.NewRequest(method, "http://localhost"+path, body)
	require.NoError(t, err)
	req.Header.Set("Authorization", "Bearer alice")
	res, err := p.client(nil).Do(req)
	require.NoError(t, err)
	return res
}

func (p pipes) stream(t *testing.T, path string) *gatewaytest.Stream {
	return gatewaytest.NewStream(t, p.request(t, http.MethodGet, path, nil)) //nolint:bodyclose // closed with the test
}

func TestASilentPeerIsDroppedAndAQuietOneIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := servePipes(t, runtime.Config{}, gateway.Config{Heartbeat: time.Second})
		silent, quiet, stream := server.dial(t, nil), server.dial(t, nil), server.stream(t, "/api/sessions/a/events")
		answered := make(chan error, 1)
		go func() {
			_, err := quiet.Receive() // answers pings meanwhile
			answered <- err
		}()
		stream.Next() // the ack
		for range 10 {
			beat, _ := stream.Next()
			require.Equal(t, "heartbeat", beat.Comment)
		}
		quiet.Send(pingFrame)
		require.NoError(t, <-answered)
		_, err := silent.Receive()
		require.ErrorIs(t, err, io.EOF)
	})
}

func TestWhatIsSlowButInTimeIsServedAndOutlastsTheTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout, late = 3 * time.Second, 2900 * time.Millisecond
		server := servePipes(t, runtime.Config{}, gateway.Config{
			Heartbeat: time.Hour, Limits: gateway.Limits{AuthTimeout: timeout, BodyTimeout: timeout},
			Auth: func(_ context.Context, c gateway.Credentials) (*gateway.Principal, error) {
				return map[string]*gateway.Principal{"alice": {Sub: "alice"}}[c.Token], nil
			},
		})
		socket, stream := server.dial(t, nil), server.stream(t, "/api/sessions/a/events")
		stream.Next() // the ack
		rest, out := io.Pipe()
		time.AfterFunc(late, func() {
			_, _ = io.WriteString(out, `"/stream 1 0"}`)
			_ = out.Close()
		})
		res := server.request(t, http.MethodPost, "/api/sessions/b/prompt", io.MultiReader(strings.NewReader(`{"text":`), rest))
		require.NoError(t, res.Body.Close())
		require.Equal(t, http.StatusAccepted, res.StatusCode)
		socket.Do(protocol.Frame{Type: protocol.Auth, Token: "alice"})

		time.Sleep(10 * time.Minute)
		socket.Do(promptOf("a", "r1", "/stream 1 0"))
		stream.Until(endOf("a", "r1"))
	})
}

func TestPingsAreAnsweredBehindAllThatAFullSocketSendsToASilentStore(t *testing.T) {
	limits := protocol.DefaultLimits()
	var full []protocol.Frame
	for i := range limits.SessionsPerSocket {
		full = append(full, resumeOf(fmt.Sprint(i)), protocol.Frame{Type: protocol.Cancel, SessionID: fmt.Sprint(i)})
	}
	large := []protocol.Frame{promptOf("a", "r1", "/stream 1 0 "+strings.Repeat("x", limits.PromptBytes-20))}
	for name, frames := range map[string][]protocol.Frame{"two frames for each session": full, "the largest prompt": large} {
		t.Run(name, func(t *testing.T) {
			store := newStore(t)
			socket, silence := serveStore(t, store).dial(), store.hang()
			for _, frame := range frames {
				socket.Send(frame)
			}
			require.Equal(t, "pong", summary(socket.Ask(pingFrame)))
			silence.mend()
			for range frames {
				require.Equal(t, "ack", socket.Answer().Type)
			}
		})
	}
}
