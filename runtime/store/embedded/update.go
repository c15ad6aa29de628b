package embedded

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// writer is the Update in progress. Its buffers serve one after another, so
// that a delta allocates nothing. The batch has no index, so adding to it cannot fail.
type writer struct {
	mu    sync.Mutex
	batch *pebble.Batch
	key   []byte
	head  []byte
	was   []place

	view      *view
	now, term int64
	earliest  times
	removed   []removal
	erased    bool
	relisted  []store.Key
	// ranges counts the range deletes since the last flush that they caused.
	ranges int
}

// maxRanges bounds the range deletes in a memtable, all of which Pebble sorts again after each new one.
const maxRanges = 1024

// place is where a session stands in the list and the indexes.
type place struct {
	listed  bool
	updated int64
	times   times
}

func placeOf(r *store.Record) place {
	if !r.Exists() {
		return place{}
	}
	return place{listed: true, updated: r.Updated, times: r.Times}
}

// Update implements [store.Store].
func (s *Store) Update(ctx context.Context, changes []*store.Change, decide func(store.Tx) error) error {
	w := &s.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := errors.Join(s.failed(), ctx.Err()); err != nil {
		return err
	}
	w.view = s.views.acquire()
	defer s.views.release(w.view)
	defer w.batch.Reset()
	w.now, w.term = time.Now().UnixMilli(), w.term+1
	w.was, w.removed, w.erased, w.earliest = w.was[:0], w.removed[:0], false, noTimes()
	w.relisted = w.relisted[:0]
	s.webhooks.begin()

	for _, c := range changes {
		c.Err = nil
		if !c.Known {
			c.Record, c.Err = w.view.record(c.Key)
			if c.Err != nil && !errors.Is(c.Err, store.ErrDamaged) {
				return c.Err
			}
		}
		w.was = append(w.was, placeOf(&c.Record))
	}
	if err := decide(w); err != nil {
		return err
	}
	for i, c := range changes {
		if c.Err == nil && c.Write != store.WriteNothing {
			if err := w.apply(c, &w.was[i]); err != nil {
				return err
			}
			s.webhooks.add(w.batch, c)
		}
	}
	if w.batch.Empty() {
		return nil
	}
	if err := s.commitLocked(); err != nil {
		return err
	}
	s.sweeper.note(w.removed, w.erased)
	s.changes.add(w.relisted)
	s.webhooks.publish()
	if w.ranges >= maxRanges {
		w.ranges = 0
		_, _ = s.db.AsyncFlush() // a disk error goes to fail
	}
	return nil
}

// commitLocked makes the writer's batch durable, and then visible.
func (s *Store) commitLocked() error {
	if err := errors.Join(s.writer.batch.Commit(pebble.Sync), s.failed()); err != nil {
		return err
	}
	s.views.publish(s, s.writer.earliest)
	return nil
}

func (w *writer) Now() int64  { return w.now }
func (w *writer) Term() int64 { return w.term }

