package upstream

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// usageWait is how long a whole reply waits for its usage.
	usageWait = 5 * time.Second
	// closeWait is how long a finished stream waits for the end of the body, which
	// lets the connection be used again.
	closeWait = 200 * time.Millisecond
	paused    = -1
)

// watchdog cancels a request that makes no progress. A token costs it a clock
// reading: the timer is moved only when it fires.
type watchdog struct {
	start time.Time
	idle  time.Duration
	// last is the time of the latest progress since start, or paused.
	last  atomic.Int64
	fired atomic.Bool

	mu     sync.Mutex
	limit  time.Duration
	timer  *time.Timer
	cancel func() // nil once stopped
}

func newWatchdog(idle time.Duration, cancel func()) *watchdog {
	w := &watchdog{start: time.Now(), idle: idle, limit: idle, cancel: cancel}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(idle, w.check)
	return w
}

func (w *watchdog) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := time.Duration(w.last.Load())
	switch left := last + w.limit - time.Since(w.start); {
	case w.cancel == nil:
	case last == paused:
		w.timer.Reset(w.limit / 8)
	case left > 0:
		w.timer.Reset(left)
	default:
		w.fired.Store(true)
		w.cancel()
	}
}

// pause keeps the time that an event waits for our own disk or schedule from counting against the upstream.
func (w *watchdog) pause() (since int64) { return w.last.Swap(paused) }

func (w *watchdog) resume(since int64, progress bool) {
	if progress {
		since = int64(time.Since(w.start))
	}
	w.last.Store(since)
}

// expect sets the limit for a state. It is short once little is left to wait for.
func (w *watchdog) expect(state StreamState) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch state {
	case Whole:
		w.limit = min(w.idle, usageWait)
	case Done:
		w.limit = min(w.idle, closeWait)
	default:
		w.limit = w.idle
	}
	w.timer.Reset(w.limit)
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cancel = nil
	w.timer.Stop()
}
