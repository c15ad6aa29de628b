package runtime

import (
	"slices"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/internal/pacing"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// session is a session's presence in memory. It is there only while it has
// readers, an execution, something to commit or recent events. Its record,
// state and tail move together, after a commit or a refresh.
type session struct {
	mu  sync.Mutex
	key Key
	// state is nil until the record has been read.
	state  *machine.State
	record store.Record
	tail   eventlog.Tail
	// published counts the records that it has had. epoch counts those that may not have
	// followed from the one before, as after a failover.
	published, epoch int

	pending []pendingInput
	// drafting holds the text of the last of them, if that can still grow.
	drafting *draft
	// size is the weight of pending, and room tells an agent that waits that it fell.
	size int
	room sync.Cond
	slot pacing.Slot[*session]
	// committing is set while the session is part of a commit.
	committing bool
	// refreshing is set while it waits for a read of its record, and stale if it needs another after that.
	refreshing, stale bool
	// suspended is set while work is done for the first pending input. The others wait behind it.
	suspended bool
	// gone says that the session has left memory, and must be looked up again.
	gone bool
	// resting is set by unlock while the session is in the runtime's list of those that stay only
	// for their recent events. forget clears it.
	resting bool
	// waiters wait for the record to be read.
	waiters []chan<- loadResult

	// unsure holds the endings of a commit whose reply was lost.
	unsure *unsureCommit

	held machine.Held
	// reconciled is the last state that the execution was made to follow.
	reconciled *machine.State
	exec       *execution
	cursors    []*Cursor
	// readers counts the cursors that were woken last. One that has stalled costs nothing, and is left out.
	readers int
}

// pendingInput is an input that waits for its commit.
type pendingInput struct {
	machine.Input
	// done gets the answer after the commit. It runs under the session's mutex, and must not block.
	done func(protocol.Answer)
	// tries counts the commits that held it and failed.
	tries int
}

// lock gives the session, with its mutex held. Release it with unlock.
func (rt *Runtime) lock(key Key) *session {
	for {
		rt.mu.Lock()
		s := rt.sessions[key]
		if s == nil {
			s = &session{key: key}
			s.room.L, s.slot.Session = &s.mu, s
			rt.sessions[key] = s
			rt.recent.Sessions.Add(1)
		}
		rt.mu.Unlock()
		s.mu.Lock()
		if !s.gone {
			return s
		}
		s.mu.Unlock()
	}
}

// unlock releases the session's mutex, and lets it leave memory if nothing needs it.
func (rt *Runtime) unlock(s *session) {
	defer s.mu.Unlock()
	if s.exec != nil || len(s.cursors)+len(s.pending) > 0 || s.refreshing || s.committing || s.gone {
		return
	}
	rt.mu.Lock()
	defer rt.mu.Unlock()
	// In a shared store, each session in memory costs queries.
	if rt.shared != nil || !rt.recent.Holds(s.tail) {
		s.gone = true
		delete(rt.sessions, s.key)
		rt.recent.Sessions.Add(-1)
	} else if !s.resting {
		s.resting, rt.resting = true, append(rt.resting, restingSession{s, s.tail})
	}
}

// restingSession is a session that stays until the events of that tail have left memory.
type restingSession struct {
	session *session
	tail    eventlog.Tail
}

// forget lets old events leave memory, and the sessions that stayed for them.
func (rt *Runtime) forget() {
	rt.recent.Expire(time.Now())
	var over []*session
	rt.mu.Lock()
	rt.resting = slices.DeleteFunc(rt.resting, func(r restingSession) bool {
		held := rt.recent.Holds(r.tail)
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
		s.mu.Lock()
		if !s.gone {
			visit(s)
		}
		s.mu.Unlock()
	}
}

// viewLocked reads the log as far as the session knows it.
func (rt *Runtime) viewLocked(s *session) logread.View {
	return logread.View{
		Reader: rt.cfg.Store, Key: s.key, Log: s.record.Log, Next: s.record.Next, State: s.state,
		Time: s.record.Time, Verify: rt.shared != nil, Recent: &rt.recent, Tail: s.tail,
	}
}

// publishLocked makes a durable record the session's own, with the events from seq first that came
// with it. follows says that its log is known to hold all that the session has seen.
func (rt *Runtime) publishLocked(s *session, record *store.Record, st *machine.State, follows bool, first int64, events []byte) {
	if !follows || record.Log != s.record.Log {
		s.tail = eventlog.Tail{}
		s.epoch++
	}
	s.published++
	s.record, s.state = *record, st
	if len(events) > 0 {
		rt.recent.Add(&s.tail, first, events)
	}
}

// wakeLocked tells the readers to look, but not those who have not looked since they were last told.
func (s *session) wakeLocked() {
	s.readers = 0
	for _, c := range s.cursors {
		if !c.woken {
			c.woken = true
			s.readers++
			c.wake()
		}
	}
}
