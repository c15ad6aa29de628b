package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func TestWhileTheStoreIsSilentPingsAreAnsweredAndTheRestFollowsLater(t *testing.T) {
	t.Parallel()
	store := newStore(t, "a", "b")
	socket := serveStore(t, store).dial()
	silence := store.hang()
	socket.Send(resumeOf("a"))
	socket.Send(resumeOf("b"))
	socket.Send(promptOf("c", "r1", "/stream 3 0"))
	for range 3 {
		require.Equal(t, "pong", summary(socket.Ask(pingFrame)))
	}

	silence.mend()
	answers := []string{summary(socket.Answer()), summary(socket.Answer()), summary(socket.Answer())}
	require.ElementsMatch(t, []string{"ack a", "ack b", "ack c"}, answers)
	for _, id := range []string{"a", "b", "c"} {
		socket.Until(endOf(id, "r1"))
	}
}

func TestAReadThatHangsHoldsUpOnlyItsOwnSessionWhoseOrderStays(t *testing.T) {
	t.Parallel()
	for name, read := range map[string]protocol.Frame{"resume": windowOf("stuck"), "history": historyOf("stuck")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := newStore(t, "stuck", "cold")
			socket := serveStore(t, store).dial()
			fault := store.hang("stuck")
			behind := []protocol.Frame{read, promptOf("stuck", "r2", "/stream 1 0"), promptOf("stuck", "r3", "/stream 1 0")}
			for range 6 {
				behind = append(behind, historyOf("stuck"))
			}
			for i, frame := range behind {
				frame.ID = fmt.Sprint(i)
				socket.Send(frame)
			}
			require.Equal(t, "ack cold", summary(socket.Ask(windowOf("cold"))))
			require.NotEmpty(t, socket.Do(historyOf("cold")).Events)
			require.Equal(t, "ack cold", summary(socket.Ask(promptOf("cold", "r2", "/stream 3 0"))))
			events := socket.Until(endOf("cold", "r2"))
			require.Equal(t, map[string]int64{"cold": events[len(events)-1].Seq}, socket.Ask(pingFrame).Heads)

			fault.mend()
			var seqs []int64
			for i := range behind {
				answer := socket.Answer()
				require.Equal(t, fmt.Sprint("ack stuck ", i), summary(answer)+" "+answer.ID)
				if answer.Seq != nil {
					seqs = append(seqs, *answer.Seq)
				}
				require.Equal(t, i > 2, strings.Contains(answer.Raw, `"runId":"r3"`) && answer.Events != nil, "a read sees the commands before it, and no others")
			}
			require.IsIncreasing(t, seqs)
		})
	}
}

func TestAPromptThatWaitsBehindAReadIsNotLostWithItsSocket(t *testing.T) {
	t.Parallel()
	store := newStore(t, "a")
	closed := make(chan struct{})
	server := serve(t, runtime.Config{Store: store}, gateway.Config{Observer: gateway.Observer{Connected: func(_ string, change int) {
		if change < 0 {
			close(closed)
		}
	}}})
	socket, fault := server.dial(), store.hang("a")
	socket.Send(windowOf("a"))
	for range 300 { // more than may start at once
		socket.Send(historyOf("a"))
	}
	socket.Send(promptOf("a", "r2", "/stream 1 0"))
	require.NoError(t, socket.Close(websocket.StatusNormalClosure, ""))
	fault.mend()
	rtest.Session{T: t, Runtime: server.rt, Key: keyOf("a")}.Until(rtest.Ended("r2"))
	<-closed
}

func TestANarrowerTokenAlsoEndsAResumeThatItPassed(t *testing.T) {
	t.Parallel()
	store := newStore(t, "a", "b")
	server := serve(t, runtime.Config{Store: store}, gateway.Config{Auth: func(_ context.Context, c gateway.Credentials) (*gateway.Principal, error) {
		return &gateway.Principal{Sub: "alice", Space: "local", Sessions: map[string][]string{"only-b": {"b"}}[c.Token]}, nil
	}})
	socket, fault := server.dial(), store.hang("a")
	socket.Send(windowOf("a"))
	<-fault.hit
	require.Equal(t, "ack", summary(socket.Ask(protocol.Frame{Type: protocol.Auth, Token: "only-b"})))
	fault.mend()
	require.Equal(t, "ack a", summary(socket.Answer()))
	require.Equal(t, "error forbidden a", summary(socket.Answer()))
	require.Empty(t, socket.Ask(pingFrame).Heads)
	require.Empty(t, socket.Events)
}

