// Package e2e tests the built binary, as its users reach it.
package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func promptOf(sessionID, runID, text string) protocol.Frame {
	return protocol.Frame{Type: protocol.Prompt, SessionID: sessionID, RunID: runID, Text: text}
}

func resumeOf(sessionID string, after int64) protocol.Frame {
	return protocol.Frame{Type: protocol.Resume, SessionID: sessionID, After: &after}
}

func atSeq(seq int64) func(protocol.Event) bool {
	return func(e protocol.Event) bool { return e.Seq == seq }
}

func seqsOf(events []protocol.Event) (seqs []int64) {
	for _, e := range events {
		seqs = append(seqs, e.Seq)
	}
	return seqs
}

// awaitIdle waits for a session's runs to end, without attaching to it.
func awaitIdle(t *testing.T, server *testkit.Server, sessionID string) {
	t.Helper()
	require.Eventually(t, func() bool {
		_, row := server.Do("GET", "/api/sessions/"+sessionID, "")
		return strings.Contains(row, `"status":"idle"`)
	}, testkit.Patience, 20*time.Millisecond)
}

func TestARunEndsWithNobodyAttachedAndAResumeGivesExactlyTheTail(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	socket := server.Dial()
	socket.Do(promptOf("ws", "r1", "hello"))
	start := socket.Until(atSeq(3))
	require.NoError(t, socket.CloseNow())
	status, _ := server.Do("POST", "/api/sessions/sse/prompt", `{"text":"hello","runId":"r1"}`)
	require.Equal(t, http.StatusAccepted, status)
	stream := server.Stream("/api/sessions/sse/events")
	require.Equal(t, []int64{0, 1, 2, 3}, seqsOf(stream.Until(atSeq(3))))
	require.NoError(t, stream.Close())
	awaitIdle(t, server, "ws")
	awaitIdle(t, server, "sse")

	socket = server.Dial()
	require.EqualValues(t, 8, *socket.Do(resumeOf("ws", 3)).Head)
	tail := socket.Until(rtest.Ended("r1"))
	require.Equal(t, []int64{4, 5, 6, 7, 8}, seqsOf(tail))
	require.Equal(t, []string{
		"run.started", "message.user", "message.assistant.started", "message.assistant.delta", "tool.call",
		"tool.result", "message.assistant.delta", "message.assistant.completed", "run.completed",
	}, append(rtest.Types(start), rtest.Types(tail)...))
	require.Equal(t, map[string]int64{"ws": 8}, socket.Ask(`{"type":"ping"}`).Heads)
	require.Len(t, socket.Events, 5)

	require.Equal(t, []int64{4, 5, 6, 7, 8}, seqsOf(server.Stream("/api/sessions/sse/events?after=3").Until(atSeq(8))))
	require.Equal(t, []int64{7, 8}, seqsOf(server.Stream("/api/sessions/sse/events?after=0&afterTime=1", "Last-Event-ID", "6").Until(atSeq(8))))

	for frame, first := range map[string]int64{`,"after":0`: 1, ``: 0, `,"after":null`: 0, `,"after":-1`: 0} {
		socket := server.Dial()
		socket.Do(`{"type":"resume","sessionId":"ws"` + frame + `}`)
		require.Equal(t, first, socket.Until(atSeq(8))[0].Seq, frame)
	}
}

func TestReadersThatJoinAFastStreamAtRandomMomentsGetTheSameLog(t *testing.T) {
	t.Parallel()
	const seed, tokens = 7, 30_000
	rng := rand.New(rand.NewPCG(seed, 0))
	server := testkit.Serve(t, nil)
	server.Dial().Do(promptOf("a", "r1", fmt.Sprintf("/stream %d 20000", tokens)))
	logs := make([][]protocol.Event, 12)
	var readers sync.WaitGroup
	for i := range logs {
		wait := time.Duration(rng.IntN(1600)) * time.Millisecond
		readers.Go(func() {
			time.Sleep(wait)
			if i%3 == 0 {
				logs[i] = server.Stream("/api/sessions/a/events").Until(rtest.Ended("r1"))
				return
			}
			socket := server.Dial()
			socket.Do(resumeOf("a", -1))
			logs[i] = socket.Until(rtest.Ended("r1"))
		})
	}
	readers.Wait()
	require.NoError(t, logcheck.Check(logs[0]))
	words := strings.Fields(rtest.Text(logs[0]))
	require.Len(t, words, tokens)
	for i, word := range words {
		require.True(t, strings.HasPrefix(word, fmt.Sprint(i, "@")), "token %d is %s", i, word)
	}
	for i, log := range logs {
		require.True(t, assert.ObjectsAreEqual(logs[0], log), "reader %d of seed %d got another log", i, seed)
	}
}

