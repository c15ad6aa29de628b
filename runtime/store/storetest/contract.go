package storetest

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

func emptyStore(f *fixture) {
	f.ok(f.db.Ping(f.Context()))
	f.same("record", f.record(f.db, key("a")), store.Record{})
	f.same("blocks", f.blocks(f.db, logID(1)), []store.Block{})
	f.same("entries", f.entries(f.db, logID(1)), []store.Entry{})
	f.same("sessions", Dump(f, f.db), "")
	records, err := f.db.Records(f.Context(), nil)
	f.ok(err)
	lists, err := f.db.Blocks(f.Context(), nil)
	f.ok(err)
	f.same("answers to no question", len(records)+len(lists), 0)
	calls := 0
	f.ok(f.db.Update(f.Context(), nil, func(store.Tx) error { calls++; return nil }))
	f.same("calls of decide", calls, 1)
}

func failedDecide(f *fixture) {
	f.create(key("a"), logID(1), block(0, 0))
	before, refusal := Dump(f, f.db), errors.New("no")
	changes := []*store.Change{{Key: key("a")}, {Key: key("b")}}
	err := f.db.Update(f.Context(), changes, func(store.Tx) error {
		appendOne(changes[0])
		changes[1].Write, changes[1].Record = store.WriteAll, running(logID(2))
		return refusal
	})
	f.same("the error is decide's", errors.Is(err, refusal), true)
	f.same("the store", Dump(f, f.db), before)
	f.change(key("a"), func(*store.Change) {})
	f.same("the store after the next commit", Dump(f, f.db), before)
}

func writeNothing(f *fixture) {
	f.create(key("a"), logID(1), block(0, 0))
	before, record := Dump(f, f.db), f.record(f.db, key("a"))
	for _, id := range []string{"a", "missing"} {
		f.change(key(id), func(c *store.Change) {
			c.Write, c.Record, c.Erase, c.Blocks = store.WriteNothing, running(logID(2)), logID(1), []store.Block{block(1, 1)}
		})
	}
	f.same("the store", Dump(f, f.db), before)
	f.same("the record and its version", f.record(f.db, key("a")), record)
	f.same("the other log", f.blocks(f.db, logID(2)), []store.Block{})
}

