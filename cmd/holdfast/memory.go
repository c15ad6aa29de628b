package main

import (
	"context"
	"os"
	"runtime/debug"
	gometrics "runtime/metrics"
	"time"
)

const (
	// gcPercent makes collections rare, since each one delays all streams. GOGC overrides it.
	gcPercent = 200
	// A second with less allocation than quietBytes is quiet, and worthBytes of garbage are worth a collection.
	quietBytes = 256 << 10
	worthBytes = 16 << 20
)

// tuneMemory lets the heap grow under load, and gives its garbage back to the
// system as soon as the load is over, which Go by itself does only after minutes.
func tuneMemory(ctx context.Context) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	samples := []gometrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	var before, released uint64
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		gometrics.Read(samples)
		allocated, live := samples[0].Value.Uint64(), samples[1].Value.Uint64()
		if allocated-before < quietBytes && allocated-released > max(worthBytes, live/2) {
			debug.FreeOSMemory()
			released = allocated
		}
		before = allocated
	}
}
