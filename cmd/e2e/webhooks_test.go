package e2e

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/flap"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var webhookSecret = "whsec_" + base64.StdEncoding.EncodeToString([]byte("a secret of the webhooks' tests"))

// receiver is a back end that verifies each webhook with the Standard Webhooks library, and against the schema.
type receiver struct {
	// flags make a server send to it.
	flags []string

	mu sync.Mutex
	// bodies holds each body by its id, and taken each session's webhooks in the order in which they first succeeded.
	bodies   map[string]string
	taken    map[string][]runtime.Webhook
	failures map[string]int
}

// newReceiver answers 500 when fails says so, which is told how often that webhook has failed.
func newReceiver(t *testing.T, fails func(before int) bool) *receiver {
	verifier, err := standardwebhooks.NewWebhook(webhookSecret)
	require.NoError(t, err)
	validate := schemaAt(t, "protocol.schema.json#/$defs/webhook")
	r := &receiver{bodies: map[string]string{}, taken: map[string][]runtime.Webhook{}, failures: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		if err != nil {
			return // its sender was killed
		}
		h := runtime.Webhook{ID: req.Header.Get("webhook-id")}
		assert.NoError(t, cmp.Or(verifier.Verify(body, req.Header), validate(string(body)), json.Unmarshal(body, &h)), "%s", body)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.bodies[h.ID] = cmp.Or(r.bodies[h.ID], string(body))
		assert.Equal(t, r.bodies[h.ID], string(body), "an id has one body")
		if taken := r.taken[h.Data.SessionID]; fails(r.failures[h.ID]) {
			r.failures[h.ID]++
			w.WriteHeader(http.StatusInternalServerError)
		} else if !slices.ContainsFunc(taken, func(other runtime.Webhook) bool { return other.ID == h.ID }) {
			r.taken[h.Data.SessionID] = append(taken, h)
		}
	}))
	t.Cleanup(server.Close)
	r.flags = []string{"--webhook-url", server.URL, "--hook-secret-file", agentFile(t, "secret", webhookSecret), "--metrics-listen", "127.0.0.1:0", "--lease", "1s"}
	return r
}

func (r *receiver) serve(t *testing.T, store string) *testkit.Server {
	return testkit.Serve(t, nil, append([]string{"--store", store}, r.flags...)...)
}

func (r *receiver) of(sessionID string) []runtime.Webhook {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.taken[sessionID])
}

// awaitDelete gives a session's webhooks, once the last of them has come.
func (r *receiver) awaitDelete(t *testing.T, sessionID string) (got []runtime.Webhook) {
	t.Helper()
	require.Eventually(t, func() bool {
		got = r.of(sessionID)
		return len(got) > 0 && got[len(got)-1].Type == "session.deleted"
	}, 3*testkit.Patience, 20*time.Millisecond, "session %s", sessionID)
	return got
}

// requireWebhooksOf checks that a deleted session's webhooks are those of its log, in its order.
func requireWebhooksOf(t *testing.T, events []protocol.Event, got []runtime.Webhook) (tokens int64) {
	var want, have []runtime.WebhookData
	usage := map[string][]protocol.Usage{}
	for _, e := range events {
		data := runtime.WebhookData{Space: "local", SessionID: e.SessionID, RunID: e.Data.RunID, User: "local"}
		switch {
		case e.Type == protocol.RunUsage:
			sum := append(usage[data.RunID], protocol.Usage{Model: "demo", Estimated: true})[:1]
			sum[0].InputTokens += e.Data.InputTokens
			sum[0].OutputTokens += e.Data.OutputTokens
			usage[data.RunID], tokens = sum, tokens+e.Data.OutputTokens
		case e.Type == protocol.ApprovalRequested:
			data.ApprovalID, data.ExpiresAt = e.Data.ApprovalID, e.Data.ExpiresAt
			want = append(want, data)
		case rtest.Ended(data.RunID)(e):
			data.Agent, data.Outcome, data.Code = "demo", strings.TrimPrefix(e.Type, "run."), e.Data.Code
			data.Usage = append([]protocol.Usage{}, usage[data.RunID]...)
			want = append(want, data)
		}
	}
	for _, h := range got[:len(got)-1] {
		have = append(have, h.Data)
	}
	require.Equal(t, want, have)
	return tokens
}

