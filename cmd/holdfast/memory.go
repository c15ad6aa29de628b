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
	leastGCPercent = 10
	// A heap is not collected before it has smallHeap. Go's own least is 4 MiB for each 100 of GOGC.
	smallHeap    = 48 << 20
	smallPercent = 100 * smallHeap / (4 << 20)
	// Past roomyHeap, garbage may grow only to scanFactor times what a collection must look into.
	// Buffers are not looked into, so a heap that is large because of them is cheap to collect.
	roomyHeap  = 128 << 20
	scanFactor = 8
	// Nor does garbage that comes slowly pile up. Collections may look into scanEachSecond
	// bytes a second, which takes about a thousandth of the time, and so does not show in a p99.
	scanEachSecond = 1 << 20
	leastGarbage   = 8 << 20
	// A second with less allocation than quietBytes is quiet, and worthBytes of garbage are worth a collection.
	quietBytes = 256 << 10
	worthBytes = 16 << 20
)

// tuneMemory lets the heap grow under load, and gives its garbage back to the
// system as soon as the load is over, which Go by itself does only after minutes.
func tuneMemory(ctx context.Context) {
	samples := []gometrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}}
	var last, before, released, rate, percent uint64
	adapts := os.Getenv("GOGC") == ""
	often, eachSecond := time.Tick(time.Second/10), time.Tick(time.Second)
	for {
		gometrics.Read(samples)
		allocated, live, scanned := samples[0].Value.Uint64(), samples[1].Value.Uint64(), samples[2].Value.Uint64()
		rate, last = max(10*(allocated-last), rate*3/4), allocated // it rises at once, and falls within a second
		if next := percentFor(live, scanned, rate); adapts && next != percent {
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

// percentFor gives the GOGC for a heap that grows by rate bytes a second. It moves in steps, since each change stops the world.
func percentFor(live, scanned, rate uint64) uint64 {
	garbage := max(roomyHeap-min(live, roomyHeap), scanFactor*scanned)
	if rate >= quietBytes { // a quiet server stays ready for a wave of reconnects
		garbage = min(garbage, max(scanned*rate/scanEachSecond, leastGarbage))
	}
	live = max(live, 1)
	percent := max(min(100*garbage/live, gcPercent), min(100*(smallHeap-min(live, smallHeap))/live, smallPercent))
	return max(percent-percent%leastGCPercent, leastGCPercent)
}
