package embedded

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// times has one time for each index, as [store.Record] has.
type times = [len(store.Record{}.Times)]int64

func noTimes() (t times) {
	for i := range t {
		t[i] = store.Never
	}
	return t
}

// views hands out the store as it was after the last sync. Pebble shows a batch
// before its sync ends, so readers never look at the database itself.
type views struct {
	mu   sync.Mutex
	open []*view // oldest first; the last is the current one
	// floors holds a time for each index before which it has only deleted keys,
	// which a scan would otherwise step over again and again.
	floors   times
	scanning [len(times{})]sync.Mutex
}

// view is a [store.Reader] of one instant.
type view struct {
	snapshot *pebble.Snapshot
	refs     int
}

// publish makes all that is in the database visible. earliest has the first time that was added to each index.
func (vs *views) publish(s *Store, earliest times) {
	next := &view{snapshot: s.db.NewSnapshot(), refs: 1}
	var previous *view
	vs.mu.Lock()
	if n := len(vs.open); n > 0 {
		previous = vs.open[n-1]
	} else {
		for i := range vs.floors {
			vs.floors[i] = -store.Never
		}
	}
	vs.open = append(vs.open, next)
	for i, t := range earliest {
		vs.floors[i] = min(vs.floors[i], t)
	}
	vs.mu.Unlock()
	if previous != nil {
		vs.release(previous)
	}
}

func (vs *views) acquire() *view {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	v := vs.open[len(vs.open)-1]
	v.refs++
	return v
}

func (vs *views) release(v *view) {
	vs.mu.Lock()
	v.refs--
	last := v.refs == 0
	vs.mu.Unlock()
	if !last {
		return
	}
	_ = v.snapshot.Close()
	vs.mu.Lock()
	vs.open = slices.DeleteFunc(vs.open, func(o *view) bool { return o == v })
	vs.mu.Unlock()
}

// isOldest reports whether no reader still sees what was removed before v.
func (vs *views) isOldest(v *view) bool {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	return vs.open[0] == v
}

func (vs *views) close() {
	v := vs.acquire()
	vs.release(v)
	vs.release(v)
}

// swapFloor changes the floor of an index, and gives it as it was.
func (vs *views) swapFloor(index store.Index, next func(int64) int64) int64 {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	was := vs.floors[index]
	vs.floors[index] = next(was)
	return was
}

// Scan implements [store.Store].
func (s *Store) Scan(_ context.Context, index store.Index, offset int64, limit int) ([]store.Key, error) {
	until := int64(store.Never)
	if now := time.Now().UnixMilli(); offset < store.Never-now {
		until = now + offset
	}
	vs := &s.views
	vs.scanning[index].Lock()
	defer vs.scanning[index].Unlock()
	// While the scan runs, the floor collects what is added that its view may lack.
	floor := vs.swapFloor(index, func(int64) int64 { return store.Never })
	defer vs.swapFloor(index, func(added int64) int64 { return min(added, floor) })
	if floor > until || limit <= 0 {
		return nil, nil
	}
	v := vs.acquire()
	defer vs.release(v)
	keys, first, err := v.scan(index, floor, until, limit)
	if err == nil {
		floor = first
	}
	return keys, err
}

// Snapshot implements [store.Store]. While it runs, erased data stays on disk.
func (s *Store) Snapshot(_ context.Context, read func(store.Reader) error) error {
	v := s.views.acquire()
	defer s.views.release(v)
	return read(v)
}

// Records implements [store.Reader].
func (s *Store) Records(ctx context.Context, keys []store.Key) ([]store.Record, error) {
	v := s.views.acquire()
	defer s.views.release(v)
	return v.Records(ctx, keys)
}

// Blocks implements [store.Reader].
func (s *Store) Blocks(ctx context.Context, spans []store.Span) ([][]store.Block, error) {
	v := s.views.acquire()
	defer s.views.release(v)
	return v.Blocks(ctx, spans)
}

// Entries implements [store.Reader].
func (s *Store) Entries(ctx context.Context, r store.EntryRange) ([]store.Entry, error) {
	v := s.views.acquire()
	defer s.views.release(v)
	return v.Entries(ctx, r)
}

// List implements [store.Reader].
func (s *Store) List(ctx context.Context, space string, after store.Position, limit int) ([]store.Listed, error) {
	v := s.views.acquire()
	defer s.views.release(v)
	return v.List(ctx, space, after, limit)
}

// All implements [store.Reader].
func (s *Store) All(ctx context.Context, after store.Key, limit int) ([]store.Listed, error) {
	v := s.views.acquire()
	defer s.views.release(v)
	return v.All(ctx, after, limit)
}
