package embedded_test

import (
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/holdfast-gateway/holdfast/runtime/store/storetest"
)

func TestADeltaAllocatesNothing(t *testing.T) {
	const sessions = 1000
	commit := storetest.Deltas(t, open(t, t.TempDir(), embedded.Options{}), sessions)
	// What is left belongs to the commit, and to Pebble's growing memtables.
	if allocations := testing.AllocsPerRun(10, commit); allocations > sessions/4 {
		t.Errorf("a commit of %d deltas made %v allocations", sessions, allocations)
	}
}

func BenchmarkDeltas(b *testing.B) { storetest.Benchmark(b, open(b, b.TempDir(), embedded.Options{})) }
