package e2e

import (
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	goruntime "runtime"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

// archiveRun runs a command on a store, which must succeed, and gives its output and its summary.
func archiveRun(t *testing.T, store string, args ...string) (stdout, stderr string) {
	t.Helper()
	stdout, stderr, code := testkit.Run(t, nil, append(args, "--store", store)...)
	require.Zero(t, code, stderr)
	return stdout, stderr
}

// archiveLogs gives the lines of each session's events in a store.
func archiveLogs(t *testing.T, store string) map[string][]string {
	export, _ := archiveRun(t, store, "export", "-")
	logs := map[string][]string{}
	for line := range strings.Lines(export) {
		if rest, ok := strings.CutPrefix(line, `{"sessionId":"`); ok {
			id, _, _ := strings.Cut(rest, `"`)
			logs[id] = append(logs[id], line)
		}
	}
	return logs
}

func archiveRequirePrivate(t *testing.T, path string) {
	require.NoError(t, filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := entry.Info()
		require.True(t, goruntime.GOOS == "windows" || info.Mode().Perm()&0o077 == 0, "%s is %s", path, info.Mode())
		return err
	}))
}

func TestABackupTakenUnderFlapHoldsTheStartOfEachLiveLog(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	server.Dial().Do(promptOf("endless", "r1", "/stream 100000 10")) // so that each backup catches a run, however late it comes
	flap := instance.Command{Args: []string{testkit.Binary(t), "flap", "--url", server.URL + "/ws", "--keep", "--duration", "3s",
		"--clients", "30", "--lifetime", "200ms", "--think", "150ms"}}.Cmd()
	var report strings.Builder
	flap.Stdout, flap.Stderr = &report, &report
	require.NoError(t, flap.Start())
	flapped := make(chan error, 1)
	go func() { flapped <- flap.Wait() }()
	var backups []string
	for len(backups) == 0 || len(flapped) == 0 && len(backups) < 3 {
		dir := filepath.Join(t.TempDir(), "backup")
		_, summary := archiveRun(t, server.Store, "backup", dir)
		require.Contains(t, summary, "interrupted")
		backups = append(backups, dir)
		time.Sleep(500 * time.Millisecond)
	}
	require.NoError(t, <-flapped, &report)
	server.Dial().Do(`{"type":"cancel","sessionId":"endless"}`)

	live := archiveLogs(t, server.Store)
	for _, dir := range backups {
		archiveRequirePrivate(t, dir)
		restored := testkit.Serve(t, nil, "--store", dir)
		_, list := restored.Do("GET", "/api/sessions?limit=1000", "")
		require.NotRegexp(t, `"status":"(running|waiting)"`, list)
		for id, lines := range archiveLogs(t, dir) {
			var log logcheck.Log
			for seq, line := range lines {
				event, err := protocol.DecodeEvent([]byte(line))
				require.NoError(t, err)
				require.NoError(t, log.Add(event))
				if seq >= len(live[id]) || line != live[id][seq] {
					require.Regexp(t, `"status":"(failed|cancelled|unknown)"|"outcome":"cancelled"|"estimated":true|"code":"interrupted"`, line)
					require.Contains(t, lines[len(lines)-1], `"code":"interrupted"`)
				}
			}
			require.NoError(t, log.Finished())
		}
		require.NotContains(t, restored.Log(), "run ended", "no agent runs in a backup")
	}
}

func TestAClientThatSawMoreThanARestoredBackupGetsAReset(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	socket := server.Dial()
	socket.Do(promptOf("a", "r1", "/stream 3 0"))
	kept := socket.Until(runtimetest.Ended("r1"))
	server.Kill() // so the backup is of a store that was never closed, with a stale socket
	backup := filepath.Join(t.TempDir(), "backup")
	archiveRun(t, server.Store, "backup", backup)
	server.Start()
	socket = server.Dial()
	socket.Do(promptOf("a", "lost", "/stream 1 0"))
	lost := socket.Until(runtimetest.Ended("lost"))

	restored := testkit.Serve(t, nil, "--store", backup)
	resets := func(seen []protocol.Event, upTo string) []testkit.Frame {
		last, reader := seen[len(seen)-1], restored.Dial()
		reader.Do(protocol.Frame{Type: protocol.Resume, SessionID: "a", After: &last.Seq, AfterTime: &last.Time})
		reader.Until(runtimetest.Ended(upTo))
		return reader.Resets
	}
	require.Equal(t, protocol.ResetDiverged, resets(lost, "r1")[0].Reason)
	socket = restored.Dial()
	socket.Do(promptOf("a", "r2", "/stream 1 0"))
	socket.Do(promptOf("a", "r3", "/stream 1 0"))
	socket.Until(runtimetest.Ended("r3"))
	require.Equal(t, protocol.ResetDiverged, resets(lost, "r3")[0].Reason, "also once the new log has grown past its cursor")
	require.Empty(t, resets(kept, "r3"))
}

