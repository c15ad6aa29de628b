package runtime_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/stretchr/testify/require"
)

// BenchmarkCommandsDuringCompaction times another session's commits just before a
// log of 300,000 one-event blocks is compacted, and while it is. The disk is not
// synced, so that its wait hides nothing. Run it with -benchtime 1x.
func BenchmarkCommandsDuringCompaction(b *testing.B) {
	const events = 300_000
	db, err := embedded.Open(b.TempDir(), embedded.Options{FS: unsynced{vfs.Default}})
	require.NoError(b, err)
	b.Cleanup(func() { _ = db.Close() })
	rt := runtimetest.Start(b, runtime.Config{Store: db, Agent: runtime.AgentFunc(narrate)})
	long, live := runtimetest.Open(b, rt, "long"), runtimetest.Open(b, rt, "live")
	live.Prompt("r", "hang")
	long.Prompt("r", fmt.Sprint("say ", events))
	long.Until(runtimetest.Ended("r"))
	loose := func() int64 {
		records, err := db.Records(b.Context(), []runtime.Key{long.Key})
		require.NoError(b, err)
		return records[0].Times[store.NeedsCompaction]
	}
	measure := func(name string, while func() bool) time.Duration {
		var took []time.Duration
		start := time.Now()
		for ; while(); time.Sleep(time.Millisecond) {
			began := time.Now()
			require.Nil(b, rt.Edit(b.Context(), live.Key, protocol.SessionEdit{Title: new(began.String())}, false))
			took = append(took, time.Since(began))
		}
		require.NotEmpty(b, took)
		slices.Sort(took)
		b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms-"+name)
		b.ReportMetric(took[len(took)-1].Seconds()*1000, "max-ms-"+name)
		return time.Since(start)
	}
	due := loose()
	measure("before", func() bool { return loose() == due })
	b.ReportMetric(events/measure("during", func() bool { return loose() != 0 }).Seconds(), "compacted-events/s")
}
