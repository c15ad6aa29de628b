//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

// listOnEachStore gives the test a function that names a new store.
func listOnEachStore(t *testing.T, test func(t *testing.T, newStore func() string)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { test(t, func() string { return filepath.Join(t.TempDir(), "store") }) })
	t.Run("postgres", func(t *testing.T) {
		server := pgtest.Open(t)
		test(t, func() string { return server.Database(t) })
	})
}

// listRows reads a whole list, two rows at a time.
func listRows(t *testing.T, server *testkit.Server, path string, auth ...string) (rows []protocol.Session) {
	t.Helper()
	for cursor := ""; ; {
		status, body := server.Do("GET", path+"&limit=2&cursor="+url.QueryEscape(cursor), "", auth...)
		require.Equal(t, http.StatusOK, status, body)
		var page protocol.SessionPage
		require.NoError(t, json.Unmarshal([]byte(body), &page))
		if rows, cursor = append(rows, page.Sessions...), page.Next; cursor == "" {
			return rows
		}
	}
}

func listIDs(t *testing.T, server *testkit.Server, path string, auth ...string) string {
	t.Helper()
	var ids []string
	for _, row := range listRows(t, server, path, auth...) {
		ids = append(ids, strings.TrimPrefix(row.Space+"/"+row.SessionID, "/"))
	}
	return strings.Join(ids, " ")
}

// listOneOfEach leaves the sessions done, failed, waiting and running, the oldest first. The last has failed before.
func listOneOfEach(socket *testkit.Socket) {
	for i, s := range []struct{ id, text, until string }{
		{"done", "/stream 1 0", protocol.RunCompleted}, {"failed", "/fail", protocol.RunFailed}, {"waiting", "/approve", protocol.ApprovalRequested},
		{"running", "/fail", protocol.RunFailed}, {"running", "/stream 100000 20", protocol.MessageDelta},
	} {
		time.Sleep(3 * time.Millisecond) // the list's order goes by milliseconds
		socket.Events = nil
		socket.Do(promptOf(s.id, fmt.Sprint("r", i), s.text))
		socket.Until(rtest.Is(s.until))
	}
}

func listRequireStatuses(t *testing.T, server *testkit.Server) {
	t.Helper()
	for status, want := range map[string]string{"idle": "failed done", "failed": "running failed", "waiting": "waiting", "running": "running"} {
		require.Equal(t, want, listIDs(t, server, "/api/sessions?status="+status), status)
	}
	require.Equal(t, protocol.LastRun{RunID: "r1", Outcome: "failed", Code: "demo_failure"}, sessionsCall[protocol.Session](t, server, "GET", "/failed", "").LastRun)
}

func TestFiltersFindSessionsByStatusAndMetadataAlsoAfterAnImport(t *testing.T) {
	listOnEachStore(t, func(t *testing.T, newStore func() string) {
		server := testkit.Serve(t, nil, "--store", newStore())
		made := sessionsCall[protocol.Session](t, server, "PUT", "/done", `{"title":"Mine","metadata":{"project":"é &=\u0000","gone":"soon"}}`)
		require.Equal(t, int64(-1), made.Head)
		require.Equal(t, made, sessionsCall[protocol.Session](t, server, "PUT", "/done", ""))
		sessionsCall[protocol.Session](t, server, "PUT", "/empty", `{"metadata":{"a":"b c"}}`)
		sessionsCall[protocol.Session](t, server, "PATCH", "/empty", `{"metadata":{"pinned":"yes"}}`)
		listOneOfEach(server.Dial())
		sessionsCall[protocol.Session](t, server, "PATCH", "/waiting", `{"metadata":{"pinned":"yes","a b":"c"}}`)
		done := sessionsCall[protocol.Session](t, server, "PATCH", "/done", `{"metadata":{"pinned":"yes","gone":null}}`)
		require.Equal(t, []any{"Mine", map[string]string{"project": "é &=\x00", "pinned": "yes"}}, []any{done.Title, done.Metadata})

		requireFound := func(server *testkit.Server) {
			for query, want := range map[string]string{
				"metadata.pinned=yes": "waiting done empty", "metadata.pinned=": "running failed", "metadata.gone=soon": "",
				"metadata.project=" + url.QueryEscape("é &=\x00"): "done", "metadata.a=b+c": "empty",
				"metadata.pinned=yes&metadata.project=&metadata.a=": "waiting", "status=failed&metadata.a=b+c": "",
			} {
				require.ElementsMatch(t, strings.Fields(want), strings.Fields(listIDs(t, server, "/api/sessions?"+query)), query)
			}
		}
		requireFound(server)
		require.Equal(t, "done empty", listIDs(t, server, "/api/sessions?status=idle&metadata.pinned=yes"))

		export, moved := filepath.Join(t.TempDir(), "export.jsonl"), newStore()
		archiveRun(t, server.Store, "export", export)
		archiveRun(t, moved, "import", export)
		copied := testkit.Serve(t, nil, "--store", moved)
		requireFound(copied)
		require.Equal(t, done, sessionsCall[protocol.Session](t, copied, "GET", "/done", ""))
		require.ElementsMatch(t, []string{"failed", "running", "waiting"}, strings.Fields(listIDs(t, copied, "/api/sessions?status=failed")))
		socket := copied.Dial()
		socket.Do(resumeOf("empty", -1))
		socket.Do(promptOf("empty", "r1", "/stream 1 0"))
		require.Len(t, socket.Until(rtest.Ended("r1")), 6)

		server.Do("DELETE", "/api/sessions/empty", "")
		listRequireStatuses(t, server)
	})
}

