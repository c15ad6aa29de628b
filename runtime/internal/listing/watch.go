package listing

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

const (
	// pollEvery is how late a change can be of which no hint comes.
	pollEvery = 200 * time.Millisecond
	// pollGap is the pause after a poll that a hint has caused. It merges the changes of a busy session.
	pollGap = 50 * time.Millisecond
	// maxPending bounds the rows that wait for one watcher. One that falls further behind must list again.
	maxPending = 1000
)

// Hub tells watchers of the rows that change in their spaces.
type Hub struct {
	// cursor is Poll's own.
	cursor string
	hinted chan struct{}
	// watchers counts those in spaces.
	watchers atomic.Int64

	mu     sync.Mutex
	spaces map[string]map[*Watcher]struct{}
}

// NewHub makes a hub, which does nothing until [Hub.Run].
func NewHub() *Hub {
	return &Hub{hinted: make(chan struct{}, 1), spaces: map[string]map[*Watcher]struct{}{}}
}

// Watcher collects the changes of one space's list. Its methods may be called at once.
type Watcher struct {
	hub   *Hub
	space string
	wake  func()

	// These are guarded by the hub's mutex. order holds the keys of pending, the oldest first.
	pending map[string]*protocol.Session // nil for a session that was deleted
	order   []string
	missed  bool
}

// Watch gives a watcher of all that changes from now on. wake, which must not block, is called when there is something to take.
func (h *Hub) Watch(space string, wake func()) *Watcher {
	w := &Watcher{hub: h, space: space, wake: wake}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.spaces[space] == nil {
		h.spaces[space] = map[*Watcher]struct{}{}
	}
	h.spaces[space][w] = struct{}{}
	h.watchers.Add(1)
	return w
}

// Close ends the watch. wake may still be called once.
func (w *Watcher) Close() {
	h := w.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, open := h.spaces[w.space][w]; open {
		h.watchers.Add(-1)
	}
	delete(h.spaces[w.space], w)
	if len(h.spaces[w.space]) == 0 {
		delete(h.spaces, w.space)
	}
}

// Next takes a change, if one waits. Its row has ThreadIDs only if threads is set. The row's map and slice are shared.
func (w *Watcher) Next(threads bool) (change protocol.ListChange, ok bool) {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	if w.missed {
		w.missed = false
		return protocol.ListChange{Type: "relist"}, true
	}
	if len(w.order) == 0 {
		w.pending, w.order = nil, nil
		return change, false
	}
	id := w.order[0]
	change = protocol.ListChange{Type: "session", SessionID: id, Row: w.pending[id], Deleted: w.pending[id] == nil}
	w.order = w.order[1:]
	delete(w.pending, id)
	if change.Row != nil && !threads {
		change.Row = new(*change.Row)
		change.Row.ThreadIDs = nil
	}
	return change, true
}

func (w *Watcher) addLocked(id string, row *protocol.Session) {
	_, waits := w.pending[id]
	if w.missed || !waits && len(w.order) == maxPending {
		w.missLocked()
		return
	}
	if w.pending == nil {
		w.pending = map[string]*protocol.Session{}
	}
	if !waits {
		w.order = append(w.order, id)
	}
	w.pending[id] = row
}

// missLocked drops what waits, which a list that is read after the relist has.
func (w *Watcher) missLocked() { w.missed, w.pending, w.order = true, nil, nil }

// Hint says that a commit may have changed a list. It takes no lock, so no commit waits for watchers.
func (h *Hub) Hint() {
	if h.watchers.Load() > 0 {
		select {
		case h.hinted <- struct{}{}:
		default:
		}
	}
}

// Run polls until ctx ends: after each hint while anything is watched, and at intervals, since hints can be lost.
func (h *Hub) Run(ctx context.Context, db store.Store) {
	for ctx.Err() == nil {
		select {
		case <-h.hinted:
			h.Poll(ctx, db)
			select {
			case <-time.After(pollGap):
			case <-ctx.Done():
			}
		case <-time.After(pollEvery):
			h.Poll(ctx, db)
		case <-ctx.Done():
		}
	}
}

// Poll hands out what has changed since its last call. Calls must not overlap, so a later row is never the older one.
func (h *Hub) Poll(ctx context.Context, db store.Store) {
	ctx, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
	defer cancel()
	changes, err := db.ListChanges(ctx, h.cursor)
	var rows []changedRow
	if err == nil {
		rows, err = readRows(ctx, db, h.watched(changes.Keys))
	}
	if err != nil {
		h.cursor = "" // the store may come back without its last commits, so all must list again then
		return
	}
	h.cursor = changes.Next
	for w := range h.deliver(rows, changes.Gap) {
		w.wake()
	}
}

// watched gives each key once, if its space has a watcher.
func (h *Hub) watched(keys []store.Key) []store.Key {
	h.mu.Lock()
	defer h.mu.Unlock()
	seen := map[store.Key]bool{}
	return slices.DeleteFunc(keys, func(key store.Key) bool {
		if seen[key] || h.spaces[key.Space] == nil {
			return true
		}
		seen[key] = true
		return false
	})
}

type changedRow struct {
	key store.Key
	row *protocol.Session
}

func readRows(ctx context.Context, db store.Store, keys []store.Key) (rows []changedRow, err error) {
	if len(keys) == 0 {
		return nil, nil
	}
	records, errs := logread.ReadRecords(ctx, db, keys)
	for i, key := range keys {
		l := store.Listed{Key: key, Record: records[i]}
		switch st := stateOf(l); {
		case errors.Is(errs[i], store.ErrDamaged):
		case errs[i] != nil:
			return nil, errs[i]
		case l.Record.Exists() && !st.Unlisted: // One that is unlisted was deleted, and an upload has made it again.
			rows = append(rows, changedRow{key, new(rowOf(l, st, true))})
		default:
			rows = append(rows, changedRow{key: key})
		}
	}
	return rows, nil
}

// deliver gives the watchers that have something new.
func (h *Hub) deliver(rows []changedRow, gap bool) map[*Watcher]struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	told := map[*Watcher]struct{}{}
	for _, changed := range rows {
		for w := range h.spaces[changed.key.Space] {
			w.addLocked(changed.key.ID, changed.row)
			told[w] = struct{}{}
		}
	}
	if gap {
		for _, watchers := range h.spaces {
			for w := range watchers {
				w.missLocked()
				told[w] = struct{}{}
			}
		}
	}
	return told
}
