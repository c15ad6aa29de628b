//go:build unix

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

func pgRun(t *testing.T, store string, args ...string) (stdout string) {
	t.Helper()
	stdout, stderr, code := testkit.Run(t, []string{"HOLDFAST_STORE=" + store}, args...)
	require.Zero(t, code, stderr)
	return stdout
}

// pgCheckCursors resumes at each event that a client saw elsewhere, and expects exactly the rest.
func pgCheckCursors(t *testing.T, server *testkit.Server, seen []protocol.Event) {
	t.Helper()
	for i, at := range seen[:len(seen)-1] {
		socket := server.Dial()
		socket.Do(protocol.Frame{Type: protocol.Resume, SessionID: "s", After: &at.Seq, AfterTime: &at.Time})
		require.Equal(t, seen[i+1:], socket.Until(func(e protocol.Event) bool { return e.Seq == pgLast(seen).Seq }))
		require.Empty(t, socket.Resets)
	}
}

func pgMoving(t *testing.T, database string) {
	old := testkit.Serve(t, nil)
	socket := old.Dial()
	socket.Do(pgPrompt("r1", "nul\x00 and \u2028"))
	socket.Do(pgPrompt("r2", "/stream 20 200"))
	seen := pgEnded(t, socket, "r2")
	old.Stop()
	file := filepath.Join(t.TempDir(), "sessions.jsonl")
	pgRun(t, old.Store, "export", file)

	// An instance may be serving already, with the old server's clients attached.
	server := pgServe(t, database)
	early := pgAttach(server)
	pgRun(t, database, "import", file)
	require.Equal(t, seen, pgEnded(t, early, "r2"))
	pgCheckCursors(t, server, seen)
	exported, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Equal(t, string(exported), pgRun(t, database, "export", "-"), "both stores export the same")

	require.True(t, *early.Do(pgPrompt("r2", "/stream 20 200")).Duplicate)
	early.Do(pgPrompt("r3", "/stream 3 0"))
	require.Equal(t, 3, pgTokens(t, pgEnded(t, early, "r3")[len(seen):]))

	_, stderr, code := testkit.Run(t, []string{"HOLDFAST_STORE=" + database}, "backup", "copy")
	require.NotZero(t, code)
	require.Contains(t, stderr, "pg_dump")
}

func pgDumpAndRestore(t *testing.T, database, restored string) {
	server := pgServe(t, database)
	socket := server.Dial()
	socket.Do(pgPrompt("r0", "/stream 5 100"))
	socket.Do(pgPrompt("r1", "/stream 100000 100"))
	seen := socket.Until(pgText("5@"))

	dump := filepath.Join(t.TempDir(), "holdfast.dump")
	for _, args := range [][]string{
		{"pg_dump", "--schema=holdfast", "--format=custom", "--file=" + dump, database},
		{"pg_restore", "--no-owner", "--single-transaction", "--dbname=" + restored, dump},
	} {
		out, err := exec.Command(pgtest.Program(t, args[0]), args[1:]...).CombinedOutput()
		require.NoError(t, err, string(out))
	}
	server.Kill()

	server = pgServe(t, restored)
	pgCheckCursors(t, server, seen)
	socket = pgAttach(server)
	events := pgEnded(t, socket, "r1")
	require.Equal(t, "interrupted", pgLast(events).Data.Code)

	// The copy is now an original, whose runs the next instance leaves alone.
	socket.Do(pgPrompt("r2", "/stream 100000 100"))
	require.True(t, *pgServe(t, restored).Dial().Do(pgCancel("r2")).Cancelled)
	require.Equal(t, protocol.RunCancelled, pgLast(pgEnded(t, socket, "r2")).Type)
}
