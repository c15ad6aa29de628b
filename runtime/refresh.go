package runtime

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// load gives a view of the session that holds every commit acknowledged so far, on any instance.
func (rt *Runtime) load(ctx context.Context, key Key, force bool) loadResult {
	s := rt.lock(key)
	if s.state != nil && rt.shared == nil && !force {
		defer rt.unlock(s)
		return loadResult{view: rt.viewLocked(s), epoch: s.epoch}
	}
	loaded := make(chan loadResult, 1)
	s.waiters = append(s.waiters, loaded)
	rt.refreshLocked(s)
	rt.unlock(s)
	select {
	case result := <-loaded:
		return result
	case <-ctx.Done():
		return loadResult{err: ctx.Err()}
	case <-rt.stopped:
		return loadResult{err: errStopped}
	}
}

// maxTries bounds the reads in a row whose events go meanwhile. A cut, a delete and a failover
// may all fall into one read. But one that outlasts the time between cuts never ends.
const maxTries = 5

// withView calls read with a view as load gives it, and again with a newer one if events went while it read.
func (rt *Runtime) withView(ctx context.Context, key Key, read func(view logread.View, epoch int) error) *protocol.Error {
	for try := range maxTries {
		loaded := rt.load(ctx, key, try > 0)
		err := loaded.err
		if err == nil {
			err = read(loaded.view, loaded.epoch)
		}
		if err == nil {
			return nil
		} else if !errors.Is(err, logread.ErrGone) {
			return rt.refusal(key, err)
		}
	}
	return protocol.Errorf(protocol.Unavailable, "events of session %s were removed each time that it was read; try again", key.ID)
}

type loadResult struct {
	view  logread.View
	epoch int
	err   error
}

// refreshPatience is how long one read of records holds up the next.
const refreshPatience = 20 * time.Millisecond

// refreshQueue holds the sessions whose records are to be read.
type refreshQueue struct {
	mu       sync.Mutex // taken after a session's
	sessions []*session
	signal   chan struct{}
}

// refreshLocked has the session's record read, by a read that has yet to begin.
func (rt *Runtime) refreshLocked(s *session) {
	s.stale = true
	if s.refreshing {
		return
	}
	s.refreshing = true
	q := &rt.refreshes
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sessions = append(q.sessions, s)
	notify(q.signal)
}

// keepRefreshing reads together the sessions that came during the last read, but does not wait for one that is slow.
func (rt *Runtime) keepRefreshing(ctx context.Context) {
	for q := &rt.refreshes; ; {
		select {
		case <-q.signal:
		case <-ctx.Done():
			return
		}
		q.mu.Lock()
		sessions := q.sessions
		q.sessions = nil
		q.mu.Unlock()
		reading, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
		rt.loops.Go(func() {
			defer cancel()
			rt.refresh(reading, sessions)
		})
		select {
		case <-reading.Done():
		case <-time.After(refreshPatience):
		}
	}
}

// refresh is one session's part in a read of records.
type refresh struct {
	// The session when the read began.
	waiters   []chan<- loadResult
	known     store.Record
	published int
	watched   bool

	record store.Record
	state  *machine.State
	err    error
	// follows says that the record's log holds the known head, and news has events from there on.
	follows bool
	news    []byte
}

// refresh reads the records of sessions, and for those with readers the events
// that other instances added: one fetch, however many readers there are.
func (rt *Runtime) refresh(ctx context.Context, sessions []*session) {
	if len(sessions) == 0 {
		return
	}
	keys, reads := make([]Key, len(sessions)), make([]refresh, len(sessions))
	for i, s := range sessions {
		s.mu.Lock()
		keys[i] = s.key
		reads[i] = refresh{waiters: s.waiters, known: s.record, state: s.state, published: s.published, watched: len(s.cursors) > 0 && s.state != nil}
		s.waiters, s.stale = nil, false
		s.mu.Unlock()
	}
	records, errs := logread.ReadRecords(ctx, rt.cfg.Store, keys)
	for i := range reads {
		r := &reads[i]
		r.record, r.err = records[i], errs[i]
		r.follows = !r.known.Exists() || logread.HeadOf(&r.record) == logread.HeadOf(&r.known)
		if r.err == nil && (r.state == nil || !bytes.Equal(r.record.State, r.known.State)) {
			r.state, r.err = machine.DecodeState(&r.record)
		}
	}
	rt.readNews(ctx, reads)
	for i, s := range sessions {
		s.mu.Lock()
		rt.finishRefreshLocked(s, &reads[i])
		rt.unlock(s)
	}
}

// readNews reads each session's events from its known head on. What it cannot get, readers ask for themselves.
func (rt *Runtime) readNews(ctx context.Context, reads []refresh) {
	var spans []store.Span
	var owners []*refresh
	for i := range reads {
		if r := &reads[i]; r.watched && r.record.Next > r.known.Next && (r.record.Log == r.known.Log || !r.known.Exists()) {
			spans = append(spans, store.Span{Log: r.record.Log, From: max(r.known.Next-1, 0), To: r.record.Next - 1, MaxBytes: logread.ReadBytes})
			owners = append(owners, r)
		}
	}
	if len(spans) == 0 {
		return
	}
	lists, _ := rt.cfg.Store.Blocks(ctx, spans)
	for n, blocks := range lists {
		r := owners[n]
		r.follows = r.follows || logread.HeadOf(&r.known).In(blocks)
		blocks = slices.DeleteFunc(blocks, func(b store.Block) bool { return b.Last < r.known.Next })
		r.news, _ = eventlog.JoinBlocks(nil, blocks, r.known.Next, r.record.Next)
	}
}

// finishRefreshLocked takes in what was read, unless a commit of this instance ran beside the read.
// Then the record may be older or newer than that commit's, and only versions can tell.
func (rt *Runtime) finishRefreshLocked(s *session, r *refresh) {
	rt.confirmLocked(s, r.record.Version)
	overtaken := s.published != r.published
	s.refreshing = false
	switch {
	case r.err != nil:
	case !overtaken && !s.committing:
		rt.adoptLocked(s, r)
	case s.state != nil && r.record.Log == s.record.Log &&
		(r.record.Version == s.record.Version || overtaken && r.record.Version < s.record.Version):
	default:
		s.waiters, r.waiters, s.stale = append(r.waiters, s.waiters...), nil, true
		if s.committing {
			return // the commit's end has it read again
		}
	}
	for _, waiter := range r.waiters {
		waiter <- loadResult{rt.viewLocked(s), s.epoch, r.err}
	}
	if s.stale {
		rt.refreshLocked(s)
	}
}

// adoptLocked publishes a record that was read. That can stop an execution, but only a commit begins one.
func (rt *Runtime) adoptLocked(s *session, r *refresh) {
	if r.state == s.state && r.follows && r.record.Next == s.record.Next && r.record.Version == s.record.Version {
		return
	}
	rt.publishLocked(s, &r.record, r.state, r.follows, s.record.Next, r.news)
	s.wakeLocked()
	if r.state.Lease.Term != s.held.Term {
		rt.stopExecutionLocked(s)
		s.held.Term = 0
	}
	if rt.shared != nil && s.held.Lost(rt.id, s.state, &s.record) {
		rt.enqueueLocked(s, pendingInput{Input: machine.Input{Action: machine.Tick{}}})
	}
}