// names can be joined in many ways to the same bytes, with or without a separator or an escape.
func names() []string {
	return []string{"", "a", "ab", "b", "B", "a\x00", "\x00", "\x00b", "a\x00\x01", "\x00\x01b", "\x00\xff", "\x01", "\xff", "a/b", "é\u2028😀", `'; --\`}
}

func hostileKeys(f *fixture) {
	var changes []*store.Change
	var want []store.Key
	for _, space := range append(names(), strings.Repeat("long", 256)) {
		for _, id := range names()[1:] {
			changes = append(changes, &store.Change{Key: store.Key{Space: space, ID: id}})
			want = append(want, store.Key{Space: space, ID: id})
		}
	}
	m := newModel()
	f.ok(f.db.Update(f.Context(), changes, func(store.Tx) error {
		for i, c := range changes {
			c.Write, c.Record = store.WriteAll, running(logID(i))
			m.apply(c)
		}
		return nil
	}))
	slices.SortFunc(want, compareKeys)
	for i, k := range want {
		f.same(fmt.Sprintf("log of %q", k), f.record(f.db, k).Log, m.records[k].Log)
		page, err := f.db.All(f.Context(), k, 1)
		f.ok(err)
		f.same(fmt.Sprintf("after %q", k), unversioned(page), m.all(k, 1))
		if i == 0 || want[i-1].Space != k.Space {
			page, err = f.db.List(f.Context(), k.Space, store.Position{}, 100)
			f.ok(err)
			f.same(fmt.Sprintf("list of %q", k.Space), unversioned(page), m.list(k.Space, store.Position{}, 100))
		}
	}
	due, err := f.db.Scan(f.Context(), store.Due, 0, math.MaxInt)
	f.ok(err)
	slices.SortFunc(due, compareKeys)
	f.same("due", due, want)
}

func fieldOrder(f *fixture) {
	a, log := key("a"), logID(1)
	f.create(a, log, block(0, 1), block(2, 4), block(5, 5), block(6, 6), block(7, 7))
	f.change(a, func(c *store.Change) {
		c.Entries = []store.Entry{entry("w", 2), entry("x", 2), entry("y", 3), entry("z", 9)}
	})
	f.change(a, func(c *store.Change) {
		c.Trim, c.Remove, c.Blocks = 3, []int64{5, 6, 99}, []store.Block{block(0, 0), block(5, 6)}
		c.Entries = []store.Entry{entry("x", 0), {Name: "z"}, {Name: "never set"}}
	})
	f.same("blocks", f.blocks(f.db, log), []store.Block{block(0, 0), block(2, 4), block(5, 6), block(7, 7)})
	f.same("entries", f.entries(f.db, log), []store.Entry{entry("x", 0), entry("y", 3)})

	f.change(a, func(c *store.Change) {
		c.Erase, c.Blocks, c.Entries = log, []store.Block{block(7, 7)}, []store.Entry{entry("y", 7)}
	})
	f.same("blocks after Erase", f.blocks(f.db, log), []store.Block{block(7, 7)})
	f.same("entries after Erase", f.entries(f.db, log), []store.Entry{entry("y", 7)})
}

func progressLasts(f *fixture) {
	a := key("a")
	f.create(a, logID(1), block(0, 0))
	for range 3 {
		f.change(a, appendOne)
	}
	want := store.Progress{Next: 4, Time: 6, Outputs: 9, Streamed: 12}
	f.reopen()
	f.same("progress", f.record(f.db, a).Progress, want)

	// Compaction takes away the blocks that came with the progress.
	f.change(a, func(c *store.Change) { c.Remove, c.Blocks = []int64{0, 1, 2}, []store.Block{block(0, 3)} })
	f.reopen()
	f.same("progress after compaction", f.record(f.db, a).Progress, want)

	f.change(a, appendOne)
	f.change(a, func(c *store.Change) { c.Record.Outputs = 0 })
	f.same("progress that changed with no block", f.record(f.db, a).Progress, store.Progress{Next: 5, Time: 8, Streamed: 16})
}

func spans(f *fixture) {
	b := []store.Block{block(0, 3), block(4, 4), block(5, 9), block(12, 300)}
	size := len(b[0].Data)
	f.create(key("before"), logID(0), block(0, 500))
	f.create(key("a"), logID(1), b...)
	f.create(key("after"), logID(2), block(0, 500))
	for _, c := range []struct {
		from, to          int64
		maxBytes          int
		forward, backward []int
	}{
		{0, math.MaxInt64, math.MaxInt, []int{0, 1, 2, 3}, []int{3, 2, 1, 0}},
		{-1, 0, 1000, []int{0}, []int{0}},
		{3, 5, 1000, []int{0, 1, 2}, []int{2, 1, 0}},
		{4, 4, 1000, []int{1}, []int{1}},
		{6, 7, 1000, []int{2}, []int{2}},
		{5, 11, 1000, []int{2}, []int{2}},
		{10, 11, 1000, nil, nil},
		{301, math.MaxInt64, 1000, nil, nil},
		{7, 6, 1000, nil, nil},
		{0, 300, 0, []int{0}, []int{3}},
		{0, 300, size, []int{0}, []int{3}},
		{0, 300, size + 1, []int{0, 1}, []int{3, 2}},
	} {
		span := store.Span{Log: logID(1), From: c.from, To: c.to, MaxBytes: c.maxBytes}
		back := span
		back.Reverse = true
		want := make([][]store.Block, 3)
		for i, picks := range [][]int{c.backward, nil, c.forward} {
			for _, pick := range picks {
				want[i] = append(want[i], b[pick])
			}
		}
		got, err := f.db.Blocks(f.Context(), []store.Span{back, whole(logID(9)), span})
		f.ok(err)
		f.same(fmt.Sprintf("%+v", span), got, want)
	}
}

// logMoves does what an import does: it builds a log under one key, and hands it to another.
func logMoves(f *fixture) {
	staged, final, log := store.Key{ID: "staged"}, key("final"), logID(1)
	f.create(staged, log, block(0, 4))
	f.change(staged, func(c *store.Change) { appendOne(c); c.Entries = []store.Entry{entry("run", 0)} })
	changes := []*store.Change{{Key: final}, {Key: staged}}
	f.ok(f.db.Update(f.Context(), changes, func(store.Tx) error {
		changes[0].Write, changes[0].Record = store.WriteAll, changes[1].Record
		changes[1].Write, changes[1].Record = store.WriteAll, store.Record{}
		return nil
	}))
	f.same("the old key", f.record(f.db, staged), store.Record{})
	f.same("the new key's head", f.record(f.db, final).Next, 6)
	f.same("blocks", f.blocks(f.db, log), []store.Block{block(0, 4), block(5, 5)})

	f.create(key("neighbour"), logID(2), block(0, 0))
	f.change(final, func(c *store.Change) { c.Record, c.Erase = store.Record{}, log })
	f.same("what is left of the log", len(f.blocks(f.db, log))+len(f.entries(f.db, log)), 0)
	f.same("the next log", f.blocks(f.db, logID(2)), []store.Block{block(0, 0)})
	due, err := f.db.Scan(f.Context(), store.Due, store.Never, 10)
	f.ok(err)
	f.same("due", due, []store.Key{key("neighbour")})
}

func scanClock(f *fixture) {
	const hour = 3_600_000
	var now, term int64
	for range 2 {
		f.ok(f.db.Update(f.Context(), []*store.Change{{Key: key("a")}}, func(tx store.Tx) error {
			f.same("the term rises, also with nothing written", tx.Term() > term, true)
			now, term = tx.Now(), tx.Term()
			return nil
		}))
	}
	f.same("the clock is in milliseconds", now > 1e12 && now < 1e13, true)
	ids := []string{"old", "now", "soon", "never", "not in it"}
	for index := store.Due; index <= store.Oldest; index++ {
		scan := func(offset int64, limit, want int) {
			f.Helper()
			got, err := f.db.Scan(f.Context(), index, offset, limit)
			f.ok(err)
			var keys []store.Key
			for _, id := range ids[:want] {
				keys = append(keys, key(id))
			}
			f.same(fmt.Sprintf("index %d at %d", index, offset), got, keys)
		}
		scan(store.Never, 10, 0)
		for i, time := range []int64{now - 2*hour, now, now + hour, store.Never, 0} {
			f.change(key(ids[i]), func(c *store.Change) { c.Record.Log, c.Record.Times[index] = logID(i), time })
		}
		scan(-3*hour, 10, 0)
		scan(-hour, 10, 1)
		scan(0, 10, 2)
		scan(hour, 10, 3)
		scan(hour, 2, 2)
		scan(store.Never, 10, 4)
	}
}

func ownership(f *fixture) {
	var given *store.Change
	f.change(key("a"), func(c *store.Change) {
		given, c.Record, c.Blocks, c.Entries = c, running(logID(1)), []store.Block{block(0, 0)}, []store.Entry{entry("e", 0)}
	})
	before := Dump(f, f.db)
	clear(given.Record.State)
	clear(given.Blocks[0].Data)
	clear(given.Entries[0].Value)
	clear(f.record(f.db, key("a")).State)
	clear(f.blocks(f.db, logID(1))[0].Data)
	clear(f.entries(f.db, logID(1))[0].Value)
	f.ok(f.db.Update(f.Context(), nil, func(tx store.Tx) error {
		values, err := tx.Values(f.Context(), []store.EntryKey{{Log: logID(1), Name: "e"}})
		f.ok(err)
		clear(values[0])
		return nil
	}))
	f.same("the store", Dump(f, f.db), before)
}

func large(f *fixture) {
	changes := make([]*store.Change, 5000)
	keys := make([]store.Key, len(changes))
	for i := range changes {
		keys[i] = key(fmt.Sprint(i))
		changes[i] = &store.Change{Key: keys[i]}
	}
	data := bytes.Repeat([]byte("\x00six\xff\xfe"), 1<<20)
	f.ok(f.db.Update(f.Context(), changes, func(store.Tx) error {
		for i, c := range changes {
			c.Write, c.Record = store.WriteAll, running(logID(i))
		}
		changes[0].Record.State = data[:1<<20]
		changes[0].Blocks = []store.Block{{Data: data}}
		changes[0].Entries = []store.Entry{{Name: "e", Value: data[:2<<20]}}
		return nil
	}))
	records, err := f.db.Records(f.Context(), keys)
	f.ok(err)
	for i, r := range records {
		f.same("log", r.Log, logID(i))
	}
	f.same("state", bytes.Equal(records[0].State, data[:1<<20]), true)
	f.same("block", bytes.Equal(f.blocks(f.db, logID(0))[0].Data, data), true)
	f.same("entry", bytes.Equal(f.entries(f.db, logID(0))[0].Value, data[:2<<20]), true)
}
