package storetest

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// forLong is a lease or a pause, in milliseconds, that no test outlasts.
const forLong = 3_600_000

// notify commits webhooks for a session, which it deletes.
func (f *fixture) notify(k store.Key, ids ...string) {
	f.Helper()
	c := &store.Change{Key: k}
	f.ok(f.db.Update(f.Context(), []*store.Change{c}, func(tx store.Tx) error {
		c.Write, c.Record = store.WriteAll, store.Record{}
		for _, id := range ids {
			c.Webhooks = append(c.Webhooks, store.Webhook{ID: id, Time: tx.Now(), Body: []byte("\x00" + id)})
		}
		return c.Err
	}))
}

// take checks the ids of all that can be taken now, one look at a time, and gives those webhooks by id.
func (f *fixture) take(want ...string) map[string]store.QueuedWebhook {
	f.Helper()
	byID := map[string]store.QueuedWebhook{}
	var ids []string
	for more := true; more; {
		var taken []store.QueuedWebhook
		var err error
		taken, more, err = f.db.TakeWebhooks(f.Context(), 1, forLong)
		f.ok(err)
		for _, h := range taken {
			f.same("the body", string(h.Body), "\x00"+h.ID)
			byID[h.ID], ids = h, append(ids, h.ID)
		}
	}
	slices.Sort(ids)
	f.same("the webhooks that were taken", ids, want)
	return byID
}

func (f *fixture) settle(settlements ...store.Settlement) {
	f.Helper()
	f.ok(f.db.SettleWebhooks(f.Context(), settlements))
}

func (f *fixture) backlog(count, oldest int64) {
	f.Helper()
	backlog, err := f.db.WebhookBacklog(f.Context())
	f.ok(err)
	f.same("the backlog", backlog, store.Backlog{Count: count, Oldest: oldest})
}

func webhookLines(f *fixture) {
	f.backlog(0, 0)
	f.notify(store.Key{Space: "a", ID: "bc"}, "a1", "a2")
	f.notify(store.Key{Space: "ab", ID: "c"}, "b1")
	taken := f.take("a1", "b1")
	f.notify(store.Key{Space: "a", ID: "bc"}, "a3")
	f.take()
	f.backlog(4, taken["a1"].Time)

	failed := taken["a1"]
	failed.Failures = 7
	f.settle(store.Settlement{QueuedWebhook: failed}, store.Settlement{QueuedWebhook: taken["b1"], Done: true})
	f.reopen()
	f.backlog(3, failed.Time)
	f.same("a webhook that is due again", f.take("a1")["a1"], failed)
	f.settle(store.Settlement{QueuedWebhook: failed, After: forLong})
	f.take()

	f.settle(store.Settlement{QueuedWebhook: failed, Done: true})
	second := f.take("a2")["a2"]
	f.settle(store.Settlement{QueuedWebhook: failed, Done: true})
	f.settle(store.Settlement{QueuedWebhook: failed})
	f.take()
	f.settle(store.Settlement{QueuedWebhook: second, Done: true})
	f.backlog(1, f.take("a3")["a3"].Time)

	f.ok(f.db.DropWebhooks(f.Context()))
	f.backlog(0, 0)
	f.notify(store.Key{Space: "a", ID: "bc"}, "a4")
	f.take("a4")
}

func webhookLeases(f *fixture) {
	c := &store.Change{Key: key("a")}
	_ = f.db.Update(f.Context(), []*store.Change{c}, func(tx store.Tx) error {
		c.Write, c.Webhooks = store.WriteAll, []store.Webhook{{ID: "lost", Time: tx.Now(), Body: []byte("x")}}
		return errors.New("no")
	})
	f.notify(key("a"), "a1")
	taken, _, err := f.db.TakeWebhooks(f.Context(), 10, 1)
	f.ok(err)
	f.same("the number taken", len(taken), 1)
	time.Sleep(5 * time.Millisecond)
	f.take("a1")
}

// webhookTakers has as many takers as the store allows, while webhooks are added.
func webhookTakers(f *fixture) {
	const sessions, each = 8, 12
	queues := []store.Store{f.db}
	if _, shared := f.db.(store.SharedStore); shared {
		other := f.open()
		defer func() { f.ok(other.Close()) }()
		queues = append(queues, other)
	}
	var mu sync.Mutex
	got, left := map[byte][]string{}, sessions*each
	var takers sync.WaitGroup
	defer takers.Wait()
	for _, queue := range queues {
		takers.Go(func() {
			for began, busy := time.Now(), true; busy && time.Since(began) < patience; time.Sleep(time.Millisecond) {
				taken, _, err := queue.TakeWebhooks(f.Context(), 5, 300)
				var done []store.Settlement
				mu.Lock()
				for _, h := range taken {
					done = append(done, store.Settlement{QueuedWebhook: h, Done: true})
					if !slices.Contains(got[h.ID[0]], h.ID) {
						got[h.ID[0]], left = append(got[h.ID[0]], h.ID), left-1
					}
				}
				busy = left > 0
				mu.Unlock()
				if err = errors.Join(err, queue.SettleWebhooks(f.Context(), done)); err != nil {
					f.Error(err)
					return
				}
			}
		})
	}
	want := map[byte][]string{}
	for i := range sessions * each / 2 {
		name := byte('a' + i%sessions)
		ids := []string{fmt.Sprintf("%c%d", name, 2*i), fmt.Sprintf("%c%d", name, 2*i+1)}
		f.notify(key(string(name)), ids...)
		want[name] = append(want[name], ids...)
	}
	takers.Wait()
	f.same("each session's webhooks", got, want)
}
