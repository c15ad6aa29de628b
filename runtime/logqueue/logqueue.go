// Package logqueue stands between a logger and code that must not wait for it, as
// it would when nobody reads standard error. It imports nothing else of Holdfast's.
package logqueue

import (
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/tidwall/gjson"
)

const (
	// queueBytes holds the last lines of about 30,000 runs. Lines that find no room are dropped.
	queueBytes = 8 << 20
	// lineCost is what a waiting line takes beside its text.
	lineCost = 96
	// flushTimeout is all that a log that is blocked can add to a shutdown.
	flushTimeout = time.Second
	// lateAfter is the wait from which a line says how long it waited, since the target stamps its time.
	lateAfter = time.Second
)

// Queue passes lines on to a target, in order, from a goroutine that runs only while
// some wait. The target's fields, hooks and sampler apply to them.
type Queue struct {
	target zerolog.Logger

	mu    sync.Mutex
	lines []line
	size  int
	// dropped counts all lines that found no room, and unreported those since the newest line that did.
	dropped, unreported int64
	// drained is closed once no line waits. It is nil while the goroutine does not run.
	drained chan struct{}
}

type line struct {
	level zerolog.Level
	json  string
	time  time.Time
	// droppedBefore counts the lines between this one and the one before it.
	droppedBefore int64
}

// New gives a logger that never blocks, and the queue through which it writes to target.
func New(target zerolog.Logger) (zerolog.Logger, *Queue) {
	q := &Queue{target: target}
	return zerolog.New(writer{q}).Level(target.GetLevel()), q
}

// Flush waits until the target has taken each line, but no longer than a second.
func (q *Queue) Flush() {
	q.mu.Lock()
	drained := q.drained
	q.mu.Unlock()
	if drained == nil {
		return
	}
	select {
	case <-drained:
	case <-time.After(flushTimeout):
	}
}

// Dropped counts the lines that have found no room. The target hears of them too, where they are missing.
func (q *Queue) Dropped() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.dropped
}

type writer struct{ q *Queue }

func (w writer) Write(p []byte) (int, error) { return w.WriteLevel(zerolog.NoLevel, p) }

func (w writer) WriteLevel(level zerolog.Level, p []byte) (int, error) {
	q := w.q
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.size+len(p)+lineCost > queueBytes {
		q.dropped++
		q.unreported++
	} else {
		q.lines = append(q.lines, line{level, string(p), time.Now(), q.unreported})
		q.size, q.unreported = q.size+len(p)+lineCost, 0
	}
	if q.drained == nil {
		q.drained = make(chan struct{})
		go q.drain()
	}
	return len(p), nil
}

func (q *Queue) drain() {
	for {
		l, ok := q.take()
		if !ok {
			return
		}
		if l.droppedBefore > 0 {
			q.target.Error().Int64("lines", l.droppedBefore).Msg("log lines were dropped here, since the log did not take them in time")
		}
		if l.json != "" {
			q.pass(l)
		}
	}
}

// take gives the oldest line, or an empty one that only tells of those dropped after the newest.
func (q *Queue) take() (l line, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case len(q.lines) > 0:
		l, q.lines[0] = q.lines[0], line{}
		q.lines, q.size = q.lines[1:], q.size-len(l.json)-lineCost
	case q.unreported > 0:
		l.droppedBefore, q.unreported = q.unreported, 0
	default:
		close(q.drained)
		q.lines, q.drained = nil, nil
		return l, false
	}
	return l, true
}

// pass logs a line again, field by field, since a zerolog.Logger does not give away its writer.
func (q *Queue) pass(l line) {
	event, message := q.target.WithLevel(l.level), ""
	for name, value := range gjson.Parse(l.json).ForEach {
		switch name.Str {
		case zerolog.LevelFieldName:
		case zerolog.MessageFieldName:
			message = value.Str
		default:
			event.RawJSON(name.Str, []byte(value.Raw))
		}
	}
	if waited := time.Since(l.time); waited >= lateAfter {
		event.Int64("delayed_ms", waited.Milliseconds())
	}
	event.Msg(message)
}
