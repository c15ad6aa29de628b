package runtime

import (
	"bytes"
	"context"
	"errors"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/internal/pacing"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// load gives a view of the session that holds every commit acknowledged so far, on any instance.
func (rt *Runtime) load(ctx context.Context, key Key, force bool) (logread.View, error) {
	s := rt.lock(key)
	if s.state != nil && rt.shared == nil && !force {
		defer rt.unlock(s)
		return rt.viewLocked(s), nil
	}
	loaded := make(chan loadResult, 1)
	s.waiters = append(s.waiters, loaded)
	rt.schedule.Refresh(&s.slot)
	rt.unlock(s)
	select {
	case result := <-loaded:
		return result.view, result.err
	case <-ctx.Done():
		return logread.View{}, ctx.Err()
	case <-rt.stopped:
		return logread.View{}, errStopped
	}
}

// withView calls read with a view as load gives it, and again with a newer one if events went while it read.
func (rt *Runtime) withView(ctx context.Context, key Key, read func(logread.View) error) *protocol.Error {
	for force := false; ; force = true {
		view, err := rt.load(ctx, key, force)
		if err == nil {
			err = read(view)
		}
		if err == nil {
			return nil
		} else if !errors.Is(err, logread.ErrGone) {
			return rt.refusal(key, err)
		}
	}
}

type loadResult struct {
	view logread.View
	err  error
}

// refresh reads the records of sessions, and for those with readers the events
// that other instances added: one fetch, however many readers there are.
func (c *committer) refresh(sessions []*session) {
	if len(sessions) == 0 {
		return
	}
	keys := make([]Key, len(sessions))
	waiters := make([][]chan<- loadResult, len(sessions))
	watched := make([]bool, len(sessions))
	for i, s := range sessions {
		s.mu.Lock()
		keys[i], waiters[i], watched[i] = s.key, s.waiters, len(s.cursors) > 0 && s.state != nil
		s.waiters, s.committing = nil, true
		s.slot.Leave(pacing.Stale)
		s.mu.Unlock()
	}
	ctx, cancel := c.rt.storeContext()
	defer cancel()
	records, errs := logread.ReadRecords(ctx, c.rt.cfg.Store, keys)
	news := c.readNews(ctx, sessions, records, watched)
	for i, s := range sessions {
		st, err := s.state, errs[i]
		if err == nil && (st == nil || !bytes.Equal(records[i].State, s.record.State)) {
			st, err = machine.DecodeState(&records[i])
		}
		s.mu.Lock()
		s.committing = false
		c.confirmLocked(s, records[i].Version)
		if err == nil && (st != s.state || records[i].Next != s.record.Next || records[i].Version != s.record.Version) {
			c.rt.publishLocked(s, &records[i], st, s.record.Next, news[i])
			s.wakeLocked()
		}
		for _, waiter := range waiters[i] {
			waiter <- loadResult{c.rt.viewLocked(s), err}
		}
		c.rt.unlock(s)
	}
}

// readNews reads the events past each session's known head. What it cannot get, readers ask for themselves.
func (c *committer) readNews(ctx context.Context, sessions []*session, records []store.Record, watched []bool) [][]byte {
	news := make([][]byte, len(sessions))
	var spans []store.Span
	var owners []int
	for i, s := range sessions {
		if r := &records[i]; watched[i] && r.Next > s.record.Next && (r.Log == s.record.Log || !s.record.Exists()) {
			spans = append(spans, store.Span{Log: r.Log, From: s.record.Next, To: r.Next - 1, MaxBytes: logread.ReadBytes})
			owners = append(owners, i)
		}
	}
	if len(spans) == 0 {
		return news
	}
	lists, _ := c.rt.cfg.Store.Blocks(ctx, spans)
	for n, blocks := range lists {
		news[owners[n]], _ = eventlog.JoinBlocks(nil, blocks, spans[n].From, spans[n].To+1)
	}
	return news
}

// watch follows the commits of other instances, for the sessions that are in memory.
func (rt *Runtime) watch(ctx context.Context) {
	rt.shared.Watch(ctx, func(keys []Key) {
		if keys == nil {
			keys = rt.changed(ctx)
		}
		for _, key := range keys {
			rt.mu.Lock()
			s := rt.sessions[key]
			rt.mu.Unlock()
			if s == nil {
				continue
			}
			s.mu.Lock()
			if !s.gone {
				rt.schedule.Refresh(&s.slot)
			}
			s.mu.Unlock()
		}
	})
}

// changed asks the store which of the sessions in memory are behind. After an error, the next hint asks again.
func (rt *Runtime) changed(ctx context.Context) []Key {
	var keys []Key
	var versions []int64
	rt.eachSession(func(s *session) {
		keys, versions = append(keys, s.key), append(versions, s.record.Version)
	})
	if len(keys) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
	defer cancel()
	keys, _ = rt.shared.Changed(ctx, keys, versions)
	return keys
}
