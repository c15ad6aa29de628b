//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

// released gives a command of the last version that wrote format 1.
func released(t *testing.T, args ...string) instance.Command {
	binary := filepath.Join(testkit.Root(), "bin", "holdfast-format1")
	require.FileExists(t, binary, "run make bin/holdfast-format1 first")
	return instance.Command{Args: append([]string{binary}, args...), Log: filepath.Join(t.TempDir(), "log")}
}

func serveReleased(t *testing.T, store string) *instance.Process {
	process, err := released(t, "serve", "--listen", "127.0.0.1:0", "--store", store, "--lease", "2s").Start(t.Context())
	require.NoError(t, err)
	t.Cleanup(process.Kill)
	return process
}

func promptIn(session, runID, text string) protocol.Frame {
	return protocol.Frame{Type: protocol.Prompt, SessionID: session, RunID: runID, Text: text}
}

func readerOf(t *testing.T, url, session string) *testkit.Socket {
	reader := testkit.Dial(t, url+"/ws", nil)
	reader.Do(protocol.Frame{Type: protocol.Resume, SessionID: session})
	return reader
}

// unfinished is what readers saw of an active run with a queued prompt, and of a waiting approval.
type unfinished struct{ running, waiting []protocol.Event }

func leaveUnfinished(t *testing.T, url string) unfinished {
	running, waiting := readerOf(t, url, "running"), readerOf(t, url, "waiting")
	pgRetry(t, waiting, promptIn("waiting", "asks", "/approve"))
	pgRetry(t, running, promptIn("running", "active", "/stream 100000 50"))
	running.Until(runtimetest.Is(protocol.MessageDelta))
	pgRetry(t, running, promptIn("running", "queued", "/stream 3 0"))
	return unfinished{running.Until(runtimetest.Is(protocol.RunQueued)), waiting.Until(runtimetest.Is(protocol.ApprovalRequested))}
}

// requireGoesOn checks that a server has all that was seen, and takes each run to its end.
func (u unfinished) requireGoesOn(t *testing.T, url string) {
	running, waiting := readerOf(t, url, "running"), readerOf(t, url, "waiting")
	recovered := pgLast(running.Until(func(e protocol.Event) bool { return e.Type == protocol.RunRecovered && e.Seq > pgLast(u.running).Seq }))
	running.Until(func(e protocol.Event) bool { return e.Type == protocol.MessageDelta && e.Seq > recovered.Seq })
	pgRetry(t, running, protocol.Frame{Type: protocol.Cancel, SessionID: "running", RunID: "active"})
	events := pgEnded(t, running, "queued")
	require.Equal(t, u.running, events[:len(u.running)])
	require.Equal(t, protocol.RunCompleted, pgLast(events).Type)
	require.True(t, *pgRetry(t, running, promptIn("running", "queued", "/stream 3 0")).Duplicate)

	yes := protocol.Frame{Type: protocol.Approve, SessionID: "waiting", ApprovalID: pgLast(u.waiting).Data.ApprovalID, Approved: new(true)}
	require.Equal(t, protocol.Approved, pgRetry(t, waiting, yes).Outcome)
	events = pgEnded(t, waiting, "asks")
	require.Equal(t, u.waiting, events[:len(u.waiting)])
	require.Equal(t, protocol.RunCompleted, pgLast(events).Type)
	require.Equal(t, protocol.Completed, runtimetest.All(events, protocol.ToolResult)[0].Status)
}

// requireImported checks that a server has all that was seen, with each run ended as a copy's are,
// and that the sessions take further prompts.
func (u unfinished) requireImported(t *testing.T, url string) {
	for _, seen := range [][]protocol.Event{u.running, u.waiting} {
		reader := readerOf(t, url, seen[0].SessionID)
		pgRetry(t, reader, promptIn(seen[0].SessionID, "next", "/stream 3 0"))
		events := pgEnded(t, reader, "next")
		require.Equal(t, seen, events[:len(seen)])
		require.Equal(t, "interrupted", runtimetest.All(events, protocol.RunFailed)[0].Code)
		require.Equal(t, protocol.RunCompleted, pgLast(events).Type)
	}
}

