package embedded

import (
	goruntime "runtime"
	"time"
)

// flushCategory is how Pebble marks the tables that a flush writes.
const flushCategory = "pebble-memtable-flush"

const (
	// A table works for at least one part in tableShare of the time that it has waited.
	// That is about what it takes to keep up with a full core.
	tableShare = 12
	// maxYield ends the wait for an idle moment.
	maxYield = 2 * time.Millisecond
	// idleYield is what a yield takes at most if nothing else had to run.
	idleYield = 10 * time.Microsecond
)

// yieldingFile is a table that a flush or a compaction writes, in the time that others
// leave. Go's scheduler gives a goroutine that never blocks 10 ms for each 61 turns of
// the others, which would stop thousands of streams for a whole flush.
type yieldingFile struct {
	guardedFile
	flush bool
	// busyUntil is the end of the table's share.
	busyUntil time.Time
}

func (f *yieldingFile) Write(p []byte) (int, error) {
	// A flush that is a whole memtable behind must hurry, or commits would stall on it.
	hurried := f.flush && f.store.unflushed.Load() > 1
	if began := time.Now(); !hurried && !began.Before(f.busyUntil) {
		var waited time.Duration
		for last := -idleYield; waited-last >= idleYield && waited < maxYield; last, waited = waited, time.Since(began) {
			goruntime.Gosched()
		}
		f.busyUntil = began.Add(waited + waited/tableShare)
	}
	return f.guardedFile.Write(p)
}
