//go:build unix

package gateway_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway/gatewaytest"
	"github.com/holdfast-gateway/holdfast/protocol"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

func TestWhenTheStoreGoesBackEachKindOfReaderIsResetAndGetsTheLogThatRemains(t *testing.T) {
	t.Parallel()
	const path = "/api/sessions/a/events"
	instance := func(url string) *server {
		store, err := postgres.Open(t.Context(), url, postgres.Options{})
		require.NoError(t, err)
		t.Cleanup(func() { _ = store.Close() })
		return serveStore(t, store)
	}
	pair := pgtest.NewTemplate(t).Pair(t, false)
	link := pgtest.NewLink(t, pair.Primary.URL())
	server := instance(link.URL)
	server.run("r1")
	pair.CatchUp(t)
	pair.Replication.Cut()
	lost := server.run("lost")
	last := lost[len(lost)-1]
	socket, stream := server.dial(), server.stream(path, "")
	socket.Do(resumeOf("a"))
	require.Equal(t, socket.Until(rtest.Ended("lost")), stream.Until(rtest.Ended("lost")))

	// The instance reaches the new primary only once another has made the log longer than it was.
	pair.FailOver(t)
	other := instance(pair.Standby.URL())
	other.run("r2")
	want := other.run("r3")
	link.Redirect(t, pair.Standby)
	requireSocketReset := func(socket *gatewaytest.Socket) {
		require.Equal(t, protocol.ResetDiverged, socket.Next().Reason)
		socket.Events = nil
		require.Equal(t, want, socket.Until(rtest.Ended("r3")))
	}
	requireStreamReset := func(stream *gatewaytest.Stream) {
		var m gatewaytest.Message
		for m.Event == "" || m.Event == "ack" {
			m = nth(t, stream, 0)
		}
		require.Contains(t, m.Data, protocol.ResetDiverged)
		require.Equal(t, want, stream.Until(rtest.Ended("r3")))
	}
	requireSocketReset(socket)
	requireStreamReset(stream)

	// Connections to the old primary each fail once, as they are found closed.
	require.Eventually(t, func() bool {
		status, body := server.do("GET", "/api/sessions/a/history?before=1000", "")
		var page protocol.Answer
		require.NoError(t, json.Unmarshal([]byte(body), &page))
		if status == http.StatusOK {
			require.Equal(t, want, gatewaytest.Decode(t, page.Events))
		}
		return status == http.StatusOK
	}, patience, 10*time.Millisecond)

	// Those who were away come back to an instance that never saw the lost events.
	socket = other.dial()
	socket.Do(protocol.Frame{Type: protocol.Resume, SessionID: "a", After: &last.Seq, AfterTime: &last.Time})
	requireSocketReset(socket)
	requireStreamReset(other.stream(path, fmt.Sprintf("%d:%d", last.Seq, last.Time)))
}
