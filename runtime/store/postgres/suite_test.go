package postgres_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/holdfast-gateway/holdfast/runtime/store/storetest"
)

func TestMain(m *testing.M) {
	// Toxiproxy abandons a link's goroutines when its far end closes with data still on the way.
	const toxiproxy = "github.com/Shopify/toxiproxy/v2"
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(toxiproxy+"/toxics.(*ToxicStub).Run"), goleak.IgnoreAnyFunction(toxiproxy+".(*ToxicLink).read"))
}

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

func BenchmarkDeltas(b *testing.B) {
	storetest.Benchmark(b, open(b, pgtest.URL(b), postgres.Options{}))
}

func open(t testing.TB, url string, opts postgres.Options) *postgres.Store {
	t.Helper()
	s, err := postgres.Open(t.Context(), url, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func key(id string) runtime.Key { return runtime.Key{Space: "space", ID: id} }

// add appends a block to a session, and calls each of during while it holds the lock.
func add(ctx context.Context, s runtime.Store, id string, data []byte, during ...func()) error {
	c := &runtime.Change{Key: key(id)}
	err := s.Update(ctx, []*runtime.Change{c}, func(runtime.Tx) error {
		for _, f := range during {
			f()
		}
		c.Write, c.Blocks = runtime.WriteAll, []runtime.Block{{First: c.Record.Next, Last: c.Record.Next, Data: data}}
		c.Record.Next++
		copy(c.Record.Log[:], id)
		return nil
	})
	return errors.Join(err, c.Err)
}

func mustAdd(t *testing.T, s runtime.Store, id string) {
	t.Helper()
	if err := add(t.Context(), s, id, []byte("event")); err != nil {
		t.Fatal(err)
	}
}

func checkNext(t *testing.T, s runtime.Store, id string, want int64) {
	t.Helper()
	var records []runtime.Record
	eventually(t, "a read", func() (err error) {
		records, err = s.Records(t.Context(), []runtime.Key{key(id)})
		return err
	})
	if records[0].Next != want {
		t.Errorf("session %s has %d events, want %d", id, records[0].Next, want)
	}
}

func eventually(t *testing.T, what string, try func() error) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatalf("waiting for %s: %v", what, err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}
