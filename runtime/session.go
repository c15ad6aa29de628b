package runtime

import (
	"slices"
	"sync"
)

// session is a session's presence in memory. It is there only while it has
// readers, an execution, something to commit or recent events. Only the committer
// changes its record, state and tail, so they move in the order of the commits.
type session struct {
	mu  sync.Mutex
	key Key
	// state is nil until the record has been read.
	state  *state
	record Record
	tail   tail

	pending []input
	// drafting holds the text of the last of them, if that can still grow.
	drafting *draft
	// size is the weight of pending, and room tells an agent that waits that it fell.
	size int
	room sync.Cond
	// The session's places in the schedule, and whether the committer has it now.
	urgent, held, stale, committing bool
	// gone says that the session has left memory, and must be looked up again.
	gone bool
	// resting says that the runtime lists it as that.
	resting bool
	// waiters wait for the record to be read.
	waiters []chan<- loadResult

	// unsure holds the endings of a commit whose reply was lost.
	unsure *unsureCommit

	exec    *execution
	cursors []*Cursor
	// readers counts the cursors that were woken last. One that has stalled costs nothing, and is left out.
	readers int
}

// lock gives the session, with its mutex held. Release it with unlock.
func (rt *Runtime) lock(key Key) *session {
	for {
		rt.mu.Lock()
		s := rt.sessions[key]
		if s == nil {
			s = &session{key: key}
			s.room.L = &s.mu
			rt.sessions[key] = s
		}
		rt.mu.Unlock()
		if s.mu.Lock(); !s.gone {
			return s
		}
		s.mu.Unlock()
	}
}

// unlock releases the session's mutex, and lets it leave memory if nothing needs it.
func (rt *Runtime) unlock(s *session) {
	defer s.mu.Unlock()
	if s.exec != nil || len(s.cursors)+len(s.pending) > 0 || s.stale || s.committing || s.gone {
		return
	}
	rt.mu.Lock()
	defer rt.mu.Unlock()
	// In a shared store, each session in memory costs queries.
	if rt.shared != nil || !rt.recent.holds(s.tail) {
		s.gone = true
		delete(rt.sessions, s.key)
	} else if !s.resting {
		s.resting, rt.resting = true, append(rt.resting, restingSession{s, s.tail})
	}
}

// restingSession has the tail that its session had when it was listed.
type restingSession struct {
	session *session
	tail    tail
}

// forget lets old events leave memory, and the sessions that stayed for them.
func (rt *Runtime) forget() {
	rt.recent.expire()
	var over []*session
	rt.mu.Lock()
	rt.resting = slices.DeleteFunc(rt.resting, func(r restingSession) bool {
		held := rt.recent.holds(r.tail)
		if !held {
			over = append(over, r.session)
		}
		return !held
	})
	rt.mu.Unlock()
	for _, s := range over {
		s.mu.Lock()
		s.resting = false
		rt.unlock(s)
	}
}

// eachSession calls visit for each session in memory, with its mutex held.
func (rt *Runtime) eachSession(visit func(*session)) {
	rt.mu.Lock()
	all := make([]*session, 0, len(rt.sessions))
	for _, s := range rt.sessions {
		all = append(all, s)
	}
	rt.mu.Unlock()
	for _, s := range all {
		if s.mu.Lock(); !s.gone {
			visit(s)
		}
		s.mu.Unlock()
	}
}

// view reads the log as far as the session knows it. The mutex is held.
func (rt *Runtime) view(s *session) logView {
	v := logView{reader: rt.cfg.Store, key: s.key, log: s.record.Log, next: s.record.Next, state: s.state, recent: &rt.recent}
	// A shared store may have failed over to a copy that holds other events than were seen here.
	if rt.shared == nil {
		v.tail = s.tail
	}
	return v
}

// publish makes a durable record the session's own, with the events from seq first
// that came with it, and lets the execution follow. The mutex is held.
func (rt *Runtime) publish(s *session, record *Record, st *state, first int64, events []byte) {
	// A shared store may have gone back.
	if record.Log != s.record.Log || record.Next < s.tail.next {
		s.tail = tail{}
	}
	changed := st != s.state
	s.record, s.state = *record, st
	if len(events) > 0 {
		rt.recent.add(&s.tail, first, events)
	}
	if changed {
		rt.reconcile(s)
	}
}

// wake tells the readers to look, but not those who have yet to since the last time. The mutex is held.
func (s *session) wake() {
	s.readers = 0
	for _, c := range s.cursors {
		if !c.woken {
			c.woken = true
			s.readers++
			c.wake()
		}
	}
}

// inputBytes is the weight of an input without its contents.
const inputBytes = 128

// weight is about how much memory an input holds, and adds to a commit.
func (in *input) weight() int {
	n := inputBytes + len(in.text)
	switch op := in.op.(type) {
	case note:
		n += len(op.data.Value)
	case reportCall:
		n += len(op.Args)
	case callResult:
		n += len(op.output)
	}
	if p, ok := in.action.(*prompt); ok {
		n += 2*len(p.Frame.Text) + len(p.Frame.Context)
	}
	return n
}
