package embedded

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

const labelBytes = len(store.Label{})

// labelPrefix starts the keys of a label in one space, or in all for the empty one.
func labelPrefix(b []byte, label store.Label, space string) []byte {
	return appendName(append(append(b, tagLabel), label[:]...), space)
}

func labelKey(b []byte, label store.Label, space string, k store.Key, updated int64) []byte {
	return appendSession(appendNumber(labelPrefix(b, label, space), updated), k)
}

func labelsKey(b []byte, k store.Key) []byte { return appendSession(append(b, tagLabels), k) }

// placement is where a session stands under its labels.
type placement struct {
	updated int64
	labels  []store.Label
}

func (p placement) has(label store.Label, updated int64) bool {
	return p.updated == updated && slices.Contains(p.labels, label)
}

// relabel gives a session the labels of a change, or none if that removes it.
func (w *writer) relabel(c *store.Change) error {
	var was, is placement
	err := w.view.get(labelsKey(w.key[:0], c.Key), func(value []byte) error {
		d := decoder{rest: value}
		was.updated = d.varint()
		for ; len(d.rest) >= labelBytes; d.rest = d.rest[labelBytes:] {
			was.labels = append(was.labels, store.Label(d.rest))
		}
		return d.err
	})
	// Damage leaves keys behind, which Find skips, rather than fail the other sessions' commit.
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return err
	}
	if c.Record.Exists() {
		is = placement{c.Record.Updated, c.Labels}
	}
	for _, space := range []string{c.Key.Space, ""} {
		for _, label := range was.labels {
			if !is.has(label, was.updated) {
				// Each of these keys is set once, so both vanish when they meet. Plain deletes
				// would pile up under a label that each session passes through.
				w.key = labelKey(w.key[:0], label, space, c.Key, was.updated)
				_ = w.batch.SingleDelete(w.key, nil)
			}
		}
		for _, label := range is.labels {
			if !was.has(label, is.updated) {
				w.set(labelKey(w.key[:0], label, space, c.Key, is.updated), nil, nil)
			}
		}
	}
	if len(is.labels) > 0 {
		w.head = appendVarints(w.head[:0], is.updated)
		for _, label := range is.labels {
			w.head = append(w.head, label[:]...)
		}
		w.set(labelsKey(w.key[:0], c.Key), w.head, nil)
	} else if len(was.labels) > 0 {
		w.remove(labelsKey(w.key[:0], c.Key))
	}
	if c.Relists() {
		w.relisted = append(w.relisted, c.Key)
	}
	return nil
}

// Find implements [store.Store].
func (s *Store) Find(_ context.Context, q store.Search) (page []store.Listed, err error) {
	if q.Limit <= 0 {
		return nil, nil
	}
	v := s.views.acquire()
	defer s.views.release(v)
	prefix := labelPrefix(nil, q.Label, q.Space)
	end := successor(prefix)
	if q.After != (store.Position{}) {
		after := store.Key{Space: q.Space, ID: q.After.ID}
		if q.Space == "" {
			after.Space = q.After.Space
		}
		end = labelKey(nil, q.Label, q.Space, after, q.After.Updated)
	}
	err = v.walk(prefix, end, true, func(key, _ []byte) (bool, error) {
		k := session(key[len(prefix)+numberBytes:])
		r, err := v.record(k)
		if r.Exists() && r.Updated == number(key[len(prefix):]) {
			page = append(page, store.Listed{Key: k, Record: r})
		}
		return len(page) < q.Limit, listError(r, err)
	})
	return page, err
}

// changeLog holds the keys of the last commits that changed a list.
type changeLog struct {
	mu sync.Mutex
	// keys is a ring, and count is how many were ever added to it.
	keys  []store.Key
	count int
}

func (l *changeLog) add(keys []store.Key) {
	if len(keys) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		if len(l.keys) < store.MaxListChanges {
			l.keys = append(l.keys, key)
		} else {
			l.keys[l.count%store.MaxListChanges] = key
		}
		l.count++
	}
}

// ListChanges implements [store.Store].
func (s *Store) ListChanges(_ context.Context, cursor string) (store.ListChanges, error) {
	l := &s.changes
	l.mu.Lock()
	defer l.mu.Unlock()
	from, err := strconv.Atoi(cursor)
	changes := store.ListChanges{Next: strconv.Itoa(l.count), Gap: err != nil || from < l.count-len(l.keys)}
	for ; !changes.Gap && from < l.count; from++ {
		changes.Keys = append(changes.Keys, l.keys[from%store.MaxListChanges])
	}
	return changes, nil
}
