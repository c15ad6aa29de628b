package gateway_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/gateway/gatewaytest"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

// run has the session a answer one prompt, and gives its whole log. What is logged next has a later time.
func (s *server) run(runID string) []protocol.Event {
	session := rtest.Session{T: s.t, Runtime: s.rt, Key: keyOf("a")}
	session.Prompt(runID, "/stream 1 0")
	events := session.Until(rtest.Ended(runID))
	time.Sleep(time.Until(time.UnixMilli(events[len(events)-1].Time + 1)))
	return events
}

func (s *server) delete(sessionID string) {
	status, _ := s.do(http.MethodDelete, "/api/sessions/"+sessionID, "")
	require.Equal(s.t, http.StatusNoContent, status)
}

// nth reads a stream up to its nth message after the ack.
func nth(t *testing.T, stream *gatewaytest.Stream, n int) (m gatewaytest.Message) {
	for range n + 1 {
		var ok bool
		m, ok = stream.Next()
		require.True(t, ok)
	}
	return m
}

func TestAnEventSourceThatWasAwayWhileItsSessionWasRefilledGetsAReset(t *testing.T) {
	t.Parallel()
	const path = "/api/sessions/a/events"
	server := serve(t, runtime.Config{}, gateway.Config{})
	server.run("r1")
	first := server.run("r2")
	afterEvent, afterReset := nth(t, server.stream(path, ""), 3), nth(t, server.stream(path+"?window=1", ""), 1)
	require.Equal(t, "reset", afterReset.Event)
	for id, next := range map[string]int{afterEvent.ID: 3, afterReset.ID: len(first) / 2} {
		require.Equal(t, first[next:], server.stream(path+"?window=1", id).Until(rtest.Ended("r2")), "the same log goes on from %s", id)
	}

	server.delete("a")
	server.run("r3")
	second := server.run("r4")
	for _, id := range []string{afterEvent.ID, afterReset.ID} {
		stream := server.stream(path, id)
		reset := nth(t, stream, 1)
		require.Equal(t, "reset", reset.Event, id)
		require.Contains(t, reset.Data, protocol.ResetDiverged)
		require.Equal(t, second, stream.Until(rtest.Ended("r4")))
		require.Equal(t, second, server.stream(path, reset.ID).Until(rtest.Ended("r4")))
	}
}

func TestALastEventIDIsASeqWithOrWithoutATime(t *testing.T) {
	t.Parallel()
	server := serve(t, runtime.Config{}, gateway.Config{})
	log := server.run("r1")
	for _, id := range []string{"2", fmt.Sprint("2:", log[2].Time)} {
		require.Equal(t, log[3:], server.stream("/api/sessions/a/events?after=0&afterTime=1", id).Until(rtest.Ended("r1")))
	}
	for _, id := range []string{"x", ":", ":5", "2:", "2:x", "2:3:4", "2:-1", "null"} {
		res := server.request(http.MethodGet, "/api/sessions/a/events", "", http.Header{"Last-Event-Id": {id}})
		require.NoError(t, res.Body.Close())
		require.Equal(t, http.StatusBadRequest, res.StatusCode, id)
	}
}
