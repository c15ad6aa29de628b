package runtime

import (
	goruntime "runtime"
	"slices"
	"sync"
	"time"
)

// The pace of deltas. Committing a session and writing to each of its readers
// cost about the same, one unit each, however many tokens they carry.
const (
	// unitsPerCore is what one core may spend each second before deltas are held.
	unitsPerCore = 24_000
	// commitUnits is the cost of a sync, and sharedUnits what a database adds for each session.
	commitUnits = 6
	sharedUnits = 2
	// maxHold is the longest that a delta waits for others.
	maxHold = 165 * time.Millisecond
	// unitTime is about what a unit takes. Writing to many readers takes long, and counts toward maxHold.
	unitTime = 13 * time.Microsecond
	// paceEvery is the least time between commits of held deltas. A core can do nothing
	// else while it syncs, so a long line moves in larger steps: pacesPerWait in all.
	paceEvery    = 5 * time.Millisecond
	pacesPerWait = 16
	// turnSessions of the line go into one commit at most, so that even past capacity a command waits behind little.
	turnSessions = 1500
)

// schedule decides when each session with something pending is committed.
//
// Commands and first tokens are urgent. Other deltas wait in line, and the line
// moves at a budgeted rate. Under the budget it is empty, so each token commits at
// once. Over it, the wait grows just as much as it must, more tokens merge, and the
// sessions spread evenly over the wait. Past maxHold, the line moves faster instead.
type schedule struct {
	budget float64 // units a second
	signal chan struct{}

	mu     sync.Mutex
	urgent []*session
	stale  []*session
	held   []heldSession
	// heldUnits is the cost of all of held.
	heldUnits int
	credit    float64
	last      time.Time
	// pacing says that the committer will look at held by itself.
	pacing bool
}

type heldSession struct {
	*session
	since time.Time
	units int
}

func newSchedule() *schedule {
	// One goroutine commits, so more cores soon stop helping.
	cores := min(goruntime.GOMAXPROCS(0), 4)
	return &schedule{budget: float64(unitsPerCore * cores), signal: make(chan struct{}, 1), last: time.Now()}
}

func (q *schedule) notify() {
	select {
	case q.signal <- struct{}{}:
	default:
	}
}

// hurry has the session committed now. Its mutex is held, as for pass, refresh and hold.
func (q *schedule) hurry(s *session) {
	q.add(s, &s.urgent, &q.urgent)
	q.notify()
}

// pass lets the session skip the line, but causes no commit of its own while the line moves.
func (q *schedule) pass(s *session) {
	if !q.add(s, &s.urgent, &q.urgent) {
		q.notify()
	}
}

// refresh has the session's record read again.
func (q *schedule) refresh(s *session) {
	q.add(s, &s.stale, &q.stale)
	q.notify()
}

func (q *schedule) add(s *session, listed *bool, list *[]*session) (pacing bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !*listed {
		*listed, *list = true, append(*list, s)
	}
	return q.pacing
}

// hold puts the session in line, as if it had come that much earlier.
func (q *schedule) hold(s *session, units int, early time.Duration) {
	if s.held {
		return
	}
	s.held = true
	q.mu.Lock()
	q.held = append(q.held, heldSession{s, time.Now().Add(-early - time.Duration(units)*unitTime), units})
	q.heldUnits += units
	idle := !q.pacing
	q.mu.Unlock()
	if idle {
		q.notify()
	}
}

// turn is the sessions whose time has come.
type turn struct {
	stale, urgent, held []*session
	// pace is the time to the next turn, or 0 if no session is still in line.
	pace time.Duration
}

// take gives the next turn. It reuses the slices of the last.
func (q *schedule) take(t *turn) {
	clear(t.stale)
	clear(t.urgent)
	clear(t.held)
	q.mu.Lock()
	defer q.mu.Unlock()
	t.stale, q.stale = q.stale, t.stale[:0]
	t.urgent, q.urgent = q.urgent, t.urgent[:0]
	t.held = t.held[:0]

	now := time.Now()
	// A little slower than maxHold needs, so that a steady line is held that long and only a burst is spread.
	rate := max(q.budget, float64(q.heldUnits)/(maxHold+4*paceEvery).Seconds())
	q.credit = min(q.credit+rate*now.Sub(q.last).Seconds(), rate*4*paceEvery.Seconds())
	q.last = now
	n := 0
	for ; n < min(len(q.held), turnSessions) && (q.credit > 0 || now.Sub(q.held[n].since) >= maxHold); n++ {
		h := q.held[n]
		t.held = append(t.held, h.session)
		q.heldUnits -= h.units
		q.credit = max(q.credit, 0) - float64(h.units)
	}
	if n > 0 {
		q.credit -= commitUnits
	}
	q.held = slices.Delete(q.held, 0, n)
	switch q.pacing = len(q.held) > 0; {
	case !q.pacing:
		t.pace = 0
	case n == turnSessions:
		t.pace = paceEvery
	default:
		t.pace = max(paceEvery, now.Sub(q.held[0].since)/pacesPerWait)
	}
}

// loaded reports whether deltas are being held for longer than a few turns.
func (q *schedule) loaded() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.held) > 0 && time.Since(q.held[0].since) > 4*paceEvery
}
