//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

func TestPostgres(t *testing.T) {
	t.Parallel()
	server := pgtest.Open(t)
	for name, test := range map[string]func(t *testing.T, database string){
		"any instance serves any command":                   pgAnyInstance,
		"the same behind a transaction pooler":              func(t *testing.T, database string) { pgAnyInstance(t, pgtest.Pooler(t, database)) },
		"one runId sent to two instances runs once":         pgOneRunID,
		"hard text is the same live and replayed":           pgHardText,
		"another instance goes on after kill -9":            func(t *testing.T, database string) { pgTakeover(t, database, "--lease", "1s") },
		"a draining instance ends its message first":        func(t *testing.T, database string) { pgHandOver(t, database) },
		"a step that outlasts the drain moves":              pgDrainRunsOut,
		"an owner paused past its lease writes nothing":     pgPausedOwner,
		"all waits while the database is away, and goes on": pgDatabaseAway,
		"a prompt whose commit's reply is lost runs once":   pgLostReply,
		"a wrong password gives one line without it":        pgWrongPassword,
		"readers of a session share one fetch":              pgSharedFetch,
		"an import keeps each cursor valid":                 pgMoving,
		"a restored dump interrupts its runs, and goes on":  func(t *testing.T, database string) { pgDumpAndRestore(t, database, server.Database(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server.Database(t))
		})
	}
}

func pgServe(t testing.TB, database string, args ...string) *testkit.Server {
	t.Helper()
	return testkit.Serve(t, nil, append([]string{"--store", database}, args...)...)
}

func pgPrompt(runID, text string) protocol.Frame {
	return protocol.Frame{Type: protocol.Prompt, SessionID: "s", RunID: runID, Text: text}
}

func pgCancel(runID string) protocol.Frame {
	return protocol.Frame{Type: protocol.Cancel, SessionID: "s", RunID: runID}
}

// pgAttach reads the session from its start.
func pgAttach(s *testkit.Server) *testkit.Socket {
	reader := s.Dial()
	reader.Do(protocol.Frame{Type: protocol.Resume, SessionID: "s"})
	return reader
}

// pgEnded reads to the end of a run, and checks the log's invariants.
func pgEnded(t testing.TB, reader *testkit.Socket, runID string) []protocol.Event {
	t.Helper()
	events := reader.Until(runtimetest.Ended(runID))
	var log logcheck.Log
	for _, e := range events {
		require.NoError(t, log.Add(e))
	}
	require.Empty(t, reader.Resets)
	return events
}

// pgTokens checks that events hold one /stream from its start, with no token missing or twice, and counts them.
func pgTokens(t testing.TB, events []protocol.Event) int {
	t.Helper()
	tokens := strings.Fields(runtimetest.Text(events))
	for i, token := range tokens {
		require.True(t, strings.HasPrefix(token, fmt.Sprint(i, "@")), "token %d is %s", i, token)
	}
	return len(tokens)
}

func pgText(part string) func(protocol.Event) bool {
	return func(e protocol.Event) bool {
		return e.Type == protocol.MessageDelta && strings.Contains(e.Data.Text, part)
	}
}

func pgLast(events []protocol.Event) protocol.Event { return events[len(events)-1] }