func TestFiltersFindTheSessionsThatTheReleasedVersionStored(t *testing.T) {
	listOnEachStore(t, func(t *testing.T, newStore func() string) {
		store := newStore()
		old := serveReleased(t, store)
		listOneOfEach(testkit.Dial(t, old.URL+"/ws", nil))
		old.Kill()
		listRequireStatuses(t, pgServe(t, store))
	})
}

func TestBadMetadataAndFiltersAreRefusedByNameAndChangeNothing(t *testing.T) {
	t.Parallel()
	server, alice := serveWithAuth(t), asUser(t, "alice")
	keys := func(prefix string, n int) string {
		metadata := map[string]string{}
		for i := range n {
			metadata[fmt.Sprint(prefix, i)] = strings.Repeat("\x01", protocol.MetadataValueBytes)
		}
		return string(protocol.AppendJSON(nil, map[string]any{"metadata": metadata}))
	}
	status, before := server.Do("PUT", "/api/sessions/a", keys("k", 16), alice...)
	require.Equal(t, http.StatusOK, status, before)
	for _, c := range []struct{ method, path, body, want string }{
		{"PATCH", "/a", `{"title":"lost?","metadata":{"one":"more"}}`, "too_large.*17 keys; the limit is 16"},
		{"PUT", "/b", keys("k", 17), "too_large.*17 keys"},
		{"PUT", "/b", keys("k", 1000), "too_large.*16 keys"},
		{"PATCH", "/a", `{"metadata":{"k0":"` + strings.Repeat("x", 257) + `"}}`, "too_large.*k0.* 257 bytes"},
		{"PUT", "/b", `{"metadata":{"` + strings.Repeat("x", 65) + `":"x"}}`, "too_large.*65 bytes"},
		{"PUT", "/b", `{"metadata":{"":"x"}}`, "bad_frame.*empty"},
		{"PATCH", "/a", `{"metadata":{"k0":true}}`, "bad_frame.*values are strings"},
		{"PATCH", "/a", `{"metadata":["k0"]}`, "bad_frame.*an object"},
		{"PATCH", "/a", `{}`, "bad_frame.*title or metadata"},
		{"PATCH", "/a", `{"metadata":{"admin.plan":null}}`, "forbidden.*admin.plan"},
		{"PUT", "/b", `{"metadata":{"\u0061dmin.plan":"gold"}}`, "forbidden.*admin.plan"},
		{"PATCH", "/b", `{"metadata":{"a":"b"}}`, "not_found"},
		{"GET", "?status=done", "", "bad_frame.*idle, running, waiting or failed"},
		{"GET", "?status=idle&status=failed", "", "bad_frame.*twice"},
		{"GET", "?metadata.a=100%", "", "bad_frame.*percent-encoded"},
		{"GET", "?pinned=yes", "", "bad_frame.*metadata.KEY"},
		{"GET", "?space=", "", "bad_frame.*space"},
	} {
		_, answer := server.Do(c.method, "/api/sessions"+c.path, c.body, alice...)
		require.Regexp(t, c.want, answer)
	}
	_, list := server.Do("GET", "/api/sessions", "", alice...)
	require.JSONEq(t, `{"sessions":[`+before+`]}`, list)
	status, answer := server.Do("PATCH", "/api/sessions/a?space=user:alice", keys("admin.", 16), asAdmin(t)...)
	require.Equal(t, http.StatusOK, status, "a user cannot crowd out an admin's keys: %s", answer)
}

