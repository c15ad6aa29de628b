package gateway_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/gateway/gatewaytest"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

// With serveOneReadAtATime, any hold of a user's keeps their next read waiting. A request with no token is alice's.
func serveOneReadAtATime(t *testing.T) *server {
	return serve(t, runtime.Config{MaxMemoryPerUser: 1}, gateway.Config{Auth: func(_ context.Context, c gateway.Credentials) (*gateway.Principal, error) {
		if c.Token == "" {
			c.Token = "alice"
		}
		return &gateway.Principal{Sub: c.Token, Space: "local"}, nil
	}})
}

func (s *server) hasRoom(user string, wait time.Duration) bool {
	ctx, cancel := context.WithTimeout(s.t.Context(), wait)
	defer cancel()
	hold, err := s.rt.Reserve(ctx, user)
	hold.Release()
	return err == nil
}

func TestWhatAReaderLeavesUnreadCountsAgainstItsUserUntilItIsGone(t *testing.T) {
	t.Parallel()
	page := protocol.Frame{Type: protocol.History, SessionID: "a", Before: new(int64(2))}
	overSocket := func(frames ...protocol.Frame) func(*server) func() error {
		return func(s *server) func() error {
			socket := s.dial()
			for _, frame := range frames {
				socket.Send(frame)
			}
			return socket.CloseNow
		}
	}
	overHTTP := func(path string) func(*server) func() error {
		return func(s *server) func() error {
			conn, err := net.Dial("tcp", s.Listener.Addr().String())
			require.NoError(s.t, err)
			fmt.Fprintf(conn, "GET /api/sessions/a/%s HTTP/1.1\r\nHost: localhost\r\n\r\n", path)
			return conn.Close
		}
	}
	for name, stall := range map[string]func(*server) (hangUp func() error){
		"pages": overSocket(page, page, page), "a replay": overSocket(resumeOf("a")),
		"a page over HTTP": overHTTP("history?before=2"), "SSE": overHTTP("events"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serveOneReadAtATime(t)
			// As event 1, this is more than a connection's buffers take.
			rtest.Session{T: t, Runtime: s.rt, Key: keyOf("a")}.Prompt("r1", "/stream 1 0 "+strings.Repeat("\x01", 1<<20-12))
			hangUp := stall(s)
			defer func() { _ = hangUp() }()
			require.Eventually(t, func() bool { return !s.hasRoom("alice", time.Second) }, patience, 10*time.Millisecond)
			res := s.request(http.MethodGet, "/api/sessions/a/history?before=1", "", http.Header{"Authorization": {"Bearer bob"}})
			res.Body.Close()
			require.Equal(t, http.StatusOK, res.StatusCode)
			require.NoError(t, hangUp())
			require.True(t, s.hasRoom("alice", patience))
		})
	}
}

func TestWithNoRoomReadsAreRefusedLargeEventsWaitAndSmallOnesFlow(t *testing.T) {
	t.Parallel()
	s := serveOneReadAtATime(t)
	socket := s.dial()
	socket.Do(resumeOf("b"))
	stream := s.stream("/api/sessions/c/events", "")
	hold, err := s.rt.Reserve(t.Context(), "alice")
	require.NoError(t, err)

	large := "/stream 1 0 " + strings.Repeat("x", 100<<10)
	socket.Do(promptOf("b", "large", large))
	rtest.Session{T: t, Runtime: s.rt, Key: keyOf("c")}.Prompt("large", large)
	socket.Do(promptOf("d", "small", "/stream 3 0"))
	socket.Until(endOf("d", "small"))
	refused := []*gatewaytest.Socket{s.dial(), s.dial()}
	refused[0].Send(historyOf("a"))
	refused[1].Send(resumeOf("a"))
	status, _ := s.do(http.MethodGet, "/api/sessions", "")
	require.Equal(t, http.StatusTooManyRequests, status)
	for _, other := range refused {
		require.Equal(t, "error rate_limited a", summary(other.Answer()))
	}
	require.EqualValues(t, 0, socket.Ask(pingFrame).Heads["b"])

	hold.Release()
	socket.Until(endOf("b", "large"))
	stream.Until(rtest.Ended("large"))
	require.True(t, s.hasRoom("alice", patience))
}
