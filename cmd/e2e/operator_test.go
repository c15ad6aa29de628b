//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func TestAnAdminFindsOpensCancelsAndErasesAndEachActIsLogged(t *testing.T) {
	listOnEachStore(t, func(t *testing.T, newStore func() string) {
		server, alice, neighbour := serveWithAuth(t, "--store", newStore()), asUser(t, "a"), asUser(t, "ab")
		token, stderr, exitCode := testkit.Run(t, []string{"HOLDFAST_JWT_SECRET=" + accessSecret}, "token", "--sub", "root", "--access", "admin")
		require.Zero(t, exitCode, stderr)
		root := bearer(strings.TrimSpace(token))
		listOneOfEach(server.Dial(alice...))
		other := server.Dial(neighbour...)
		other.Do(promptOf("waiting", "r1", "/approve"))
		other.Until(rtest.Is(protocol.ApprovalRequested))

		for query, want := range map[string]string{
			"status=":        "user:ab/waiting user:a/running user:a/waiting user:a/failed user:a/done",
			"status=waiting": "user:ab/waiting user:a/waiting", "status=running": "user:a/running",
			"status=failed": "user:a/running user:a/failed", "status=waiting&space=user:a": "user:a/waiting",
		} {
			require.Equal(t, want, listIDs(t, server, "/api/admin/sessions?"+query, root...), query)
		}
		require.Len(t, listRows(t, server, "/api/sessions?space=user:a", root...)[0].ThreadIDs, 1)
		require.Empty(t, listRows(t, server, "/api/sessions?", alice...)[0].ThreadIDs)

		socket := testkit.Dial(t, server.URL+"/ws?space=user:a", nil)
		answer := socket.Do(authOf(strings.TrimSpace(token)))
		require.Equal(t, "admin user:a", answer.Access+" "+answer.Space)
		socket.Do(resumeOf("running", -1))
		socket.Do(`{"type":"cancel","sessionId":"running"}`)
		socket.Until(rtest.Is(protocol.RunCancelled))

		for i := range 150 {
			server.Do("PUT", fmt.Sprint("/api/sessions/s", i), "", alice...)
		}
		for _, query := range []string{"", "?space=", "?space=user:a&status=failed", "?space=user:a&space=user:ab"} {
			status, body := server.Do("DELETE", "/api/admin/space"+query, "", root...)
			require.Equal(t, http.StatusBadRequest, status, body)
		}
		status, body := server.Do("DELETE", "/api/admin/space?space=user:a", "", root...)
		require.Equal(t, http.StatusNoContent, status, body)
		require.Empty(t, listIDs(t, server, "/api/sessions?", alice...))
		require.Equal(t, "user:ab/waiting", listIDs(t, server, "/api/admin/sessions?", root...))

		server.Do("PUT", "/api/sessions/mine?space=user:root", "", root...)
		server.Stop()
		for _, line := range []string{
			`"act":"GET /api/admin/sessions",`, `"act":"resume","space":"user:a","session":"running"`,
			`"act":"cancel","space":"user:a","session":"running"`, `"act":"DELETE /api/admin/space","space":"user:a"`,
		} {
			require.Contains(t, server.Log(), `"user":"root",`+line)
		}
		require.NotContains(t, server.Log(), "user:root", "an act in one's own space is not logged")
	})
}

func TestASocketInAnothersSpaceClosesWhenItsTokenStopsBeingAnAdmins(t *testing.T) {
	t.Parallel()
	server := serveWithAuth(t)
	socket := testkit.Dial(t, server.URL+"/ws?space=team", &websocket.DialOptions{HTTPHeader: http.Header{"Authorization": asAdmin(t)[1:]}})
	require.Equal(t, "admin team", socket.Hello.Access+" "+socket.Hello.Space)
	socket.Do(authOf(tokenOf(t, gateway.Principal{Sub: "root", Admin: true, Expires: time.Now().Add(2 * time.Hour)})))
	require.Equal(t, protocol.Forbidden, codeOf(socket.Ask(authOf(tokenOf(t, gateway.Principal{Sub: "root"}))).Raw))
	require.Equal(t, websocket.StatusCode(protocol.CloseUnauthorized), socket.Closed())
}

func TestWithNoAuthTheOneUserIsAnAdminOfItsOwnSpaceAlone(t *testing.T) {
	t.Parallel()
	shared := serveWithAuth(t)
	shared.Do("PUT", "/api/sessions/hers", "", asUser(t, "alice")...)
	shared.Stop()
	server := testkit.Serve(t, nil, "--store", shared.Store)
	require.Equal(t, "admin", server.Dial().Hello.Access)
	server.Do("PUT", "/api/sessions/mine?space=local", `{"metadata":{"admin.plan":"gold"}}`)
	require.Equal(t, "local/mine", listIDs(t, server, "/api/admin/sessions?"))
	for _, request := range [][2]string{{"GET", "/ws"}, {"GET", "/api/sessions/hers"}, {"GET", "/api/admin/sessions"}, {"DELETE", "/api/admin/space"}} {
		status, body := server.Do(request[0], request[1]+"?space=user:alice", "")
		require.Equal(t, http.StatusForbidden, status, body)
	}
}

func TestAnAdminIsExemptFromAUsersRateLimit(t *testing.T) {
	t.Parallel()
	server := serveWithAuth(t, "--max-commands-per-second", "1")
	refusals := func(auth []string) (n int) {
		socket := server.Dial(auth...)
		for range 200 {
			socket.Send(`{"type":"cancel","sessionId":"a"}`)
		}
		for range 200 {
			if codeOf(socket.Answer().Raw) == protocol.RateLimited {
				n++
			}
		}
		return n
	}
	require.Zero(t, refusals(asAdmin(t)))
	require.NotZero(t, refusals(asUser(t, "alice")))
}
