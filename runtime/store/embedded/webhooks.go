package embedded

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Webhooks are numbered in the order of their commits.
const (
	tagLine       = 'v' // space, id, number → nothing
	tagWebhook    = 'w' // number → time, due, failures, the sizes of line and id, line, id, body
	tagWebhookDue = 'x' // due, number → line
)

// webhookQueue is what the store remembers of its webhooks. Deliveries write beside
// the Updates and without a sync, so they read the database itself, and no view.
type webhookQueue struct {
	// added counts the webhooks of the Update in progress, which owns these two, and earliest is their first time.
	added, earliest int64

	mu sync.Mutex
	// Those from the number next on are not durable yet.
	next, count int64
	// There are only deleted keys before the number first, and before the due time floor.
	first, floor int64
}

// queuedWebhook is a webhook as it is stored. line is the prefix of its session's keys.
type queuedWebhook struct {
	store.QueuedWebhook
	due  int64
	line []byte
}

func webhookKey(n int64) []byte { return appendNumber([]byte{tagWebhook}, n) }

func webhookDueKey(due, n int64) []byte {
	return appendNumber(appendNumber([]byte{tagWebhookDue}, due), n)
}

func lineKey(line []byte, n int64) []byte { return appendNumber(bytes.Clone(line), n) }

func (h *queuedWebhook) put(b *pebble.Batch) {
	head := appendVarints(nil, h.Time, h.due, int64(h.Failures), int64(len(h.line)), int64(len(h.ID)))
	_ = b.Set(webhookKey(h.Number), append(append(append(head, h.line...), h.ID...), h.Body...), nil)
	_ = b.Set(webhookDueKey(h.due, h.Number), h.line, nil)
}

func (h *queuedWebhook) putOff(b *pebble.Batch, due int64) {
	_ = b.Delete(webhookDueKey(h.due, h.Number), nil)
	h.due = due
	h.put(b)
}

func (h *queuedWebhook) remove(b *pebble.Batch) {
	for _, key := range [][]byte{webhookKey(h.Number), webhookDueKey(h.due, h.Number), lineKey(h.line, h.Number)} {
		_ = b.Delete(key, nil)
	}
}

// webhook gives nil if there is none with that number.
func (v *view) webhook(n int64) (h *queuedWebhook, err error) {
	err = v.get(webhookKey(n), func(value []byte) error {
		d := decoder{rest: bytes.Clone(value)}
		h = &queuedWebhook{}
		h.Number, h.Time, h.due, h.Failures = n, d.varint(), d.varint(), int(d.varint())
		line, id := d.varint(), d.varint()
		if d.err != nil || min(line, id) < 0 || line+id > int64(len(d.rest)) {
			return store.ErrDamaged
		}
		h.line, h.ID, h.Body = d.rest[:line], string(d.rest[line:line+id]), d.rest[line+id:]
		return nil
	})
	return h, err
}

// firstInLine gives a session's first webhook from a number on, or nil.
func (v *view) firstInLine(line []byte, from int64) (h *queuedWebhook, err error) {
	err = v.walk(lineKey(line, from), successor(line), false, func(key, _ []byte) (_ bool, err error) {
		h, err = v.webhook(number(key[len(line):]))
		return false, err
	})
	return h, err
}

// open counts the webhooks. Damage must not keep the store from opening, so new numbers start from the clock.
func (q *webhookQueue) open(v *view) {
	q.next = time.Now().UnixNano()
	_ = v.walk([]byte{tagWebhook}, []byte{tagWebhook + 1}, false, func(key, _ []byte) (bool, error) {
		q.next, q.count = max(q.next, number(key[1:])+1), q.count+1
		return true, nil
	})
}

// begin starts an Update.
func (q *webhookQueue) begin() { q.added, q.earliest = 0, store.Never }

// add puts a change's webhooks into an Update's batch. Only an Update changes next, so it reads that without the mutex.
func (q *webhookQueue) add(b *pebble.Batch, c *store.Change) {
	for _, added := range c.Webhooks {
		h := queuedWebhook{due: added.Time, line: appendSession([]byte{tagLine}, c.Key)}
		h.Webhook, h.Number = added, q.next+q.added
		h.put(b)
		_ = b.Set(lineKey(h.line, h.Number), nil, nil)
		q.added, q.earliest = q.added+1, min(q.earliest, added.Time)
	}
}

// publish lets the webhooks of an Update be taken, once that is durable.
func (q *webhookQueue) publish() {
	if q.added > 0 {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.next, q.count, q.floor = q.next+q.added, q.count+q.added, min(q.floor, q.earliest)
	}
}

func (q *webhookQueue) lowerFloor(due int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.floor = min(q.floor, due)
}