func pgAnyInstance(t *testing.T, database string) {
	first, second, third := pgServe(t, database), pgServe(t, database), pgServe(t, database)
	prompter, reader, other := first.Dial(), pgAttach(second), third.Dial()

	prompter.Do(pgPrompt("r1", "/stream 100000 200"))
	reader.Until(pgText("20@"))
	require.True(t, *other.Do(pgCancel("r1")).Cancelled)
	events := pgEnded(t, reader, "r1")
	require.Equal(t, protocol.RunCancelled, pgLast(events).Type)
	pgTokens(t, events)

	prompter.Do(pgPrompt("r2", "/approve"))
	request := pgLast(reader.Until(runtimetest.Is(protocol.ApprovalRequested)))
	answer := protocol.Frame{Type: protocol.Approve, SessionID: "s", ApprovalID: request.Data.ApprovalID, Approved: new(true)}
	require.Equal(t, protocol.Approved, other.Do(answer).Outcome)
	answer.Approved = new(false)
	require.Equal(t, protocol.Approved, prompter.Do(answer).Outcome, "the first answer stands")
	all := pgEnded(t, reader, "r2")
	require.Equal(t, "I would like to write a file.I wrote the file.", runtimetest.Text(all[len(events):]))
	require.Len(t, runtimetest.All(all, protocol.ToolResult), 1)
	require.Equal(t, all, pgEnded(t, prompter, "r2"))
	require.Equal(t, all, third.Stream("/api/sessions/s/events").Until(runtimetest.Ended("r2")))

	status, _ := third.Do(http.MethodDelete, "/api/sessions/s", "")
	require.Equal(t, http.StatusNoContent, status)
	require.Equal(t, protocol.ResetDeleted, reader.Next().Reason)
}

func pgOneRunID(t *testing.T, database string) {
	sockets := []*testkit.Socket{pgServe(t, database).Dial(), pgServe(t, database).Dial()}
	for n := range 30 {
		// Every third round races to create the session as well.
		prompt := pgPrompt(fmt.Sprint("r", n), "/stream 1 0")
		prompt.SessionID = fmt.Sprint("s", n/3)
		sockets[0].Events, sockets[1].Events = nil, nil
		sockets[n%2].Send(prompt)
		sockets[1-n%2].Send(prompt)
		a, b := sockets[0].Answer(), sockets[1].Answer()
		require.Equal(t, "ack ack", a.Type+" "+b.Type, a.Raw+b.Raw)
		require.NotEqual(t, *a.Duplicate, *b.Duplicate)
		require.Equal(t, *a.Seq, *b.Seq)
		sockets[0].Until(runtimetest.Ended(prompt.RunID))
	}
	for n := range 10 {
		history := sockets[1].Do(protocol.Frame{Type: protocol.History, SessionID: fmt.Sprint("s", n), Before: new(int64(1000))})
		require.Len(t, runtimetest.All(testkit.Decode(t, history.Events), protocol.RunStarted), 3)
	}
}

func pgSharedFetch(t *testing.T, database string) {
	link := pgtest.NewLink(t, database)
	owner, other := pgServe(t, database), pgServe(t, link.URL)
	var readers []*testkit.Socket
	for range 50 {
		readers = append(readers, pgAttach(other))
	}
	before := link.Statements()
	owner.Dial().Do(pgPrompt("r1", "/stream 40 50"))
	for _, reader := range readers {
		require.Equal(t, 40, pgTokens(t, pgEnded(t, reader, "r1")))
	}
	// A commit costs two statements, and polls a few each second. A fetch for each reader would make 2,000.
	require.InDelta(t, 250, link.Statements()-before, 248)
}

func pgHardText(t *testing.T, database string) {
	const text = "nul\x00 line\u2028 <script>alert(1)</script> 👩‍👩‍👧 '); DROP TABLE holdfast.blocks; -- \\u0000"
	first, second := pgServe(t, database), pgServe(t, database)
	reader := pgAttach(second)
	first.Dial().Do(pgPrompt("r1", text))
	live := pgEnded(t, reader, "r1")
	require.Equal(t, text, runtimetest.All(live, protocol.MessageUser)[0].Text)
	require.Equal(t, live, pgEnded(t, pgAttach(first), "r1"))
	require.Equal(t, live, second.Stream("/api/sessions/s/events").Until(runtimetest.Ended("r1")))
}

