package gateway

import (
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway/internal/wire"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// A socket's frames take effect, and are answered, in the order in which they came. The exception is a
// frame that is overdue, as when the store hangs. Only later frames about its own session still wait for it.
const (
	// overdueAfter lies far above what a store takes, and below what a client allows for a pong.
	overdueAfter = time.Second
	// A socket's frames are read ahead of their answers, up to these bounds. They leave
	// room for a ping behind a resume and a command for each session of a full socket.
	aheadFrames = 2048
	aheadBytes  = 1 << 20
	// Only the first frontFrames of them may start, which bounds the work of finding those whose turn has come.
	frontFrames = 256
	// aheadPages of history may wait to be sent before no further one is read.
	aheadPages = 4
	// storeReads bounds the resume and history frames that are carried out at once, all but one of which are overdue.
	// It bounds a socket's fetches too.
	storeReads = 16
)

// reply is a frame's place in its socket's queue, from its arrival until its answer is sent.
// The socket's mutex guards the fields that change.
type reply struct {
	frameType, id, sessionID string
	// size counts toward aheadBytes. A ping has none, and waits for none.
	size int32
	// request is set until dispatch has returned, and started says that dispatch is due or running.
	request *request
	started bool
	// nearLimit says that the frame may take the socket past its limit of sessions.
	nearLimit bool
	// timer sets overdue, unless the answer comes first.
	timer   *time.Timer
	overdue bool
	// passed says that the answer to a later frame has been sent.
	passed bool

	// answer is set once it is known.
	answer *protocol.Answer
	// hold counts a page against its user.
	hold *runtime.Hold
	// sub takes effect when an ack is sent.
	sub *subscription
	// closing, if set, closes the socket after the answer.
	closing wire.Status
}

func (r *reply) reads() bool {
	return r.frameType == protocol.Resume || r.frameType == protocol.History
}

func (r *reply) mayAttach() bool {
	return r.frameType == protocol.Resume || r.frameType == protocol.Prompt
}

func (r *reply) waiting() bool { return r.request != nil && !r.started }

// enqueue waits for room, and gives r its place.
func (s *socket) enqueue(r *reply) (who *Principal, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.muted && (len(s.replies) >= aheadFrames || r.size > 0 && s.queued >= aheadBytes) {
		s.room.Wait()
	}
	if s.muted {
		return nil, false
	}
	s.replies = append(s.replies, r)
	s.queued += r.size
	if r.mayAttach() {
		r.nearLimit = len(s.subs)+int(s.attaching) >= s.g.rt.Limits().SessionsPerSocket
		s.attaching++
	}
	return s.who, true
}

// submit has the newest reply's frame dispatched in its turn. It waits neither for that, nor for the store.
func (s *socket) submit(r *reply, req *request) {
	req.attach = func(key runtime.Key) (*runtime.Cursor, *protocol.Error) { return s.attach(r, key) }
	req.keep = func(hold *runtime.Hold) { r.hold = hold } // before the answer is set, and read only after it
	s.mu.Lock()
	r.request = req
	s.unfinished++
	r.timer = time.AfterFunc(overdueAfter, func() { s.markOverdue(r) })
	ready := s.startLocked()
	s.mu.Unlock()
	for _, next := range ready {
		if next.reads() {
			s.dispatchLater(next)
		} else {
			s.dispatch(next) // from here, commands reach the runtime in the order of their frames
		}
	}
}

func (s *socket) markOverdue(r *reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.overdue = true
	s.advanceLocked()
	s.wakeWriterLocked()
}

// advanceLocked dispatches the frames whose turn has come.
func (s *socket) advanceLocked() {
	for _, r := range s.startLocked() {
		s.dispatchLater(r)
	}
}

// barrier is what a session's earlier frames keep from starting. Each value includes those before it.
type barrier int

const (
	noBarrier barrier = iota
	// unsent answers may yet attach or detach the session, so a frame near the limit waits.
	unsent
	// uncommitted commands must be seen by a read.
	uncommitted
	// undispatched frames must take effect before any later one.
	undispatched
)

// startLocked marks the frames whose turn has come as started, and gives them.
func (s *socket) startLocked() (ready []*reply) {
	if s.unfinished == 0 {
		return nil
	}
	front := s.frontLocked()
	// Only the sessions of frames that wait are looked at, and mostly those are one or none.
	barriers := map[string]barrier{}
	for _, r := range front {
		if r.waiting() {
			barriers[r.sessionID] = noBarrier
		}
	}
	if len(barriers) == 0 {
		return nil
	}
	var load readLoad
	for _, r := range front {
		if r.started {
			load.add(r)
		}
	}
	for i, r := range front {
		ahead, matters := barriers[r.sessionID]
		if !matters {
			continue
		}
		if r.waiting() && s.mayStartLocked(r, i == 0, ahead, load) {
			r.started, ready = true, append(ready, r)
			load.add(r)
		}
		barriers[r.sessionID] = max(ahead, r.barrier())
	}
	return ready
}

// frontLocked gives the replies that may start. Once none is sent, those that have been dispatched make way.
func (s *socket) frontLocked() []*reply {
	front := s.replies
	for s.muted && len(front) > 0 && front[0].request == nil {
		front = front[1:]
	}
	return front[:min(len(front), frontFrames)]
}

func (r *reply) barrier() barrier {
	switch {
	case r.answer != nil:
		return unsent
	case r.request == nil:
		return uncommitted
	}
	return undispatched
}

func (s *socket) mayStartLocked(r *reply, first bool, ahead barrier, load readLoad) bool {
	switch {
	case ahead == undispatched || ahead == uncommitted && r.reads():
		return false
	case s.muted: // no answer will be sent, so none is waited for
		return true
	case !load.allows(r):
		return false
	case !r.nearLimit || first:
		return true
	}
	// Whether there is room for one more session is known only once the earlier answers have been sent.
	_, attached := s.find(r.sessionID)
	return attached != nil && ahead == noBarrier
}

// readLoad counts the resume and history frames that have started.
type readLoad struct{ running, onTime, pages int }

func (l *readLoad) add(r *reply) {
	if r.frameType == protocol.History && r.answer != nil {
		l.pages++
	}
	if r.reads() && r.answer == nil {
		l.running++
		if !r.overdue {
			l.onTime++
		}
	}
}

func (l *readLoad) allows(r *reply) bool {
	switch {
	case !r.reads():
		return true
	case r.frameType == protocol.History && l.pages >= aheadPages:
		return false
	}
	return l.onTime == 0 && l.running < storeReads
}

func (s *socket) dispatchLater(r *reply) { s.g.tasks.Submit(func() { s.dispatch(r) }) }

func (s *socket) dispatch(r *reply) {
	s.mu.Lock()
	// Once nothing more is sent, a read is of no use. A command still takes effect.
	useless := s.muted && r.reads()
	s.mu.Unlock()
	if useless {
		s.answer(r, protocol.Answer{})
	} else {
		s.g.dispatch(s.g.ctx, *r.request, func(answer protocol.Answer) { s.answer(r, answer) })
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r.request = nil
	s.finishLocked()
	s.advanceLocked()
}

// answer fills in a reply.
func (s *socket) answer(r *reply, answer protocol.Answer) {
	answer.ID, answer.SessionID = r.id, r.sessionID
	s.mu.Lock()
	defer s.mu.Unlock()
	r.answer = &answer
	if r.timer != nil {
		r.timer.Stop()
	}
	s.advanceLocked()
	s.wakeWriterLocked()
}

// nextReplyLocked gives the reply that may be sent next, or nil.
func (s *socket) nextReplyLocked() *reply {
	var held map[string]bool
	for _, r := range s.replies {
		switch {
		case held[r.sessionID]:
		case r.answer != nil:
			return r
		case !r.overdue:
			return nil
		case held == nil:
			held = map[string]bool{r.sessionID: true}
		default:
			held[r.sessionID] = true
		}
	}
	return nil
}

// dequeueLocked takes out a reply that is being sent.
func (s *socket) dequeueLocked(r *reply) {
	i := slices.Index(s.replies, r)
	for _, earlier := range s.replies[:i] {
		earlier.passed = true
	}
	s.replies = slices.Delete(s.replies, i, i+1)
	if len(s.replies) == 0 {
		s.replies = nil
	}
	s.queued -= r.size
	if r.mayAttach() {
		s.attaching--
	}
	s.room.Broadcast()
	s.advanceLocked()
}