func (w *writer) Values(_ context.Context, keys []store.EntryKey) ([][]byte, error) {
	values := make([][]byte, len(keys))
	for i, k := range keys {
		w.key = entryKey(w.key[:0], k.Log, k.Name)
		err := w.view.get(w.key, func(stored []byte) error {
			_, value, err := decodeEntry(stored)
			values[i] = bytes.Clone(value)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}

// set stores head and then body under a key.
func (w *writer) set(key, head, body []byte) {
	op := w.batch.SetDeferred(len(key), len(head)+len(body))
	copy(op.Key, key)
	copy(op.Value[copy(op.Value, head):], body)
	_ = op.Finish()
	w.key = key
}

func (w *writer) remove(key []byte) {
	_ = w.batch.Delete(key, nil)
	w.key = key
}

func (w *writer) apply(c *store.Change, was *place) error {
	log := c.Record.Log
	if c.Write == store.WriteAll {
		w.setRecord(c.Key, &c.Record, was)
	}
	if c.Relabels() {
		if err := w.relabel(c); err != nil {
			return fmt.Errorf("label session %q: %w", c.Key.ID, err)
		}
	}
	if c.Erase != (store.LogID{}) {
		_ = w.batch.DeleteRange(logKey(nil, c.Erase, 0), logKey(nil, c.Erase, afterAll), nil)
		w.markForSweep(c.Key, c.Erase)
	}
	if c.Trim > 0 {
		// Entries in a damaged file stay, rather than fail the other sessions' commit.
		if err := w.trim(log, c.Trim); err != nil && !errors.Is(err, store.ErrDamaged) {
			return fmt.Errorf("trim session %q: %w", c.Key.ID, err)
		}
		w.markForSweep(c.Key, log)
	}
	if len(c.Remove) > 0 {
		for _, last := range c.Remove {
			w.remove(blockKey(w.key[:0], log, last))
		}
		w.removed = append(w.removed, removal{log, len(c.Remove)})
	}
	for i := range c.Blocks {
		var progress *store.Progress
		if c.Write == store.WriteProgress {
			progress = &c.Record.Progress
		}
		b := &c.Blocks[i]
		w.head = appendBlockHeader(w.head[:0], b, progress)
		w.set(blockKey(w.key[:0], log, b.Last), w.head, b.Data)
	}
	for _, e := range c.Entries {
		if key := entryKey(w.key[:0], log, e.Name); e.Value == nil {
			w.remove(key)
		} else {
			w.head = appendVarints(w.head[:0], e.Seq)
			w.set(key, w.head, e.Value)
		}
	}
	if c.Trim == 0 && slices.ContainsFunc(c.Entries, func(e store.Entry) bool { return e.Value == nil && strings.HasPrefix(e.Name, store.BulkPrefix) }) {
		w.markForSweep(c.Key, log)
	}
	return nil
}

func (w *writer) setRecord(key store.Key, r *store.Record, was *place) {
	is := placeOf(r)
	if is.listed {
		w.head = appendRecordHeader(w.head[:0], r)
		w.set(recordKey(w.key[:0], key), w.head, r.State)
	} else if was.listed {
		w.remove(recordKey(w.key[:0], key))
	}
	if is.listed != was.listed || is.updated != was.updated {
		if was.listed {
			w.remove(listKey(w.key[:0], key, was.updated))
		}
		if is.listed {
			w.set(listKey(w.key[:0], key, is.updated), nil, nil)
		}
	}
	for i, t := range is.times {
		if t == was.times[i] {
			continue
		}
		if was.times[i] != 0 {
			w.remove(appendSession(indexPrefix(w.key[:0], store.Index(i), was.times[i]), key))
		}
		if t != 0 {
			w.set(appendSession(indexPrefix(w.key[:0], store.Index(i), t), key), nil, nil)
			w.earliest[i] = min(w.earliest[i], t)
		}
	}
}

func (w *writer) trim(log store.LogID, below int64) error {
	_ = w.batch.DeleteRange(logKey(nil, log, tagBlock), blockKey(nil, log, below), nil)
	return w.view.walk(logKey(nil, log, tagEntry), entryKey(nil, log, store.BulkPrefix), false, func(key, stored []byte) (bool, error) {
		seq, _, err := decodeEntry(stored)
		if seq < below {
			_ = w.batch.Delete(key, nil)
		}
		return true, err
	})
}

// markForSweep stores the duty to clear a log's dead bytes, so that it outlasts a crash.
func (w *writer) markForSweep(key store.Key, log store.LogID) {
	mark := appendNumber(appendNumber(append(w.key[:0], tagSweep), w.now), w.term)
	w.head = recordKey(w.head[:0], key)
	w.set(append(mark, log[:]...), nil, w.head)
	w.erased, w.ranges = true, w.ranges+1
}