// Flap deletes each session as soon as it has read its log, so many are gone before their webhooks have been delivered.
func TestWebhooksOfEachRunArriveThroughKillsAndAFailingReceiver(t *testing.T) {
	t.Parallel()
	for name, instances := range map[string]int{"embedded": 1, "postgres": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := flap.Config{
				Program: testkit.Binary(t), Store: filepath.Join(t.TempDir(), "store"), Instances: instances, Lease: time.Second, Drain: time.Second,
				Faults: []flap.Fault{flap.Kill}, FaultEvery: 700 * time.Millisecond, Kills: 3, Patience: testkit.Patience,
				Seed: 1 + rand.Uint64N(1e9), Clients: 12, Sessions: 6, Prompts: 3, Lifetime: 500 * time.Millisecond, Think: 200 * time.Millisecond,
				Progress: func(float64, string) {},
			}
			mostInARow := 3 // which bounds the wait for the last retry
			if os.Getenv("HOLDFAST_TEST_LONG") != "" {
				cfg.Kills, cfg.Clients, cfg.Sessions, cfg.FaultEvery, mostInARow = 40, 60, 30, 1500*time.Millisecond, 7
			}
			if instances > 1 {
				cfg.Store = pgtest.URL(t)
			}
			t.Logf("seed %d", cfg.Seed)
			random := rand.New(rand.NewPCG(cfg.Seed, 0))
			r := newReceiver(t, func(before int) bool { return before < mostInARow && random.IntN(3) == 0 })
			var logs sync.Map
			cfg.Flags, cfg.Audited = r.flags, func(id string, events []json.RawMessage) { logs.Store(id, events) }
			report, err := flap.Run(t.Context(), cfg)
			require.NoError(t, err)

			r.serve(t, cfg.Store) // flap ends by killing its instances
			tokens := int64(0)
			for id, log := range logs.Range {
				var events []protocol.Event
				require.NoError(t, json.Unmarshal(protocol.AppendJSON(nil, log), &events))
				if len(events) > 0 {
					tokens += requireWebhooksOf(t, events, r.awaitDelete(t, id.(string)))
				}
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			t.Logf("%d kills, %d recoveries, %d webhooks, %d of which failed, and %d output tokens", report.Faults["kill"], report.Recoveries, len(r.bodies), len(r.failures), tokens)
			require.Len(t, slices.Concat(slices.Collect(maps.Values(r.taken))...), len(r.bodies), "each id that was sent was taken")
			require.Positive(t, tokens)
		})
	}
}

// copies gives a backup and an import of a store.
func copies(t *testing.T, store string) []string {
	dir := t.TempDir()
	backup, imported, file := filepath.Join(dir, "backup"), filepath.Join(dir, "imported"), filepath.Join(dir, "file")
	if strings.HasPrefix(store, "postgres") {
		backup = pgtest.URL(t)
		for _, args := range [][]string{{"pg_dump", "--schema=holdfast", "-Fc", "--file=" + file + ".dump", store}, {"pg_restore", "--no-owner", "--dbname=" + backup, file + ".dump"}} {
			out, err := exec.Command(pgtest.Program(t, args[0]), args[1:]...).CombinedOutput()
			require.NoError(t, err, string(out))
		}
	} else {
		archiveRun(t, store, "backup", backup)
	}
	archiveRun(t, store, "export", file)
	archiveRun(t, imported, "import", file)
	return []string{backup, imported}
}

func TestWebhooksWaitForTheirReceiverInTheOriginalAndInNoCopy(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, store string) {
		var up atomic.Bool
		r := newReceiver(t, func(int) bool { return !up.Load() })
		server := r.serve(t, store)
		socket := server.Dial()
		socket.Do(promptOf("kept", "r1", "/stream 1 0"))
		socket.Do(promptOf("kept", "r2", "/approve"))
		socket.Until(rtest.Is(protocol.ApprovalRequested))
		socket.Do(promptOf("gone", "r1", "/stream 100000 100"))
		socket.Until(func(e protocol.Event) bool { return e.SessionID == "gone" && e.Type == protocol.MessageDelta })
		server.Do("DELETE", "/api/sessions/gone", "")
		require.Eventually(t, func() bool {
			m := metricsOf(t, server)
			return m["holdfast_webhook_backlog"] == 4 && m["holdfast_webhook_backlog_age_seconds"] > 0 && m[`holdfast_webhook_deliveries_total{outcome="failed"}`] >= 2
		}, testkit.Patience, 50*time.Millisecond)
		server.Kill()

		// A session's webhooks come in order, so any that a copy held would come before this delete.
		for _, copied := range copies(t, store) {
			other := newReceiver(t, func(int) bool { return false })
			other.serve(t, copied).Do("DELETE", "/api/sessions/kept", "")
			require.Len(t, other.awaitDelete(t, "kept"), 1)
			require.Empty(t, other.of("gone"))
		}

		up.Store(true)
		server.Start()
		gone := r.awaitDelete(t, "gone")
		require.Len(t, gone, 2)
		require.Equal(t, "cancelled", gone[0].Data.Outcome)
		require.Positive(t, gone[0].Data.Usage[0].OutputTokens, "a run that is deleted as it streams is billed")
		require.Eventually(t, func() bool {
			m := metricsOf(t, server)
			return m[`holdfast_webhook_deliveries_total{outcome="delivered"}`] >= 4 && m["holdfast_webhook_backlog"]+m["holdfast_webhook_backlog_age_seconds"] == 0
		}, testkit.Patience, 50*time.Millisecond)
		require.Len(t, r.of("kept"), 2)
	})
}

func onBothStores(t *testing.T, test func(t *testing.T, store string)) {
	t.Run("embedded", func(t *testing.T) { test(t, filepath.Join(t.TempDir(), "store")) })
	t.Run("postgres", func(t *testing.T) { test(t, pgtest.URL(t)) })
}

func TestWebhooksNeedAnAddressAndASecretThatCanWork(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]string{"http://127.0.0.1:1": "HOLDFAST_HOOK_SECRET", "backend/hooks": "http://"} {
		_, stderr, code := testkit.Run(t, nil, "serve", "--listen", "127.0.0.1:0", "--webhook-url", address)
		require.Equal(t, 1, code)
		require.Contains(t, stderr, "--webhook-url")
		require.Contains(t, stderr, want)
	}
}