// pgRecovered checks that a run was taken again once, and that nothing of the first attempt came after that.
func pgRecovered(t testing.TB, reader *testkit.Socket, by *testkit.Server) {
	t.Helper()
	from := len(reader.Until(runtimetest.Is(protocol.RunRecovered)))
	reader.Until(func(e protocol.Event) bool { return e.Seq >= int64(from) && pgText("20@")(e) })
	pgRetry(t, by.Dial(), pgCancel("r1"))
	events := pgEnded(t, reader, "r1")
	require.Equal(t, protocol.Superseded, runtimetest.All(events[from:], protocol.MessageCompleted)[0].Status)
	from = len(reader.Until(func(e protocol.Event) bool { return e.Data.Status == protocol.Superseded }))
	require.Greater(t, pgTokens(t, events[from:]), 20)
}

// pgTakeover gives the time from the kill until a reader sees the run go on.
func pgTakeover(t testing.TB, database string, args ...string) time.Duration {
	owner, other := pgServe(t, database, args...), pgServe(t, database, args...)
	reader := pgAttach(other)
	pgRetry(t, owner.Dial(), pgPrompt("r1", "/stream 100000 100"))
	reader.Until(runtimetest.Is(protocol.MessageDelta))
	killed := time.Now()
	owner.Kill()
	reader.Until(runtimetest.Is(protocol.RunRecovered))
	took := time.Since(killed)
	pgRecovered(t, reader, other)
	return took
}

// pgHandOver gives the time from the end of the draining instance's step to the start of the next, on the other.
func pgHandOver(t testing.TB, database string) time.Duration {
	owner, other := pgServe(t, database), pgServe(t, database)
	reader, prompter := pgAttach(other), owner.Dial()
	prompter.Do(pgPrompt("r1", "/stream 100 100"))
	prompter.Do(pgPrompt("r2", "/stream 5 0"))
	owner.Stop()
	first, all := pgEnded(t, reader, "r1"), pgEnded(t, reader, "r2")
	require.Empty(t, runtimetest.All(all, protocol.RunRecovered))
	require.Equal(t, 100, pgTokens(t, first))
	require.Equal(t, 5, pgTokens(t, all[len(first):]))
	return time.Duration(all[len(first)].Time-pgLast(first).Time) * time.Millisecond
}

// BenchmarkPostgresRunsMove prints the longest pause of a run whose instance is killed, or drains, with default flags.
func BenchmarkPostgresRunsMove(b *testing.B) {
	server := pgtest.Open(b)
	var takeover, handOver time.Duration
	for b.Loop() {
		takeover, handOver = max(takeover, pgTakeover(b, server.Database(b))), max(handOver, pgHandOver(b, server.Database(b)))
	}
	b.ReportMetric(takeover.Seconds(), "s/takeover")
	b.ReportMetric(handOver.Seconds(), "s/hand-over")
}

func pgDrainRunsOut(t *testing.T, database string) {
	// The lease is longer than the test waits, so the run moves only if the owner gives it up.
	owner, other := pgServe(t, database, "--drain", "100ms", "--lease", "1h"), pgServe(t, database)
	reader := pgAttach(other)
	owner.Dial().Do(pgPrompt("r1", "/stream 100000 100"))
	reader.Until(runtimetest.Is(protocol.MessageDelta))
	owner.Stop()
	pgRecovered(t, reader, other)
}

func pgPausedOwner(t *testing.T, database string) {
	// The link goes first, so that the owner surely wakes with output that it has yet to commit.
	link := pgtest.NewLink(t, database)
	owner := pgServe(t, link.URL, "--lease", "1s")
	prompter := pgAttach(owner)
	pgRetry(t, prompter, pgPrompt("r1", "/stream 100000 100"))
	prompter.Until(pgText("150@"))
	link.Cut()
	require.Eventually(t, func() bool { return strings.Contains(owner.Log(), "the store is unavailable") }, testkit.Patience, time.Millisecond)
	require.NoError(t, syscall.Kill(owner.PID, syscall.SIGSTOP))
	link.Restore(t)
	other := pgServe(t, database)
	reader := pgAttach(other)
	reader.Until(runtimetest.Is(protocol.RunRecovered))
	require.NoError(t, syscall.Kill(owner.PID, syscall.SIGCONT))

	// A command follows that output, so once it is acknowledged the owner has tried to write.
	pgRetry(t, prompter, pgCancel("another"))
	pgRecovered(t, reader, other)
	require.Equal(t, pgEnded(t, reader, "r1"), pgEnded(t, prompter, "r1"))
}

