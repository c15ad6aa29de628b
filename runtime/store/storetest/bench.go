package storetest

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Deltas creates sessions with active runs in an empty store. It gives a
// function that commits one block of 300 bytes to each, as streaming does.
func Deltas(t testing.TB, s store.Store, sessions int) (commit func()) {
	t.Helper()
	data := bytes.Repeat([]byte("delta "), 50)
	changes := make([]*store.Change, sessions)
	for i := range changes {
		changes[i] = &store.Change{Key: key(fmt.Sprint(i)), Blocks: make([]store.Block, 1)}
	}
	ctx := t.Context()
	decide := func(store.Tx) error { //nolint:unparam // Update fixes the signature
		for i, c := range changes {
			c.Write = store.WriteProgress
			if !c.Known {
				c.Write, c.Record, c.Known = store.WriteAll, running(logID(i)), true
			}
			c.Blocks[0] = store.Block{First: c.Record.Next, Last: c.Record.Next, Data: data}
			c.Record.Next++
		}
		return nil
	}
	commit = func() {
		if err := s.Update(ctx, changes, decide); err != nil {
			t.Fatal(err)
		}
	}
	commit()
	return commit
}

// Benchmark measures an empty store's rate of deltas, in commits of 200 sessions.
func Benchmark(b *testing.B, s store.Store) {
	const sessions = 200
	commit := Deltas(b, s, sessions)
	b.ReportAllocs()
	for b.Loop() {
		commit()
	}
	b.ReportMetric(float64(b.N)*sessions/b.Elapsed().Seconds(), "blocks/s")
}