func TestASecondResumeMovesTheOneCursorEvenDuringAReplay(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	server.Dial().Do(promptOf("a", "r1", "/stream 200000 0"))
	awaitIdle(t, server, "a")
	socket := server.Dial()
	socket.Send(resumeOf("a", -1))
	socket.Send(resumeOf("a", 2))
	socket.Answer()
	head := *socket.Answer().Head
	for socket.Events = nil; len(socket.Events) == 0 || socket.Events[len(socket.Events)-1].Seq < head; {
		require.LessOrEqual(t, len(socket.Next().Raw), protocol.EventsFrameBytes)
	}
	socket.Ask(`{"type":"ping"}`)
	require.Len(t, socket.Events, int(head-2))
	for i, e := range socket.Events {
		require.EqualValues(t, i+3, e.Seq)
	}
}

func TestACursorFromAnotherStoreGetsAReset(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil, "--store", "memory")
	socket := server.Dial()
	require.EqualValues(t, -1, *socket.Do(resumeOf("a", 8)).Head)
	require.JSONEq(t, `{"type":"reset","sessionId":"a","after":-1,"hasMore":false,"reason":"diverged"}`, socket.Next().Raw)
	stream := server.Stream("/api/sessions/a/events?after=8")
	stream.Next()
	reset, _ := stream.Next()
	require.Equal(t, []string{"reset", "-1"}, []string{reset.Event, reset.ID})
	_, list := server.Do("GET", "/api/sessions", "")
	require.JSONEq(t, `{"sessions":[]}`, list, "asking stored something")
}

func TestOneSocketCarriesManySessionsAndAnswersEachFrame(t *testing.T) {
	t.Parallel()
	const sessions = 400
	server := testkit.Serve(t, nil)
	socket := server.Dial()
	go func() {
		for i := range sessions {
			frame := promptOf(fmt.Sprint("s", i), "r1", "/stream 3 0")
			frame.ID = fmt.Sprint(i)
			socket.Send(frame)
		}
	}()
	// On a slow machine answers may pass each other. The gateway's own tests check their order, in fake time.
	answered := map[string]bool{}
	for range sessions {
		answer := socket.Answer()
		require.Equal(t, []string{"ack", "s" + answer.ID}, []string{answer.Type, answer.SessionID})
		answered[answer.ID] = true
	}
	require.Len(t, answered, sessions)
	for len(rtest.All(socket.Events, protocol.RunCompleted)) < sessions {
		socket.Next()
	}
	logs := map[string][]protocol.Event{}
	for _, e := range socket.Events {
		logs[e.SessionID] = append(logs[e.SessionID], e)
	}
	for _, log := range logs {
		require.NoError(t, logcheck.Check(log))
	}

	socket.Do(`{"type":"leave","sessionId":"s0"}`)
	socket.Events = nil
	server.Do("POST", "/api/sessions/s0/prompt", `{"text":"/stream 1 0"}`)
	awaitIdle(t, server, "s0")
	require.Len(t, socket.Ask(`{"type":"ping"}`).Heads, sessions-1)
	require.Empty(t, socket.Events)
}

func TestAwkwardTextIsTheSameLiveAndReplayedOnBothTransports(t *testing.T) {
	t.Parallel()
	const text = "a\x00b\u2028c\r\n\ndata: x\n<script>😀</script>\"\\"
	server := testkit.Serve(t, nil)
	socket, stream := server.Dial(), server.Stream("/api/sessions/a/events")
	socket.Do(promptOf("a", "r1", text))
	require.Equal(t, text, socket.Until(atSeq(1))[1].Data.Text)
	require.Equal(t, text, stream.Until(atSeq(1))[1].Data.Text)
	server.Kill()
	server.Start()
	require.Equal(t, socket.Events[:2], server.Stream("/api/sessions/a/events").Until(atSeq(1)))
}