func TestWhatTheReleasedVersionWroteGoesOn(t *testing.T) {
	t.Parallel()
	for name, newStore := range map[string]func(*testing.T) string{
		"embedded":   func(t *testing.T) string { return filepath.Join(t.TempDir(), "store") },
		"PostgreSQL": func(t *testing.T) string { return pgtest.URL(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store, export := newStore(t), filepath.Join(t.TempDir(), "export.jsonl")
			old := serveReleased(t, store)
			left := leaveUnfinished(t, old.URL)
			old.Kill()
			// Reading with this version must leave the store to the released one.
			require.Len(t, archiveLogs(t, store), 2)
			out, err := released(t, "export", export, "--store", store).Cmd().CombinedOutput()
			require.NoError(t, err, string(out))

			server := pgServe(t, store)
			left.requireGoesOn(t, server.URL)
			server.Stop()
			_, err = released(t, "serve", "--listen", "127.0.0.1:0", "--store", store).Start(t.Context())
			require.ErrorContains(t, err, "has format 2, and this version reads up to 1")

			moved := newStore(t)
			archiveRun(t, moved, "import", export)
			left.requireImported(t, pgServe(t, moved).URL)
		})
	}
}

func TestAReleasedInstanceUnderLoadWritesNothingOnceANewOneHasStarted(t *testing.T) {
	t.Parallel()
	postgres := pgtest.Open(t)
	for name, route := range map[string]func(testing.TB, string) string{
		"direct":           func(_ testing.TB, database string) string { return database },
		"through a pooler": pgtest.Pooler,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			database := postgres.Database(t)
			old := serveReleased(t, route(t, database))
			left := leaveUnfinished(t, old.URL)
			stayed, sender := readerOf(t, old.URL, "running"), testkit.Dial(t, old.URL+"/ws", nil)
			const streams = 20
			for n := range streams {
				pgRetry(t, sender, promptIn(fmt.Sprint("stream", n), "r", "/stream 200 100"))
			}

			// The released instance gets prompt after prompt while the new one starts and migrates.
			command := instance.Command{Args: append(instance.Serve(testkit.Binary(t), false), "--store", database), Log: filepath.Join(t.TempDir(), "log")}
			started := make(chan *instance.Process, 1)
			go func() {
				process, _ := command.Start(t.Context())
				started <- process
			}()
			acked := map[string]bool{}
			for len(started) == 0 {
				session := fmt.Sprint("short", len(acked))
				acked[session] = sender.Ask(promptIn(session, "r", "/stream 3 0")).Error == nil
				sender.Do(protocol.Frame{Type: protocol.Leave, SessionID: session})
			}
			current := <-started
			log, _ := os.ReadFile(command.Log)
			require.NotNil(t, current, string(log))
			t.Cleanup(current.Kill)

			for _, refused := range []protocol.Frame{
				promptIn("late", "r", "hello"),
				{Type: protocol.Cancel, SessionID: "running"},
				{Type: protocol.Approve, SessionID: "waiting", ApprovalID: pgLast(left.waiting).Data.ApprovalID, Approved: new(false)},
			} {
				answer := sender.Ask(refused)
				require.True(t, answer.Error != nil && answer.Code == protocol.Unavailable, answer.Raw)
			}
			left.requireGoesOn(t, current.URL)
			pgEnded(t, stayed, "queued")
			for n := range streams {
				acked[fmt.Sprint("stream", n)] = true
			}
			for session, yes := range acked {
				if yes {
					require.Equal(t, protocol.RunCompleted, pgLast(pgEnded(t, readerOf(t, current.URL, session), "r")).Type, session)
				}
			}
			require.NotContains(t, archiveLogs(t, database), "late")
		})
	}
}
