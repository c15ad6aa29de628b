package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func replayUntil(t *testing.T, server *testkit.Server, sessionID string, match func(protocol.Event) bool) []protocol.Event {
	t.Helper()
	events := server.Stream("/api/sessions/" + sessionID + "/events").Until(match)
	require.NoError(t, logcheck.Check(events))
	return events
}

func TestAfterAKillAllThatWasSeenOrAcknowledgedIsThereAndTheRunsFinish(t *testing.T) {
	t.Parallel()
	const sessions = 30
	server := testkit.Serve(t, nil)
	socket := server.Dial()
	for i := range sessions {
		socket.Do(promptOf(fmt.Sprint("s", i), "r1", []string{"/stream 500 500", "hello"}[i%2]))
		socket.Do(promptOf(fmt.Sprint("s", i), "r2", "/stream 1 0"))
	}
	socket.Until(rtest.Is(protocol.ToolResult))
	server.Kill()
	socket.Closed()
	server.Start()
	for i := range sessions {
		id := fmt.Sprint("s", i)
		awaitIdle(t, server, id)
		log := replayUntil(t, server, id, rtest.Ended("r2"))
		require.Len(t, rtest.All(log, protocol.RunCompleted), 2)
		for _, seen := range socket.Events {
			if seen.SessionID == id {
				require.Equal(t, seen, log[seen.Seq])
			}
		}
		require.True(t, *server.Dial().Do(promptOf(id, "r2", "/stream 1 0")).Duplicate)
	}
}

func terminate(t *testing.T, server *testkit.Server) {
	process, err := os.FindProcess(server.PID)
	require.NoError(t, err)
	require.NoError(t, process.Signal(syscall.SIGTERM))
}

func awaitNotReady(t *testing.T, server *testkit.Server) {
	require.Eventually(t, func() bool {
		status, _ := server.Do("GET", "/readyz", "")
		return status == http.StatusServiceUnavailable
	}, testkit.Patience, 5*time.Millisecond)
}

func TestOnSIGTERMActiveRunsFinishAndQueuedOnesGoOnAtTheNextStart(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil, "--drain", "5m")
	status, _ := server.Do("GET", "/readyz", "")
	require.Equal(t, http.StatusOK, status)
	socket, stream := server.Dial(), server.Stream("/api/sessions/a/events")
	socket.Do(promptOf("long", "r1", "/stream 100000 10")) // keeps the drain open until it is cancelled
	terminate(t, server)
	awaitNotReady(t, server)
	socket.Do(promptOf("a", "r1", "/stream 1 0"))
	socket.Do(`{"type":"cancel","sessionId":"long"}`)
	require.EqualValues(t, protocol.CloseRestart, socket.Closed())
	require.Len(t, rtest.All(socket.Events, protocol.RunStarted), 1)
	require.Len(t, rtest.All(socket.Events, protocol.RunCancelled), 1)
	var last testkit.Message
	for m, ok := stream.Next(); ok; m, ok = stream.Next() {
		last = m
	}
	require.Equal(t, "session-error", last.Event)
	<-server.Exited
	require.ErrorContains(t, server.Failure(), "exit status 0")

	server.Start()
	awaitIdle(t, server, "a")
	server.Dial().Do(promptOf("b", "r1", "hello"))
	server.Stop()
	server.Start()
	log := replayUntil(t, server, "b", rtest.Ended("r1"))
	require.Len(t, log, 9, "the run did not finish within the drain")
}

func TestARunThatOutlastsTheDrainOrASecondSignalGoesOnAtTheNextStart(t *testing.T) {
	t.Parallel()
	for _, drain := range []string{"50ms", "5m"} {
		server := testkit.Serve(t, nil, "--drain", drain)
		server.Dial().Do(promptOf("a", "r1", "/stream 100000 10"))
		if terminate(t, server); drain == "5m" {
			awaitNotReady(t, server)
			terminate(t, server)
		}
		<-server.Exited
		require.ErrorContains(t, server.Failure(), map[string]string{"50ms": "exit status 0", "5m": "exit status 143"}[drain])
		server.Start()
		replayUntil(t, server, "a", rtest.Is(protocol.RunRecovered))
	}
}

func TestAStartThatCannotWorkStopsWithOneLineThatSaysWhatToDo(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	info, err := os.Stat(server.Store)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o700), info.Mode().Perm())
	for _, c := range []struct {
		args string
		code int
		says string
	}{
		{"--store " + server.Store, 1, "in use by another process"},
		{"--store " + file + "/store", 1, "--store"},
		{"--store mysql://user:hunter2@localhost/db", 1, "--store must be"},
		{"--listen " + strings.TrimPrefix(server.URL, "http://"), 1, "pass another --listen"},
		{"--listen 0.0.0.0:0", 1, "--insecure"},
		{"--listen 8080", 1, "127.0.0.1:8080"},
		{"--lisen x", 2, "holdfast serve --help"},
		{"--retention soon", 2, "30d"},
		{"--max-steps 0", 2, "--max-steps must be above 0"},
	} {
		_, stderr, code := testkit.Run(t, []string{"HOLDFAST_LISTEN=127.0.0.1:0"}, strings.Fields("serve "+c.args)...)
		require.Equal(t, c.code, code, stderr)
		require.Contains(t, stderr, c.says)
		require.NotContains(t, stderr, "hunter2")
		require.Equal(t, 1, strings.Count(stderr, "\n"), stderr)
	}
}
