package pacing

import (
	goruntime "runtime"
	"slices"
	"sync"
	"time"
)

// Committing a session and writing to each of its readers
// cost about the same, one unit each, however many tokens they carry.
const (
	// unitsPerCore is what one core may spend each second before deltas are delayed.
	unitsPerCore = 24_000
	// commitUnits is the cost of a sync.
	commitUnits = 6
	// SharedUnits is what a database adds for each session: a lock, two rows, a notice and other
	// instances' reads. Asked for more, it saturates, and delay grows far past what waiting adds.
	SharedUnits = 9
	// maxDelay is the longest that a delta waits for others.
	maxDelay = 165 * time.Millisecond
	// unitTime is about what a unit takes. Writing to many readers takes long, and counts toward maxDelay.
	unitTime = 13 * time.Microsecond
	// TickEvery is the least time between commits of delayed deltas. A core can do nothing
	// else while it syncs, so a long line moves in larger steps: ticksPerWait in all.
	TickEvery    = 5 * time.Millisecond
	ticksPerWait = 16
	// The tokens of agents that stand in the line wait for no tick, so it can move in fewer steps.
	agentTicksPerWait = 9
	// batchSessions of the line go into one commit at most, so that even past capacity a command waits behind little.
	batchSessions = 1500
)

// Schedule decides when each session with something pending is committed.
//
// Commands and first tokens are urgent. Other deltas wait in line, and the line
// moves at a budgeted rate. Under the budget it is empty, so each token commits at
// once. Over it, the wait grows just as much as it must, more tokens merge, and the
// sessions spread evenly over the wait. Past maxDelay, the line moves faster instead.
type Schedule[S any] struct {
	budget float64 // units a second
	signal chan struct{}
	// Waking counts the agents that are [Released].
	Waking sync.WaitGroup

	mu      sync.Mutex
	urgent  []S
	delayed []delayedSession[S]
	// delayedUnits is the cost of all of delayed.
	delayedUnits int
	credit       float64
	last         time.Time
	// ticking says that the committer has a timer set for its next batch, and needs no signal.
	ticking bool
}

type delayedSession[S any] struct {
	session S
	since   time.Time
	units   int
}

// New makes a schedule with the budget of this machine.
func New[S any]() *Schedule[S] {
	// One goroutine commits, so more cores soon stop helping.
	cores := min(goruntime.GOMAXPROCS(0), 4)
	return &Schedule[S]{budget: float64(unitsPerCore * cores), signal: make(chan struct{}, 1), last: time.Now()}
}

func (q *Schedule[S]) notify() {
	select {
	case q.signal <- struct{}{}:
	default:
	}
}

// CommitNow has the session committed at once.
func (q *Schedule[S]) CommitNow(s *Slot[S]) {
	q.add(s, Urgent, &q.urgent)
	q.notify()
}

// CommitNextTick lets the session skip the line, but causes no commit of its own while the line moves.
func (q *Schedule[S]) CommitNextTick(s *Slot[S]) {
	ticking := q.add(s, Urgent, &q.urgent)
	if !ticking {
		q.notify()
	}
}

func (q *Schedule[S]) add(s *Slot[S], lane Lane, list *[]S) (ticking bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !s.in[lane] {
		s.in[lane], *list = true, append(*list, s.Session)
	}
	return q.ticking
}

// Delay puts the session in line at a cost of units, as if it had come that much earlier.
func (q *Schedule[S]) Delay(s *Slot[S], units int, early time.Duration) {
	if s.in[Delayed] {
		return
	}
	s.in[Delayed] = true
	q.mu.Lock()
	q.delayed = append(q.delayed, delayedSession[S]{s.Session, time.Now().Add(-early - time.Duration(units)*unitTime), units})
	q.delayedUnits += units
	idle := !q.ticking
	q.mu.Unlock()
	if idle {
		q.notify()
	}
}

// Signal receives when there is a batch to take before the next tick.
func (q *Schedule[S]) Signal() <-chan struct{} { return q.signal }

// SetBudget sets the units that may be spent each second before deltas are delayed.
func (q *Schedule[S]) SetBudget(units float64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.budget = units
}

// Batch holds the sessions whose time has come, by lane.
type Batch[S any] struct {
	Urgent, Delayed []S
	// NextTick is the time to the next batch, or 0 if no session is still in line.
	// NextAgentTick takes its place if the batch has released an agent.
	NextTick, NextAgentTick time.Duration
}

// TakeUrgent replaces a batch's urgent sessions with those that have come since.
func (q *Schedule[S]) TakeUrgent(b *Batch[S]) {
	clear(b.Urgent)
	q.mu.Lock()
	defer q.mu.Unlock()
	b.Urgent, q.urgent = q.urgent, b.Urgent[:0]
}

// Take gives the next batch. It reuses the slices of the last.
func (q *Schedule[S]) Take(b *Batch[S]) {
	q.TakeUrgent(b)
	clear(b.Delayed)
	q.mu.Lock()
	defer q.mu.Unlock()
	b.Delayed = b.Delayed[:0]

	now := time.Now()
	// A little slower than maxDelay needs, so that a steady line is delayed that long and only a burst is spread.
	rate := max(q.budget, float64(q.delayedUnits)/(maxDelay+4*TickEvery).Seconds())
	q.credit = min(q.credit+rate*now.Sub(q.last).Seconds(), rate*4*TickEvery.Seconds())
	q.last = now
	n := 0
	for ; n < min(len(q.delayed), batchSessions) && (q.credit > 0 || now.Sub(q.delayed[n].since) >= maxDelay); n++ {
		h := q.delayed[n]
		b.Delayed = append(b.Delayed, h.session)
		q.delayedUnits -= h.units
		q.credit = max(q.credit, 0) - float64(h.units)
	}
	if n > 0 {
		q.credit -= commitUnits
	}
	q.delayed = slices.Delete(q.delayed, 0, n)
	q.ticking = len(q.delayed) > 0
	switch {
	case !q.ticking:
		b.NextTick, b.NextAgentTick = 0, 0
	case n == batchSessions:
		b.NextTick, b.NextAgentTick = TickEvery, TickEvery
	default:
		wait := now.Sub(q.delayed[0].since)
		b.NextTick, b.NextAgentTick = max(TickEvery, wait/ticksPerWait), max(TickEvery, wait/agentTicksPerWait)
	}
}

// Loaded reports whether deltas are being delayed for longer than a few ticks.
func (q *Schedule[S]) Loaded() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.delayed) > 0 && time.Since(q.delayed[0].since) > 4*TickEvery
}
