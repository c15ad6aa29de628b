package embedded

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

const (
	// quietAfter is how long a store goes without a commit before it is swept.
	quietAfter = 2 * time.Second
	// eraseWithin is how long erased data waits for a quiet moment.
	eraseWithin = time.Minute
	// A sweep for space alone must be worth its writes: one removed block, of a
	// few hundred bytes, for so many bytes of store.
	storeBytesPerRemoval = 8 << 10
	// maxSweptLogs bounds the memory of a sweep, and of the wait for one.
	maxSweptLogs = 1 << 16
	// maxSweepBytes bounds one compaction, which Close has to wait for.
	maxSweepBytes = 64 << 20
)

// sweeper takes dead bytes off the disk. Pebble would leave them until enough
// new writes push them down its levels, which on an idle server is never.
type sweeper struct {
	cancel context.CancelFunc
	done   chan struct{}
	wake   chan struct{}

	mu       sync.Mutex
	commits  int64
	logs     map[store.LogID]struct{} // that blocks were removed from
	removals uint64
	erasedAt time.Time // of the first Erase or Trim that is not swept; zero if none
}

type removal struct {
	log    store.LogID
	blocks int
}

func (sw *sweeper) start(s *Store) {
	var ctx context.Context
	ctx, sw.cancel = context.WithCancel(context.Background())
	sw.done, sw.wake, sw.logs = make(chan struct{}), make(chan struct{}, 1), map[store.LogID]struct{}{}
	sw.note(nil, true) // the last process may have left marks
	go func() {
		defer close(sw.done)
		for {
			select {
			case <-ctx.Done():
				return
			case <-sw.wake:
				sw.run(ctx, s)
			}
		}
	}()
}

func (sw *sweeper) stop() {
	if sw.cancel != nil {
		sw.cancel()
		<-sw.done
	}
}

// note hears of each commit.
func (sw *sweeper) note(removed []removal, erased bool) {
	sw.mu.Lock()
	defer sw.mu.Unlock()
	sw.commits++
	for _, r := range removed {
		if len(sw.logs) < maxSweptLogs {
			sw.logs[r.log] = struct{}{}
		}
		sw.removals += uint64(r.blocks)
	}
	if erased && sw.erasedAt.IsZero() {
		sw.erasedAt = time.Now()
	}
	if erased || len(removed) > 0 {
		select {
		case sw.wake <- struct{}{}:
		default:
		}
	}
}

// run waits for the moment to sweep, and returns when nothing is left to wait for.
func (sw *sweeper) run(ctx context.Context, s *Store) {
	for pause := quietAfter; s.failed() == nil; {
		sw.mu.Lock()
		seen := sw.commits
		sw.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		size := s.db.Metrics().DiskSpaceUsage()

		sw.mu.Lock()
		quiet, erasedAt := sw.commits == seen, sw.erasedAt
		erase := !erasedAt.IsZero() && (quiet || time.Since(erasedAt) >= eraseWithin)
		if erase {
			sw.erasedAt = time.Time{}
		}
		var logs []store.LogID
		if quiet && sw.removals*storeBytesPerRemoval >= size {
			logs = slices.Collect(maps.Keys(sw.logs))
			sw.logs, sw.removals = map[store.LogID]struct{}{}, 0
		}
		sw.mu.Unlock()

		done, err := true, error(nil)
		if erase || len(logs) > 0 {
			done, err = s.sweep(ctx, logs)
		}
		pause = quietAfter
		if err != nil && ctx.Err() == nil {
			s.opts.Log.Error().Err(oneLine{err}).Str("store", s.dir.path).Msg("deleted data is still on the disk")
			pause = eraseWithin
		}
		if done && quiet {
			return
		} else if !done {
			sw.requeue(logs, erasedAt)
		}
	}
}

func (sw *sweeper) requeue(logs []store.LogID, erasedAt time.Time) {
	sw.mu.Lock()
	defer sw.mu.Unlock()
	if !erasedAt.IsZero() {
		sw.erasedAt = erasedAt
	}
	for _, log := range logs {
		sw.logs[log] = struct{}{}
		sw.removals += maxSweepBytes / storeBytesPerRemoval
	}
}

// extent is a range of keys. Neither of its ends is ever a stored key.
type extent struct{ from, to []byte }

func logExtent(log store.LogID) extent {
	return extent{logKey(nil, log, 0), logKey(nil, log, afterAll)}
}

// Sweep takes erased data off the disk now. Call it only while nothing else uses the store.
func (s *Store) Sweep(ctx context.Context) error {
	for {
		if done, err := s.sweep(ctx, nil); done || err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
	}
}

// sweep rewrites the files that hold these logs, or anything that is marked.
// It is not done if there are more marks, or a reader still sees the dead data.
func (s *Store) sweep(ctx context.Context, logs []store.LogID) (done bool, err error) {
	v := s.views.acquire()
	if !s.views.isOldest(v) {
		s.views.release(v)
		return false, nil
	}
	var extents []extent
	var marks [][]byte
	err = v.walk([]byte{tagSweep}, []byte{tagSweep + 1}, false, func(mark, record []byte) (bool, error) {
		marks = append(marks, bytes.Clone(mark))
		extents = append(extents, logExtent(store.LogID(mark[1+2*numberBytes:])),
			extent{bytes.Clone(record[:len(record)-1]), successor(record)})
		return len(marks) < maxSweptLogs, nil
	})
	s.views.release(v)
	for _, log := range logs {
		extents = append(extents, logExtent(log))
	}
	if err != nil || len(extents) == 0 {
		return err == nil, err
	}
	if err := s.compact(ctx, extents); err != nil {
		return false, err
	}

	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	defer s.writer.batch.Reset()
	for _, mark := range marks {
		s.writer.remove(mark)
	}
	s.writer.earliest = noTimes()
	err = s.commitLocked()
	return err == nil && len(marks) < maxSweptLogs, err
}

// compact pushes the extents down to Pebble's last level, where dead keys are dropped.
func (s *Store) compact(ctx context.Context, extents []extent) error {
	slices.SortFunc(extents, func(a, b extent) int { return bytes.Compare(a.from, b.from) })
	if err := s.db.Flush(); err != nil {
		return err
	}
	// Neighbours go together, or the file that they share would be rewritten for each.
	joined := extents[:1]
	for _, e := range extents[1:] {
		last := &joined[len(joined)-1]
		if bytes.Compare(e.to, last.to) <= 0 {
			continue
		}
		gap, gapErr := s.db.EstimateDiskUsage(last.to, e.to)
		whole, err := s.db.EstimateDiskUsage(last.from, e.to)
		if gapErr == nil && err == nil && gap < tableBytes && whole < maxSweepBytes {
			last.to = e.to
		} else {
			joined = append(joined, e)
		}
	}
	// Pebble rewrites a file of the last level only under a newer key, so each extent gets one at both ends.
	ends := s.db.NewBatch()
	for _, e := range joined {
		_, _ = ends.Delete(e.from, nil), ends.Delete(e.to, nil)
	}
	err := errors.Join(ends.Commit(pebble.NoSync), ends.Close())
	for _, e := range joined {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		err = errors.Join(err, s.db.Compact(ctx, e.from, e.to, false))
	}
	return err
}
