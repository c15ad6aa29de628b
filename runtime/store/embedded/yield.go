package embedded

import (
	goruntime "runtime"
	"time"
)

// flushCategory is how Pebble marks the tables that a flush writes.
const flushCategory = "pebble-memtable-flush"

// yieldingFile is a table that a flush or a compaction writes. Go's scheduler gives a
// goroutine that never blocks 10 ms for each 61 turns of the others, which would
// stop thousands of streams for a whole flush. With a core to spare, a yield costs nothing.
type yieldingFile struct {
	guardedFile
	flush bool
	// busyUntil keeps a quarter of the core for the table under any load.
	busyUntil time.Time
}

func (f *yieldingFile) Write(p []byte) (int, error) {
	const yields = 4
	// A flush that is a whole memtable behind must hurry, or commits would stall on it.
	hurried := f.flush && f.store.unflushed.Load() > 1
	if began := time.Now(); !hurried && !began.Before(f.busyUntil) {
		for i := 0; i < yields && time.Since(began) < time.Millisecond; i++ {
			goruntime.Gosched()
		}
		f.busyUntil = time.Now().Add(time.Since(began) / 3)
	}
	return f.guardedFile.Write(p)
}
