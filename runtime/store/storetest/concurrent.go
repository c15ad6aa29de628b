package storetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

func readsDuringUpdate(f *fixture) {
	f.create(key("a"), logID(1), block(0, 0))
	before := Dump(f, f.db)
	f.change(key("a"), func(c *store.Change) {
		appendOne(c)
		f.same("the store", Dump(f, f.db), before)
		due, err := f.db.Scan(f.Context(), store.Due, 0, 10)
		f.ok(err)
		f.same("due", due, []store.Key{key("a")})
	})
	f.same("the head afterwards", f.record(f.db, key("a")).Next, 2)
}

func snapshotStandsStill(f *fixture) {
	f.create(key("a"), logID(1), block(0, 0))
	f.create(key("b"), logID(2), block(0, 0))
	before, failure := Dump(f, f.db), errors.New("no")
	err := f.db.Snapshot(f.Context(), func(r store.Reader) error {
		f.change(key("a"), appendOne)
		f.change(key("b"), func(c *store.Change) { c.Record, c.Erase = store.Record{}, logID(2) })
		f.create(key("c"), logID(3))
		f.same("the snapshot", Dump(f, r), before)
		f.same("the store's head", f.record(f.db, key("a")).Next, 2)
		return failure
	})
	f.same("the error is read's", errors.Is(err, failure), true)
}

// atomicCommits appends to two sessions together, and keeps joining their blocks, under readers.
func atomicCommits(f *fixture) {
	keys := []store.Key{key("a"), key("b")}
	f.create(keys[0], logID(0), block(0, 0))
	f.create(keys[1], logID(1), block(0, 0))
	read := func(reverse bool) error {
		records, err := f.db.Records(f.Context(), keys)
		if err != nil || records[0].Next != records[1].Next {
			return errors.Join(err, fmt.Errorf("half a commit: %+v", records))
		}
		span := whole(logID(0))
		span.Reverse = reverse
		lists, err := f.db.Blocks(f.Context(), []store.Span{span})
		if err != nil {
			return err
		}
		if reverse {
			slices.Reverse(lists[0])
		}
		next := int64(0)
		for _, b := range lists[0] {
			if b.First != next {
				return fmt.Errorf("a hole or an overlap at %d: %v", next, lists[0])
			}
			next = b.Last + 1
		}
		if next < records[0].Next {
			return fmt.Errorf("the record is at %d, and its log at %d", records[0].Next, next)
		}
		return nil
	}
	writing, stop := context.WithCancel(f.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	for _, reverse := range []bool{false, true} {
		readers.Go(func() {
			for ; writing.Err() == nil; time.Sleep(100 * time.Microsecond) {
				if err := read(reverse); err != nil {
					f.Error(err)
					return
				}
			}
		})
	}
	for round := range 100 {
		changes := []*store.Change{{Key: keys[0]}, {Key: keys[1]}}
		f.ok(f.db.Update(f.Context(), changes, func(store.Tx) error {
			for _, c := range changes {
				if last := c.Record.Next - 1; round%4 < 3 {
					appendOne(c)
				} else {
					c.Write, c.Remove, c.Blocks = store.WriteAll, []int64{last - 2, last - 1}, []store.Block{block(last-2, last)}
				}
			}
			return nil
		}))
	}
}

// another opens a second instance of a shared store, and skips the test for any other.
func (f *fixture) another() store.SharedStore {
	f.Helper()
	if _, shared := f.db.(store.SharedStore); !shared {
		f.Skip("the store is not shared")
	}
	other := f.open()
	f.Cleanup(func() { f.ok(other.Close()) })
	return other.(store.SharedStore)
}

func heldSession(f *fixture) {
	other := f.another()
	f.create(key("held"), logID(1))
	f.create(key("free"), logID(2))
	f.ok(f.db.Update(f.Context(), []*store.Change{{Key: key("held")}, {Key: key("held and new")}}, func(store.Tx) error {
		changes := []*store.Change{{Key: key("held")}, {Key: key("free")}, {Key: key("held and new")}, {Key: key("new")}}
		return other.Update(f.Context(), changes, func(store.Tx) error {
			for i, c := range changes {
				f.same(c.Key.ID+" is locked", errors.Is(c.Err, store.ErrLocked), i%2 == 0)
				c.Write, c.Record = store.WriteAll, running(logID(10+i))
			}
			return nil
		})
	}))
	for id, want := range map[string]store.LogID{"held": logID(1), "free": logID(11), "held and new": {}, "new": logID(13)} {
		f.same("log of "+id, f.record(f.db, key(id)).Log, want)
	}
}

// noLostUpdates has three instances race to create each session, and to append to it.
func noLostUpdates(f *fixture) {
	const sessions, appends = 15, 3
	stores := []store.Store{f.another(), f.another(), f.db}
	for n := range sessions {
		k := key(fmt.Sprint(n))
		var instances sync.WaitGroup
		for _, s := range stores {
			instances.Go(func() {
				c := &store.Change{Key: k}
				for done := 0; done < appends; {
					// Known is true and stale, which a shared store must not believe.
					c = &store.Change{Key: k, Known: true, Record: c.Record}
					err := s.Update(f.Context(), []*store.Change{c}, func(tx store.Tx) error {
						if errors.Is(c.Err, store.ErrLocked) {
							return nil
						}
						if tx.Term() <= c.Record.Updated {
							return fmt.Errorf("term %d came after %d", tx.Term(), c.Record.Updated)
						}
						appendOne(c)
						c.Write, c.Record.Log, c.Record.Updated = store.WriteAll, logID(n), tx.Term()
						done++
						return c.Err
					})
					if err != nil {
						f.Error(err)
						return
					}
				}
			})
		}
		instances.Wait()
		f.same("head", f.record(f.db, k).Next, len(stores)*appends)
		f.same("blocks", len(f.blocks(f.db, logID(n))), len(stores)*appends)
	}
}

func versions(f *fixture) {
	other := f.another()
	keys, known := []store.Key{key("missing"), key("a")}, []int64{0, 0}
	seen := map[int64]bool{}
	changed := func(want ...store.Key) {
		f.Helper()
		got, err := other.Changed(f.Context(), keys, known)
		f.ok(err)
		f.same("changed", got, want)
	}
	changed()
	create := func(c *store.Change) { c.Record = running(logID(1)) }
	remove := func(c *store.Change) { c.Record = store.Record{} }
	for _, edit := range []func(*store.Change){create, appendOne, func(*store.Change) {}, remove, create} {
		var committed *store.Change
		f.change(keys[1], func(c *store.Change) { committed = c; edit(c) })
		changed(keys[1])
		known[1] = f.record(other, keys[1]).Version
		f.same("the version that Update left in the change", committed.Record.Version, known[1])
		f.same("the version was used before", seen[known[1]], false)
		seen[known[1]] = true
		changed()
	}
}

func watching(f *fixture) {
	other := f.another()
	ctx, cancel := context.WithTimeout(f.Context(), patience)
	defer cancel()
	k := store.Key{Space: "a\x00 .", ID: "b"}
	var version int64
	rounds, waiting := 0, false
	other.Watch(ctx, func(keys []store.Key) {
		if waiting && (keys == nil || slices.Contains(keys, k)) {
			now := f.record(other, k).Version
			if now == version {
				return
			}
			version, waiting = now, false
			rounds++
		}
		if rounds == 3 {
			cancel()
		} else if !waiting {
			f.create(k, logID(1))
			waiting = true
		}
	})
	f.same("commits that the watcher learned of", rounds, 3)
}
