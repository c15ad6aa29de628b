package postgres_test

import (
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/holdfast-gateway/holdfast/runtime/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// runSuite empties one database for each test, which is much faster than making a new one.
func runSuite(t *testing.T, url string) {
	storetest.Run(t, func(t *testing.T) storetest.Opener {
		pgtest.Query(t, url, "DROP SCHEMA IF EXISTS holdfast CASCADE")
		return func() (runtime.Store, error) {
			return postgres.Open(t.Context(), url, postgres.Options{Lease: time.Minute})
		}
	})
}

func TestSuite(t *testing.T) {
	t.Parallel()
	runSuite(t, pgtest.URL(t))
}

func TestSuiteThroughATransactionPooler(t *testing.T) {
	t.Parallel()
	runSuite(t, pgtest.Pooler(t, pgtest.URL(t)))
}