func TestExportReachesARunningServerAtAnyPathAndLeavesItsRunsAlone(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil, "--store", filepath.Join(t.TempDir(), strings.Repeat("long ", 30)))
	socket := server.Dial()
	socket.Do(promptOf("other", "r0", "/stream 1 0"))
	socket.Do(promptOf("a", "r1", "/approve"))
	asked := socket.Until(runtimetest.Is(protocol.ApprovalRequested))
	file, moved := filepath.Join(t.TempDir(), "a.jsonl"), t.TempDir()
	_, summary := archiveRun(t, server.Store, "export", file, "--session", "a")
	require.Equal(t, "Exported 1 session with 10 events, without the agent's private data (to move sessions, add --private); in the copy, 1 unfinished run ended as interrupted.\n", summary)
	whole, _ := archiveRun(t, server.Store, "export", "-")
	thread := regexp.MustCompile(`"thread":"\w+"`).FindString(whole)
	for args, private := range map[string]bool{"--session a": false, "--space local": false, "--session a --private": true} {
		export, _ := archiveRun(t, server.Store, strings.Fields("export - "+args)...)
		require.Equal(t, private, strings.Contains(export, thread), args)
	}
	archiveRequirePrivate(t, file)
	archiveRequirePrivate(t, filepath.Join(server.Store, "control.sock"))
	socket.Do(protocol.Frame{Type: protocol.Approve, SessionID: "a", ApprovalID: asked[len(asked)-1].Data.ApprovalID, Approved: new(true)})
	events := socket.Until(runtimetest.Ended("r1"))
	require.Equal(t, protocol.RunCompleted, events[len(events)-1].Type)

	archiveRun(t, moved, "import", file)
	_, summary = archiveRun(t, moved, "import", file)
	require.Contains(t, summary, "skipped 1 session")
	require.Len(t, archiveLogs(t, moved)["a"], 10)
}

func TestACheckpointLastsOnlyAsLongAsItsBorrowerAndItsServer(t *testing.T) {
	t.Parallel()
	store, err := os.MkdirTemp("", "store") // short enough for a socket's address
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(store) })
	server := testkit.Serve(t, nil, "--store", store)
	checkpoints := func() []os.DirEntry {
		entries, _ := os.ReadDir(filepath.Join(store, "checkpoints"))
		return entries
	}
	borrow := func() net.Conn {
		conn, err := net.Dial("unix", filepath.Join(store, "control.sock"))
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, err = conn.Read(make([]byte, 100))
		require.NoError(t, err)
		require.Len(t, checkpoints(), 1)
		return conn
	}
	require.NoError(t, borrow().Close())
	require.Eventually(t, func() bool { return len(checkpoints()) == 0 }, testkit.Patience, 10*time.Millisecond)
	borrow()
	server.Kill()
	server.Start()
	require.Empty(t, checkpoints())
	borrow()
	server.Stop()
	require.Empty(t, checkpoints())
}

func TestAnArchiveCommandThatCannotWorkSaysWhyInOneLineAndLeavesNothing(t *testing.T) {
	t.Parallel()
	server, dir := testkit.Serve(t, nil), t.TempDir()
	taken, fresh := filepath.Join(dir, "taken"), filepath.Join(dir, "fresh")
	require.NoError(t, os.WriteFile(taken, []byte("\n{}\n"), 0o600))
	for why, args := range map[string][]string{
		"is not overwritten":     {"export", taken, "--store", server.Store},
		"name a new path":        {"backup", dir, "--store", server.Store},
		"directory that exists":  {"backup", filepath.Join(fresh, "deeper"), "--store", server.Store},
		`no session "x"`:         {"export", fresh, "--store", server.Store, "--session", "x"},
		"must not be empty":      {"export", fresh, "--store", server.Store, "--space", ""},
		"there is no store":      {"backup", fresh, "--store", filepath.Join(dir, "none")},
		"only inside its server": {"export", fresh, "--store", "memory"},
		"stop the server":        {"import", taken, "--store", server.Store},
		"that export wrote":      {"import", filepath.Join(dir, "none"), "--store", fresh},
		"serve it":               {"import", server.Store, "--store", fresh},
		"taken: line 2":          {"import", taken, "--store", t.TempDir()},
	} {
		_, stderr, code := testkit.Run(t, nil, args...)
		require.NotZero(t, code, why)
		require.Contains(t, stderr, why)
		require.Equal(t, 1, strings.Count(stderr, "\n"), stderr)
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, left, 1)
}