// changeWebhooks commits what change puts into the batch, without a sync.
func (s *Store) changeWebhooks(change func(*view, *pebble.Batch) error) error {
	v, b := &view{snapshot: s.db.NewSnapshot()}, s.db.NewBatch()
	err := errors.Join(s.failed(), change(v, b), v.snapshot.Close())
	if err == nil && !b.Empty() {
		err = b.Commit(pebble.NoSync)
	}
	return errors.Join(err, b.Close())
}

// TakeWebhooks implements [store.WebhookQueue].
func (s *Store) TakeWebhooks(_ context.Context, limit int, lease int64) (taken []store.QueuedWebhook, more bool, err error) {
	q, now := &s.webhooks, time.Now().UnixMilli()
	q.mu.Lock()
	from, durable := q.floor, q.next
	q.floor = store.Never // it collects what is added meanwhile
	q.mu.Unlock()
	reached := now
	err = s.changeWebhooks(func(v *view, b *pebble.Batch) error {
		return v.walk(webhookDueKey(from, 0), webhookDueKey(now+1, 0), false, func(key, line []byte) (bool, error) {
			h := &queuedWebhook{due: number(key[1:]), line: line}
			if h.Number = number(key[1+numberBytes:]); h.Number >= durable {
				return true, nil
			}
			first, err := s.take(v, b, h, now+lease)
			if first != nil {
				taken = append(taken, *first)
			}
			limit--
			if more = limit <= 0; more {
				reached = h.due
			}
			return !more, err
		})
	})
	if err != nil {
		taken, more, reached = nil, false, from
	}
	q.lowerFloor(reached)
	return taken, more, err
}

// take puts off the webhook that a due key names, and gives it if it is first in its line.
func (s *Store) take(v *view, b *pebble.Batch, named *queuedWebhook, until int64) (*store.QueuedWebhook, error) {
	h, err := v.webhook(named.Number)
	if errors.Is(err, store.ErrDamaged) || err == nil && h == nil {
		s.opts.Log.Error().Err(err).Str("store", s.dir.path).Msg("a webhook is damaged, and is dropped")
		named.remove(b)
		s.webhooks.removed(1)
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	first, err := v.firstInLine(h.line, 0)
	switch {
	case err != nil && !errors.Is(err, store.ErrDamaged):
		return nil, err
	case err != nil || first == nil || first.Number == h.Number: // a damaged one holds nothing up
		h.putOff(b, until)
		return &h.QueuedWebhook, nil
	}
	h.putOff(b, max(until, first.due))
	return nil, nil
}

func (q *webhookQueue) removed(count int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.count = max(q.count-count, 0)
}

// SettleWebhooks implements [store.WebhookQueue].
func (s *Store) SettleWebhooks(_ context.Context, settlements []store.Settlement) error {
	now, removed := time.Now().UnixMilli(), int64(0)
	err := s.changeWebhooks(func(v *view, b *pebble.Batch) error {
		for _, settled := range settlements {
			h, err := v.webhook(settled.Number)
			after := settled.After
			if err == nil && h != nil && settled.Done {
				h.remove(b)
				removed++
				h, err = v.firstInLine(h.line, h.Number+1)
				after = 0
			} else if h != nil {
				h.Failures = settled.Failures
			}
			if err == nil && h != nil {
				h.putOff(b, now+after)
			} else if err != nil && !errors.Is(err, store.ErrDamaged) { // TakeWebhooks drops that one
				return err
			}
		}
		return nil
	})
	if err == nil {
		s.webhooks.removed(removed)
		s.webhooks.lowerFloor(now)
	}
	return err
}

// WebhookBacklog implements [store.WebhookQueue].
func (s *Store) WebhookBacklog(context.Context) (backlog store.Backlog, err error) {
	q := &s.webhooks
	q.mu.Lock()
	first, next := q.first, q.next
	backlog.Count = q.count
	q.mu.Unlock()
	err = s.changeWebhooks(func(v *view, _ *pebble.Batch) error {
		from := first
		first = next
		return v.walk(webhookKey(from), webhookKey(next), false, func(key, value []byte) (bool, error) {
			d := decoder{rest: value}
			first, backlog.Oldest = number(key[1:]), d.varint()
			return false, d.err
		})
	})
	if err == nil {
		q.mu.Lock()
		q.first = first
		q.mu.Unlock()
	}
	return backlog, err
}

// DropWebhooks implements [store.WebhookQueue].
func (s *Store) DropWebhooks(context.Context) error {
	err := s.db.DeleteRange([]byte{tagLine}, []byte{tagWebhookDue + 1}, pebble.Sync)
	if err == nil {
		s.webhooks.removed(store.Never)
	}
	return err
}
