package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/flap"
	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/stretchr/testify/require"
)

// quickFlap runs flap at a brisk pace, and gives its report if it printed one.
func quickFlap(t *testing.T, env []string, args ...string) (report flap.Report, stderr string, exitCode int) {
	t.Helper()
	args = append([]string{"flap", "--json", "--clients", "45", "--prompts", "6", "--lifetime", "200ms", "--think", "150ms"}, args...)
	stdout, stderr, exitCode := testkit.Run(t, env, args...)
	if stdout != "" {
		require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	}
	return report, stderr + report.Error, exitCode
}

func TestFlapIsCleanThroughDropsKillsAndRestarts(t *testing.T) {
	t.Parallel()
	args := []string{"--drops", "400", "--kills", "3", "--fault-every", "600ms", "--watch", "200ms"}
	if instance.Signals {
		args = append(args, "--roll", "--drain", "200ms")
	}
	// Its own instance must take neither the store nor the agent of a real one.
	store := t.TempDir()
	report, stderr, code := quickFlap(t, []string{"HOLDFAST_STORE=" + store, "HOLDFAST_AGENT=openai"}, args...)
	require.Zero(t, code, stderr)
	require.NoFileExists(t, store+"/FORMAT")
	require.Len(t, report.Drops, 4, "each kind of drop")
	require.GreaterOrEqual(t, report.Drops.Total(), int64(400))
	require.GreaterOrEqual(t, report.Faults["kill"], int64(3))
	require.Positive(t, report.Recoveries)
	require.Positive(t, report.Endings["completed"])
	require.NotEmpty(t, report.Samples)
	require.Positive(t, report.Samples[0].Goroutines)
}

func TestFlapUsesATokenAndLeavesARealServerAsItWas(t *testing.T) {
	t.Parallel()
	secret := []string{"HOLDFAST_JWT_SECRET=" + strings.Repeat("flap-secret-", 4)}
	server := testkit.Serve(t, secret)
	token, _, _ := testkit.Run(t, secret, "token", "--sub", "ada")
	bearer := []string{"Authorization", "Bearer " + strings.TrimSpace(token)}
	status, _ := server.Do(http.MethodPost, "/api/sessions/mine/prompt", `{"text":"hello"}`, bearer...)
	require.Equal(t, http.StatusAccepted, status)
	args := []string{"--url", strings.Replace(server.URL, "http", "ws", 1) + "/ws", "--clients", "9", "--drops", "40"}

	for _, env := range [][]string{nil, {"HOLDFAST_TOKEN=wrong"}} {
		_, stderr, code := quickFlap(t, env, args...)
		require.NotZero(t, code)
		require.Contains(t, stderr, "set HOLDFAST_TOKEN")
	}
	report, stderr, code := quickFlap(t, []string{"HOLDFAST_TOKEN=" + token}, args...)
	require.Zero(t, code, stderr)
	require.Positive(t, report.Events)

	var page protocol.SessionPage
	_, body := server.Do(http.MethodGet, "/api/sessions", "", bearer...)
	require.NoError(t, json.Unmarshal([]byte(body), &page))
	require.Len(t, page.Sessions, 1, "seed %d: %s", report.Seed, body)
	require.Equal(t, "mine", page.Sessions[0].SessionID)
}

func TestFlapCatchesInstancesThatShareNoStore(t *testing.T) {
	t.Parallel()
	a, b := testkit.Serve(t, nil), testkit.Serve(t, nil)
	report, stderr, code := quickFlap(t, nil, "--url", a.URL, "--url", b.URL, "--duration", "1m")
	require.Equal(t, 1, code, stderr)
	require.NotNil(t, report.Violation, stderr)
	require.Contains(t, stderr, fmt.Sprint("--seed ", report.Seed))
}

func TestFlapRefusesAnAgentThatIsNotTheDemo(t *testing.T) {
	t.Parallel()
	model := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the model was called") }))
	defer model.Close()
	server := testkit.Serve(t, nil, "--agent", "openai", "--agent-url", model.URL, "--model", "m")
	_, stderr, code := quickFlap(t, nil, "--url", server.URL)
	require.Equal(t, 1, code)
	require.Contains(t, stderr, `agent is "openai"`)
}

func TestFlapNamesTheFlagThatIsWrong(t *testing.T) {
	t.Parallel()
	other := httptest.NewServer(http.NotFoundHandler())
	defer other.Close()
	for args, want := range map[string]string{
		"--clients 0":                        "--clients",
		"--sessions 46":                      "--sessions",
		"--lifetime 0s":                      "--lifetime",
		"--instances 3":                      "HOLDFAST_FLAP_STORE",
		"--store data":                       "postgres://",
		"--url nowhere":                      "--url",
		"--url " + other.URL + " --kill":     "--kill",
		"--url " + other.URL + " --watch 1s": "--metrics-url",
		"--url " + other.URL:                 "no Holdfast server",
	} {
		_, stderr, code := quickFlap(t, nil, strings.Fields(args)...)
		require.Equal(t, 1, code, args)
		require.Contains(t, stderr, want, args)
	}
}
