package gateway_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func TestWhileTheStoreFailsEachFrameAndRouteSaysToTryAgainAndNoMore(t *testing.T) {
	t.Parallel()
	store := newStore(t, "a")
	server := serveStore(t, store)
	socket, fault := server.dial(), store.fail(errDown)
	frames := []protocol.Frame{resumeOf("a"), historyOf("a"), promptOf("a", "r2", "/stream 1 0"), {Type: protocol.Cancel, SessionID: "a", RunID: "r1"}}
	for _, frame := range frames {
		answer := socket.Ask(frame)
		require.Equal(t, "error unavailable a", summary(answer), frame.Type)
		require.NotContains(t, answer.Raw, "db.internal")
	}
	require.Empty(t, socket.Ask(pingFrame).Heads, "a frame that is refused attaches nothing")
	for _, route := range [][3]string{
		{"GET", "/api/sessions"}, {"GET", "/api/sessions/a"}, {"PATCH", "/api/sessions/a", `{"title":"x"}`}, {"DELETE", "/api/sessions/a"},
		{"GET", "/api/sessions/a/events"}, {"GET", "/api/sessions/a/history?before=9"}, {"POST", "/api/sessions/a/prompt", `{"text":"x"}`}, {"GET", "/readyz"},
	} {
		status, body := server.do(route[0], route[1], route[2])
		require.Equal(t, http.StatusServiceUnavailable, status, route)
		require.NotContains(t, body, "db.internal")
	}
	status, _ := server.do("GET", "/healthz", "")
	require.Equal(t, http.StatusOK, status)

	fault.mend()
	for _, frame := range frames {
		socket.Do(frame)
	}
	events := socket.Until(rtest.Ended("r2"))
	require.NoError(t, logcheck.Check(events))
	require.Len(t, rtest.All(events, protocol.MessageUser), 2, "nothing that was refused took effect")
}

func TestAReplayWhoseReadsFailGoesOnByItselfWithNoGap(t *testing.T) {
	t.Parallel()
	store := newStore(t, "a", "b")
	server := serveStore(t, store)
	socket, fault := server.dial(), store.fail(errDown, "a")
	socket.Do(resumeOf("a"))
	stream := server.stream("/api/sessions/a/events", "")
	for range 4 {
		<-fault.hit
	}
	socket.Do(resumeOf("b"))
	socket.Until(endOf("b", "r1"))

	fault.mend()
	log := bySession(socket.Until(endOf("a", "r1")))["a"]
	require.NoError(t, logcheck.Check(log))
	require.Equal(t, log, stream.Until(rtest.Ended("r1")))
	require.Empty(t, socket.Resets)
}

func TestADamagedLogEndsItsOwnReadersAndNoOthers(t *testing.T) {
	t.Parallel()
	store := newStore(t, "a", "b")
	server := serveStore(t, store)
	socket := server.dial()
	store.fail(fmt.Errorf("%w: a bad checksum", runtime.ErrDamaged), "a")
	socket.Do(resumeOf("a"))
	require.Equal(t, "error internal a", summary(socket.Answer()))
	socket.Do(resumeOf("b"))
	log := socket.Until(endOf("b", "r1"))
	require.Equal(t, map[string]int64{"b": log[len(log)-1].Seq}, socket.Ask(pingFrame).Heads)

	stream := server.stream("/api/sessions/a/events", "")
	last := nth(t, stream, 1)
	require.Equal(t, "session-error", last.Event)
	require.Contains(t, last.Data, protocol.Internal)
	_, open := stream.Next()
	require.False(t, open)
	status, _ := server.do("GET", "/api/sessions/a/history?before=9", "")
	require.Equal(t, http.StatusInternalServerError, status)
}

func TestAReplayIsTriedAgainThoughItsReaderWasStalledWhenTheReadFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t, "a")
		socket := servePipes(t, runtime.Config{Store: store}, gateway.Config{}).dial(t, nil)
		fault := store.fail(errDown, "a")
		socket.Send(resumeOf("a"))
		time.Sleep(time.Second) // the writer waits, since the ack is not read
		fault.mend()
		require.NoError(t, logcheck.Check(socket.Until(rtest.Ended("r1"))))
	})
}
