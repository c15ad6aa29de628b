//go:build unix

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit/ownagent"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/stretchr/testify/require"
)

func TestAnAISDKRouteSurvives(t *testing.T) {
	t.Parallel()
	for version, source := range map[string]string{"7": "examples/ai-sdk-route/serve.ts", "6": "test/support/route-v6.js"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			client, bundle := filepath.Join(testkit.Root(), "clientjs"), filepath.Join(t.TempDir(), "route.cjs")
			build := exec.Command(filepath.Join(client, "node_modules/.bin/esbuild"), source, "--bundle", "--platform=node", "--outfile="+bundle)
			build.Dir = client
			output, err := build.CombinedOutput()
			require.NoError(t, err, "%s", output)
			ownagent.Check(t, ownagent.Agent{Kind: "ai-sdk", Path: "/api/chat", Args: []string{"node", bundle}})
		})
	}
}

func TestAClaimOverHTTP(t *testing.T) {
	t.Parallel()
	tickets := make(chan string, 1)
	route := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, `data: {"type":"tool-input-available","toolCallId":"ended","toolName":"t","input":{}}

data: {"type":"tool-output-available","toolCallId":"ended","output":7}

data: {"type":"tool-input-available","toolCallId":"open","toolName":"t","input":{}}

data: {"type":"tool-input-available","toolCallId":"batched","toolName":"t","input":{}}

`)
		_ = http.NewResponseController(w).Flush()
		tickets <- r.Header.Get("Holdfast-Ticket")
		<-r.Context().Done()
	}))
	t.Cleanup(route.Close)
	server := testkit.Serve(t, []string{"HOLDFAST_JWT_SECRET=" + accessSecret}, "--agent", "ai-sdk", "--agent-url", route.URL)
	user := tokenOf(t, gateway.Principal{Sub: "ann/é", Space: "ann/é"})
	status, body := server.Do("POST", "/api/sessions/a/prompt", `{"text":"go"}`, bearer(user)...)
	require.Equal(t, http.StatusAccepted, status, body)
	ticket := <-tickets

	const operation = "openapi.json#/paths/~1api~1claim/post"
	entry := func(ticket, call, claimID string) string {
		return fmt.Sprintf(`{"ticket":%q,"call":%q,"claimId":%q}`, ticket, call, claimID)
	}
	batch := func(entries ...string) string { return "[" + strings.Join(entries, ",") + "]" }
	for _, c := range []struct {
		token, body string
		status      int
		answer      string
	}{
		{"", `{"call":"open"}`, 401, "unauthorized"},
		{user, `{"call":"open"}`, 401, "unauthorized"},
		{ticket, `{"claimId":"1"}`, 400, "bad_frame"},
		{ticket, `{"call":1}`, 400, "bad_frame"},
		{ticket, `{"call":"` + strings.Repeat("x", 70_000) + `"}`, 413, "too_large"},
		{ticket, `{"call":"open","claimId":"1"}`, 200, `"granted":true`},
		{ticket, `{"call":"open"}`, 200, `"granted":false`},
		{ticket, `{"call":"ended"}`, 200, `"granted":false,"result":{"status":"completed","output":7}`},
		{ticket, batch(entry(user, "batched", "2"), entry("", "batched", "2")), 200, "[false,false]"},
		{"", batch(entry(ticket, "batched", "")), 400, "bad_frame"},
		{"", batch(slices.Repeat([]string{entry(ticket, "batched", "2")}, 33)...), 400, "bad_frame"},
		{"", batch(entry(ticket, "never named", "3"), entry(ticket, "batched", "3"), entry(ticket, "open", "3")), 200, "[false,"},
		{ticket, `{"call":"batched","claimId":"2"}`, 200, `"granted":false`},
		{"", batch(entry(ticket, "batched", "3"), entry(ticket, "open", "3"), entry(ticket, "ended", "3")), 200, ",false,false]"},
		{ticket, `{"call":"batched","claimId":"3"}`, 200, `"granted":true`},
		{ticket, `{"call":"never named"}`, 200, `"granted":false`},
	} {
		status, body := server.Do("POST", "/api/claim", c.body, bearer(c.token)...)
		require.Equal(t, c.status, status, body)
		require.Contains(t, body, c.answer)
		if status == http.StatusOK {
			require.NoError(t, schemaAt(t, operation+"/requestBody/content/application~1json/schema")(c.body))
			require.NoError(t, schemaAt(t, operation+"/responses/200/content/application~1json/schema")(body))
		}
	}
	require.Eventually(t, func() bool { // On a slow machine, a batch may end before its commit.
		_, body := server.Do("POST", "/api/claim", batch(entry(ticket, "batched", "4"), entry(ticket, "batched", "3")))
		return strings.TrimSpace(body) == "[false,true]"
	}, time.Minute, 10*time.Millisecond)
	status, _ = server.Do("GET", "/api/sessions/a", "", bearer(ticket)...)
	require.Equal(t, http.StatusUnauthorized, status, "a ticket is good for nothing else")
	require.NotContains(t, server.Log(), ticket)
}
