package main

import (
	"context"
	"os"
	"runtime/debug"
	gometrics "runtime/metrics"
	"time"
)

const (
	// gcPercent makes collections rare, since each one delays all streams. GOGC overrides it, and leastGCPercent.
	gcPercent      = 200
	leastGCPercent = 25
	// Past roomyHeap, garbage may grow only to scanFactor times what a collection must look into.
	// Buffers are not looked into, so a heap that is large because of them is cheap to collect.
	roomyHeap  = 128 << 20
	scanFactor = 8
	// A second with less allocation than quietBytes is quiet, and worthBytes of garbage are worth a collection.
	quietBytes = 256 << 10
	worthBytes = 16 << 20
)

// tuneMemory lets the heap grow under load, and gives its garbage back to the
// system as soon as the load is over, which Go by itself does only after minutes.
func tuneMemory(ctx context.Context) {
	samples := []gometrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}}
	var before, released, percent uint64
	adapts := os.Getenv("GOGC") == ""
	often, eachSecond := time.Tick(100*time.Millisecond), time.Tick(time.Second)
	for {
		gometrics.Read(samples)
		allocated, live, scanned := samples[0].Value.Uint64(), samples[1].Value.Uint64(), samples[2].Value.Uint64()
		if next := percentFor(live, scanned); adapts && next != percent {
			percent = next
			debug.SetGCPercent(int(percent))
		}
		select {
		case <-ctx.Done():
			return
		case <-often:
		case <-eachSecond:
			if allocated-before < quietBytes && allocated-released > max(worthBytes, live/2) {
				debug.FreeOSMemory()
				released = allocated
			}
			before = allocated
		}
	}
}

// percentFor gives the GOGC for a heap. It moves in steps, since each change stops the world.
func percentFor(live, scanned uint64) uint64 {
	garbage := max(roomyHeap-min(live, roomyHeap), scanFactor*scanned)
	percent := 100 * garbage / max(live, 1)
	return min(max(percent-percent%leastGCPercent, leastGCPercent), gcPercent)
}
