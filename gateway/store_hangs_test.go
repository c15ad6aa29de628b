package gateway_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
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
	for _, frame := range []protocol.Frame{windowOf("a"), historyOf("a"), promptOf("a", "r2", "/stream 1 0")} {
		socket.Send(frame)
	}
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
