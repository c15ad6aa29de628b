package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func sessionsCall[T any](t *testing.T, server *testkit.Server, method, path, body string) (answer T) {
	t.Helper()
	status, text := server.Do(method, "/api/sessions"+path, body)
	require.Equal(t, http.StatusOK, status, text)
	require.NoError(t, json.Unmarshal([]byte(text), &answer))
	return answer
}

// sessionsSecret does not compress, so it shows in a file whichever compression that has.
const sessionsSecret = "Zq7xK2vW9pLm4RtY"

func sessionsOnDisk(store string) bool {
	files, _ := filepath.Glob(filepath.Join(store, "*"))
	for _, file := range files {
		if data, _ := os.ReadFile(file); bytes.Contains(data, []byte(sessionsSecret)) {
			return true
		}
	}
	return false
}

func TestSessionsAreListedReadAndRenamed(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	socket := server.Dial()
	socket.Do(promptOf("a", "r1", "\n /stream 1 0\nand a second line"))
	socket.Until(runtimetest.Ended("r1"))
	socket.Do(promptOf("b", "r2", "/approve"))
	socket.Until(runtimetest.Is(protocol.ApprovalRequested))

	page := sessionsCall[protocol.SessionPage](t, server, "GET", "?limit=1", "")
	require.Equal(t, []string{"b", "waiting"}, []string{page.Sessions[0].SessionID, page.Sessions[0].Status})
	page = sessionsCall[protocol.SessionPage](t, server, "GET", "?limit=1&cursor="+page.Next, "")
	row := protocol.Session{SessionID: "a", Title: "/stream 1 0", Head: 5, Status: "idle", UpdatedAt: socket.Events[5].Time}
	require.Len(t, page.Sessions[0].ThreadIDs, 1, "the one user is an admin")
	row.Metadata, row.LastRun, row.ThreadIDs = map[string]string{}, protocol.LastRun{RunID: "r1", Outcome: "completed"}, page.Sessions[0].ThreadIDs
	require.Equal(t, protocol.SessionPage{Sessions: []protocol.Session{row}}, page)
	row.Title = "<b>é\x00"
	require.Equal(t, row, sessionsCall[protocol.Session](t, server, "PATCH", "/a", `{"title":"<b>é\u0000"}`))
	server.Kill()
	server.Start()
	require.Equal(t, row, sessionsCall[protocol.Session](t, server, "GET", "/a", ""))

	for request, want := range map[[3]string]int{
		{"GET", "/none"}:                                                http.StatusNotFound,
		{"PATCH", "/none", `{"title":""}`}:                              http.StatusNotFound,
		{"PATCH", "/a", `{"titel":"x"}`}:                                http.StatusBadRequest,
		{"PATCH", "/a", `{"title":"` + strings.Repeat("x", 513) + `"}`}: http.StatusRequestEntityTooLarge,
		{"GET", "?cursor=x"}:                                            http.StatusBadRequest,
		{"GET", "?limit=0"}:                                             http.StatusBadRequest,
		{"DELETE", "/none"}:                                             http.StatusNoContent,
	} {
		status, body := server.Do(request[0], "/api/sessions"+request[1], request[2])
		require.Equal(t, want, status, body)
	}
	require.Len(t, sessionsCall[protocol.SessionPage](t, server, "GET", "", "").Sessions, 2)
}

func TestDeleteCancelsTellsReadersAndTakesTheBytesOffTheDisk(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	socket := server.Dial()
	socket.Do(promptOf("a", "r1", "/stream 100000 20 "+sessionsSecret))
	socket.Do(promptOf("a", "r2", sessionsSecret))
	stream := server.Stream("/api/sessions/a/events")
	stream.Until(runtimetest.Is(protocol.MessageDelta))
	require.True(t, sessionsOnDisk(server.Store))

	status, _ := server.Do("DELETE", "/api/sessions/a", "")
	require.Equal(t, http.StatusNoContent, status)
	for m := (testkit.Message{}); m.Event != "reset"; {
		var ok bool
		m, ok = stream.Next()
		require.True(t, ok)
	}
	for len(socket.Resets) == 0 {
		socket.Next()
	}
	require.Equal(t, protocol.ResetDeleted, socket.Resets[0].Reason)
	require.Eventually(t, func() bool { return !sessionsOnDisk(server.Store) }, testkit.Patience, 100*time.Millisecond)
	require.Eventually(t, func() bool { return strings.Count(server.Log(), `"outcome":"cancelled"`) == 2 }, testkit.Patience, 10*time.Millisecond)

	socket.Events = nil
	require.False(t, *socket.Do(promptOf("a", "r1", "/stream 1 0")).Duplicate)
	require.Equal(t, []int64{0, 1, 2, 3, 4, 5}, seqsOf(socket.Until(runtimetest.Ended("r1"))))
}

func TestRetentionTakesTheBytesOfOldRunsOffTheDisk(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil, "--retention", "3s")
	socket := server.Dial()
	socket.Do(promptOf("a", "r0", "/stream 1 0")) // whose first line stays as the title
	socket.Do(promptOf("a", "r1", "/stream 1 0 "+sessionsSecret))
	socket.Do(promptOf("a", "r2", "/approve"))
	socket.Until(runtimetest.Is(protocol.ApprovalRequested))
	require.Eventually(t, func() bool { return !sessionsOnDisk(server.Store) }, testkit.Patience, 100*time.Millisecond)

	reader := server.Dial()
	reader.Do(resumeOf("a", 0))
	require.Equal(t, "r2", reader.Until(runtimetest.Is(protocol.ApprovalRequested))[0].Data.RunID)
	require.Equal(t, protocol.ResetTrimmed, reader.Resets[0].Reason)
}

func TestAWindowAndHistoryAreTheSameOnBothTransports(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	socket := server.Dial()
	for i := range 3 {
		socket.Do(promptOf("a", fmt.Sprint("r", i), "/stream 5 100"))
		socket.Until(runtimetest.Ended(fmt.Sprint("r", i)))
	}
	reader := server.Dial()
	reader.Do(protocol.Frame{Type: protocol.Resume, SessionID: "a", Window: 1, Compact: true})
	window := reader.Until(runtimetest.Ended("r2"))
	require.Len(t, window, 6, "one run, with its deltas as one range")
	stream := server.Stream("/api/sessions/a/events?window=1&compact=true")
	stream.Next() // the ack
	reset, _ := stream.Next()
	require.JSONEq(t, reader.Resets[0].Raw, reset.Data)
	require.Equal(t, window, stream.Until(runtimetest.Ended("r2")))

	older := reader.Do(protocol.Frame{Type: protocol.History, SessionID: "a", Before: &window[0].Seq})
	require.False(t, *older.HasMore)
	require.Equal(t, socket.Events[:window[0].Seq], testkit.Decode(t, older.Events))
	require.Equal(t, older.Events, sessionsCall[protocol.Answer](t, server, "GET", fmt.Sprint("/a/history?before=", window[0].Seq), "").Events)
}
