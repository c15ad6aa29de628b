package runtime

import (
	"bytes"
	"context"
	"errors"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// load gives a view of the session that holds every commit acknowledged so far, on any instance.
func (rt *Runtime) load(ctx context.Context, key Key, force bool) (logView, error) {
	s := rt.lock(key)
	if s.state != nil && rt.shared == nil && !force {
		defer rt.unlock(s)
		return rt.view(s), nil
	}
	loaded := make(chan loadResult, 1)
	s.waiters = append(s.waiters, loaded)
	rt.schedule.refresh(s)
	rt.unlock(s)
	select {
	case result := <-loaded:
		return result.view, result.err
	case <-ctx.Done():
		return logView{}, ctx.Err()
	case <-rt.stopped:
		return logView{}, errStopped
	}
}

// withView calls read with a view as load gives it, and again with a newer one if events went while it read.
func (rt *Runtime) withView(ctx context.Context, key Key, read func(logView) error) *protocol.Error {
	for force := false; ; force = true {
		view, err := rt.load(ctx, key, force)
		if err == nil {
			err = read(view)
		}
		if err == nil {
			return nil
		} else if !errors.Is(err, errGone) {
			return rt.refusal(key, err)
		}
	}
}

type loadResult struct {
	view logView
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
		s.waiters, s.stale, s.committing = nil, false, true
		s.mu.Unlock()
	}
	ctx, cancel := c.storeContext()
	defer cancel()
	records, errs := c.readRecords(ctx, keys)
	news := c.readNews(ctx, sessions, records, watched)
	for i, s := range sessions {
		st, err := s.state, errs[i]
		if err == nil && (st == nil || !bytes.Equal(records[i].State, s.record.State)) {
			st, err = decodeState(&records[i])
		}
		s.mu.Lock()
		s.committing = false
		c.confirm(s, records[i].Version)
		if err == nil && (st != s.state || records[i].Next != s.record.Next || records[i].Version != s.record.Version) {
			c.publish(s, &records[i], st, s.record.Next, news[i])
			s.wake()
		}
		for _, waiter := range waiters[i] {
			waiter <- loadResult{c.view(s), err}
		}
		c.unlock(s)
	}
}

// readRecords keeps one damaged record from failing those read with it.
func (c *committer) readRecords(ctx context.Context, keys []Key) ([]Record, []error) {
	records, err := c.cfg.Store.Records(ctx, keys)
	errs := make([]error, len(keys))
	if err == nil {
		return records, errs
	}
	records = make([]Record, len(keys))
	for i := range keys {
		errs[i] = err
		if errors.Is(err, ErrDamaged) && len(keys) > 1 {
			one, oneErr := c.readRecords(ctx, keys[i:i+1])
			records[i], errs[i] = one[0], oneErr[0]
		}
	}
	return records, errs
}

// readNews reads the events past each session's known head. What it cannot get, readers ask for themselves.
func (c *committer) readNews(ctx context.Context, sessions []*session, records []Record, watched []bool) [][]byte {
	news := make([][]byte, len(sessions))
	var spans []Span
	var owners []int
	for i, s := range sessions {
		if r := &records[i]; watched[i] && r.Next > s.record.Next && (r.Log == s.record.Log || !s.record.Exists()) {
			spans = append(spans, Span{Log: r.Log, From: s.record.Next, To: r.Next - 1, MaxBytes: readBytes})
			owners = append(owners, i)
		}
	}
	if len(spans) == 0 {
		return news
	}
	lists, _ := c.cfg.Store.Blocks(ctx, spans)
	for n, blocks := range lists {
		news[owners[n]], _ = joinBlocks(nil, blocks, spans[n].From, spans[n].To+1)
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
			if s.mu.Lock(); !s.gone {
				rt.schedule.refresh(s)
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
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	keys, _ = rt.shared.Changed(ctx, keys, versions)
	return keys
}