// listChange reads frames up to a change that matches. Each must be a valid frame of a watch, and so no event.
func listChange(t *testing.T, next func() string, match func(protocol.ListChange) bool) protocol.ListChange {
	t.Helper()
	validate := schemaAt(t, "protocol.schema.json#/$defs/listChange")
	for {
		var change protocol.ListChange
		raw := next()
		require.NoError(t, validate(raw), raw)
		require.NoError(t, json.Unmarshal([]byte(raw), &change))
		if match(change) {
			return change
		}
	}
}

func listWatchersAgree(t *testing.T, writer, other *testkit.Server) {
	alice := asUser(t, "alice")
	here, there, stream := writer.Dial(alice...), other.Dial(alice...), other.Stream("/api/watch", alice...)
	here.Do(`{"type":"watch"}`)
	there.Do(`{"type":"watch"}`)
	ack, _ := stream.Next()
	require.Equal(t, "ack", ack.Event)
	watchers := []func() string{
		func() string { return here.Next().Raw }, func() string { return there.Next().Raw },
		func() string {
			m, _ := stream.Next()
			require.Equal(t, "session", m.Event)
			return m.Data
		},
	}
	for _, step := range []struct{ method, path, body, shows string }{
		{"PUT", "", `{"title":"Made"}`, `"title":"Made","head":-1,"status":"idle"`},
		{"POST", "/prompt", `{"text":"/stream 100000 200","runId":"r1"}`, `"status":"running"`},
		{"PATCH", "", `{"metadata":{"pinned":"yes"}}`, `"metadata":{"pinned":"yes"}}`},
		{"POST", "/cancel", "", `"lastRun":{"runId":"r1","outcome":"cancelled"}}`},
		{"PATCH", "", `{"title":"Renamed"}`, `"title":"Renamed"`},
		{"DELETE", "", "", `"deleted":true`},
	} {
		writer.Do("PUT", "/api/sessions/his", `{"title":"`+step.method+`"}`, asUser(t, "bob")...)
		status, answer := writer.Do(step.method, "/api/sessions/a"+step.path, step.body, alice...)
		require.Less(t, status, 300, answer)
		for _, next := range watchers {
			// Each step gives one frame, so the deltas between two steps give none.
			change := listChange(t, next, func(protocol.ListChange) bool { return true })
			require.Equal(t, "a", change.SessionID)
			require.Contains(t, string(protocol.AppendJSON(nil, change)), step.shows)
		}
	}
	there.Do(`{"type":"unwatch"}`)
	writer.Do("PUT", "/api/sessions/b", "", alice...)
	listChange(t, watchers[2], func(c protocol.ListChange) bool { return c.SessionID == "b" })
	require.Equal(t, "pong", there.Ask(`{"type":"ping"}`).Type)
}

func TestWatchersOnAnyInstanceGetEachChangeAndNoToken(t *testing.T) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		server := serveWithAuth(t)
		listWatchersAgree(t, server, server)
	})
	t.Run("postgres, one of them behind a pooler", func(t *testing.T) {
		database := pgtest.URL(t)
		listWatchersAgree(t, serveWithAuth(t, "--store", database), serveWithAuth(t, "--store", pgtest.Pooler(t, database)))
	})
}

func TestAWatchNarrowsWithItsSocketsToken(t *testing.T) {
	t.Parallel()
	server, alice := serveWithAuth(t), asUser(t, "alice")
	socket := server.Dial(bearer(tokenOf(t, gateway.Principal{Sub: "alice", Admin: true}))...)
	socket.Do(`{"type":"watch"}`)
	server.Do("PUT", "/api/sessions/a", "", alice...)
	require.Contains(t, socket.Next().Raw, `"threadIds"`)
	socket.Do(authOf(tokenOf(t, gateway.Principal{Sub: "alice", Sessions: []string{"b"}})))
	server.Do("DELETE", "/api/sessions/a", "", alice...)
	server.Do("PUT", "/api/sessions/b", "", alice...)
	frame := socket.Next()
	require.Equal(t, "b", frame.SessionID)
	require.NotContains(t, frame.Raw, `"threadIds"`)
}