// pgRetry sends a command again while the store is unavailable, as a client does.
func pgRetry(t testing.TB, socket *testkit.Socket, command protocol.Frame) testkit.Frame {
	t.Helper()
	for deadline := time.Now().Add(testkit.Patience); ; time.Sleep(50 * time.Millisecond) {
		answer := socket.Ask(command)
		if answer.Error == nil {
			return answer
		}
		require.True(t, answer.Code == protocol.Unavailable && time.Now().Before(deadline), answer.Raw)
	}
}

func pgDatabaseAway(t *testing.T, database string) {
	link := pgtest.NewLink(t, database)
	server, witness := pgServe(t, link.URL, "--lease", "1h"), pgServe(t, database)
	ready := func() int { status, _ := server.Do(http.MethodGet, "/readyz", ""); return status }
	socket := server.Dial()
	socket.Do(pgPrompt("r1", "/stream 200 100"))
	socket.Until(pgText("10@"))

	link.Cut()
	for range 3 {
		refusal := socket.Ask(pgPrompt("r2", "/stream 1 0"))
		require.NotNil(t, refusal.Error, refusal.Raw)
		require.Equal(t, protocol.Unavailable, refusal.Code)
	}
	require.Equal(t, http.StatusServiceUnavailable, ready())
	status, _ := server.Do(http.MethodGet, "/healthz", "")
	require.Equal(t, http.StatusOK, status)
	require.Equal(t, "pong", socket.Ask(protocol.Frame{Type: protocol.Ping}).Type)
	stored := *witness.Dial().Do(protocol.Frame{Type: protocol.Resume, SessionID: "s"}).Head
	require.LessOrEqual(t, pgLast(socket.Events).Seq, stored, "an event was shown that is not stored")

	link.Restore(t)
	require.False(t, *pgRetry(t, socket, pgPrompt("r2", "/stream 1 0")).Duplicate)
	require.Equal(t, 200, pgTokens(t, pgEnded(t, socket, "r1")))
	require.Equal(t, pgEnded(t, pgAttach(witness), "r2"), pgEnded(t, socket, "r2"))
	require.Eventually(t, func() bool { return ready() == http.StatusOK }, testkit.Patience, 10*time.Millisecond)
}

func pgLostReply(t *testing.T, database string) {
	link := pgtest.NewLink(t, database)
	server := pgServe(t, link.URL, "--lease", "1h")
	socket := pgAttach(server)
	link.LoseReply()
	require.True(t, *pgRetry(t, socket, pgPrompt("r1", "/stream 100000 100")).Duplicate)
	socket.Until(pgText("10@"))
	link.LoseReply() // of a delta, which is sent again
	require.Eventually(t, func() bool { return link.Lost() == 2 }, testkit.Patience, time.Millisecond)
	socket.Until(pgText("80@"))
	pgRetry(t, socket, pgCancel("r1"))
	require.Greater(t, pgTokens(t, pgEnded(t, socket, "r1")), 80)
}

func pgWrongPassword(t *testing.T, database string) {
	wrong, err := url.Parse(database)
	require.NoError(t, err)
	wrong.User = url.UserPassword("nobody", "hunter2")
	stdout, stderr, code := testkit.Run(t, []string{"HOLDFAST_STORE=" + wrong.String()}, "serve", "--listen", "127.0.0.1:0", "--max-sockets", "10")
	require.NotZero(t, code)
	require.Regexp(t, `^[^\n]*store postgres://nobody@[^\n]*check the user[^\n]*\n$`, stdout+stderr)
	require.NotContains(t, stderr, "hunter2")
}