func TestASocketAtItsLimitOfSessionsGoesOnBesideAReadThatHangs(t *testing.T) {
	t.Parallel()
	store := newStore(t, "a", "b")
	socket := serve(t, runtime.Config{Store: store, Limits: protocol.Limits{SessionsPerSocket: 2}}, gateway.Config{}).dial()
	leave := protocol.Frame{Type: protocol.Leave, SessionID: "x"}
	for _, frame := range []protocol.Frame{resumeOf("x"), resumeOf("a"), promptOf("y", "r1", "hi"), resumeOf("a"), leave, resumeOf("b"), resumeOf("x")} {
		socket.Send(frame)
	}
	var answers []string
	for range 7 {
		answers = append(answers, summary(socket.Answer()))
	}
	require.ElementsMatch(t, []string{"ack x", "ack a", "error too_large y", "ack a", "ack x", "ack b", "error too_large x"}, answers)

	store.hang("a")
	socket.Send(historyOf("a"))
	require.Equal(t, "ack b", summary(socket.Ask(promptOf("b", "r2", "/stream 1 0"))))
	require.Equal(t, "pong", summary(socket.Ask(pingFrame)))
}

func TestAReplayThatHangsHoldsUpNoOtherSessionOfItsSocket(t *testing.T) {
	t.Parallel()
	stuck := []string{"stuck1", "stuck2", "stuck3"}
	store := newStore(t, append(stuck, "cold")...)
	socket := serveStore(t, store).dial()
	fault := store.hang(stuck...)
	for _, id := range stuck {
		socket.Do(resumeOf(id))
		<-fault.hit
	}
	socket.Do(resumeOf("cold"))
	socket.Do(promptOf("cold", "r2", "/stream 3 0"))
	events := socket.Until(endOf("cold", "r2"))
	require.NoError(t, logcheck.Check(events))
	socket.Do(protocol.Frame{Type: protocol.Leave, SessionID: "stuck2"})
	socket.Do(protocol.Frame{Type: protocol.Resume, SessionID: "stuck3", After: new(int64(2))})
	require.Equal(t, map[string]int64{"cold": events[len(events)-1].Seq, "stuck1": -1, "stuck3": 2}, socket.Ask(pingFrame).Heads)

	socket.Events = nil
	fault.mend()
	socket.Until(endOf("stuck1", "r1"))
	socket.Until(endOf("stuck3", "r1"))
	logs := bySession(socket.Events)
	require.NoError(t, logcheck.Check(logs["stuck1"]))
	require.Empty(t, logs["stuck2"], "what was being read for a session that has been left is not sent")
	require.Len(t, logs["stuck3"], len(logs["stuck1"])-3, "nor what was being read from an earlier position")
}

func TestManyColdSessionsReplayWholeAndAPongNamesOnlyWhatWasSent(t *testing.T) {
	t.Parallel()
	var ids []string
	for i := range 3 * 16 {
		ids = append(ids, fmt.Sprint("s", i))
	}
	socket := serveStore(t, newStore(t, ids...)).dial()
	for _, id := range ids {
		socket.Send(resumeOf(id))
		socket.Send(pingFrame)
	}
	for len(rtest.All(socket.Events, protocol.RunCompleted)) < len(ids) {
		heads := socket.Next().Heads
		logs := bySession(socket.Events)
		for id, head := range heads {
			require.EqualValues(t, len(logs[id])-1, head)
		}
	}
	for _, log := range bySession(socket.Events) {
		require.NoError(t, logcheck.Check(log))
	}
}

func bySession(events []protocol.Event) map[string][]protocol.Event {
	logs := map[string][]protocol.Event{}
	for _, e := range events {
		logs[e.SessionID] = append(logs[e.SessionID], e)
	}
	return logs
}

func TestRequestsThatHangHoldUpNoOthers(t *testing.T) {
	t.Parallel()
	store := newStore(t, "stuck", "cold")
	server := serveStore(t, store)
	fault := store.hang("stuck")
	stream := server.stream("/api/sessions/stuck/events", "")
	<-fault.hit
	paged := make(chan int, 1)
	go func() {
		status, _ := server.do("GET", "/api/sessions/stuck/history?before=1000", "")
		paged <- status
	}()
	<-fault.hit

	for _, path := range []string{"/api/sessions/cold/history?before=1000", "/api/sessions", "/api/sessions/cold", "/readyz"} {
		status, _ := server.do("GET", path, "")
		require.Equal(t, http.StatusOK, status, path)
	}
	status, _ := server.do("POST", "/api/sessions/cold/prompt", `{"runId":"r2","text":"/stream 3 0"}`)
	require.Equal(t, http.StatusAccepted, status)
	require.NoError(t, logcheck.Check(server.stream("/api/sessions/cold/events", "").Until(rtest.Ended("r2"))))

	fault.mend()
	require.Equal(t, http.StatusOK, <-paged)
	require.NoError(t, logcheck.Check(stream.Until(rtest.Ended("r1"))))
}
