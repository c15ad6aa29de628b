//go:build unix

package e2e

import (
	"cmp"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/flap"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

// Flap kills, pauses and restarts three instances, while this test harms their
// database. HOLDFAST_TEST_FLAP replaces the flags that keep it short, as in
// "--kills 8 --clients 60". The run has to end within three minutes.
func TestPostgresFlapIsCleanThroughAllFaults(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	database := server.Database(t)
	link := pgtest.NewLink(t, database)
	size := cmp.Or(os.Getenv("HOLDFAST_TEST_FLAP"), "--kills 2 --clients 12 --fault-every 700ms --lease 1s --drain 300ms")

	var stdout, stderr string
	var code int
	done := make(chan struct{})
	go func() {
		defer close(done)
		stdout, stderr, code = testkit.Run(t, []string{"HOLDFAST_FLAP_STORE=" + link.URL},
			strings.Fields("flap --instances 3 --kill --pause --roll --json "+size)...)
	}()
	defer func() { <-done }()
	running := func() bool {
		select {
		case <-done:
			return false
		case <-time.After(200 * time.Millisecond):
			return true
		}
	}
	// Flap's clients come once all three have started, which they would not do without a database.
	for running() && pgtest.Query(t, database, `SELECT sum(n_tup_ins) > 0 FROM pg_stat_user_tables WHERE relname = 'blocks'`) != "t" {
	}
	listeners, restarts := 0, 0
	for round := 0; running(); round++ {
		link.LoseReply()
		if round%10 == 0 {
			listeners += len(pgtest.Query(t, database,
				`SELECT string_agg('x', '') FROM pg_stat_activity WHERE CASE WHEN query LIKE 'LISTEN%' THEN pg_terminate_backend(pid) END`))
		}
		if round%60 == 5 {
			server.Crash(t)
			server.Resume(t)
			restarts++
		}
	}

	require.Zero(t, code, stdout+stderr)
	var report flap.Report
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	_ = report.Print(t.Output())
	t.Logf("PostgreSQL crashed %d times, %d listeners were killed, and %d commits lost their reply", restarts, listeners, link.Lost())
	require.Len(t, report.Faults, 3)
	require.Positive(t, min(restarts, listeners, link.Lost(), int(report.Endings["completed"])))
}
