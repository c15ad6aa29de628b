package storetest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// history makes random changes of the kinds that the contract allows, to a store and to the model.
type history struct {
	*fixture
	*rand.Rand
	model *model
	logs  int
}

// agreesWithModel runs one history. HOLDFAST_TEST_SEED picks another.
func agreesWithModel(f *fixture) {
	seed, _ := strconv.ParseUint(os.Getenv("HOLDFAST_TEST_SEED"), 10, 64)
	f.Logf("HOLDFAST_TEST_SEED=%d", seed)
	h := &history{fixture: f, Rand: rand.New(rand.NewPCG(seed, 0)), model: newModel()}
	for step := range 300 {
		h.update()
		if step%100 == 99 {
			f.reopen()
		}
		h.compare()
	}
}

func oneOf[T any](h *history, choices ...T) T { return choices[h.IntN(len(choices))] }

func (h *history) key() store.Key {
	return store.Key{Space: oneOf(h, "", "a", "a\x00"), ID: oneOf(h, "b", "\x00b", "bb")}
}

func (h *history) name() string { return oneOf(h, " ", "r", "r/", "r/1", "R", "}") }

// log is mostly a live session's, and else any that was ever used.
func (h *history) log() store.LogID {
	if r := h.model.records[h.key()]; r.Exists() {
		return r.Log
	}
	return logID(h.IntN(h.logs + 1))
}

func (h *history) update() {
	var changes []*store.Change
	for taken := map[store.Key]bool{}; len(changes) == 0 || h.IntN(4) > 0; {
		if k := h.key(); !taken[k] {
			taken[k] = true
			c := &store.Change{Key: k, Known: h.IntN(2) == 0}
			if c.Known {
				c.Record = h.record(h.db, k)
			}
			changes = append(changes, c)
		}
	}
	h.ok(h.db.Update(h.Context(), changes, func(tx store.Tx) error {
		var asked []store.EntryKey
		var want [][]byte
		for _, c := range changes {
			h.ok(c.Err)
			c.Record.Version = 0
			h.same("the record that decide got", c.Record, h.model.records[c.Key])
			k := store.EntryKey{Log: c.Record.Log, Name: h.name()}
			asked, want = append(asked, k), append(want, nil)
			for _, e := range h.model.entryRange(store.EntryRange{Log: k.Log, From: k.Name, To: k.Name + "\x00", Limit: 1}) {
				want[len(want)-1] = e.Value
			}
			h.edit(c)
		}
		values, err := tx.Values(h.Context(), asked)
		h.same("values", values, want)
		return err
	}))
	for _, c := range changes {
		h.model.apply(c)
	}
}

func (h *history) edit(c *store.Change) {
	r := &c.Record
	blocks := h.model.blocks[r.Log]
	c.Write = store.WriteAll
	switch roll := h.IntN(40); {
	case roll < 2:
		c.Write = store.WriteNothing
		return
	case roll < 3:
		c.Erase, c.Record = oneOf(h, r.Log, r.Log, store.LogID{}), store.Record{}
		return
	case roll < 4 || !r.Exists():
		h.logs++
		c.Erase, c.Record = r.Log, store.Record{Log: logID(h.logs)}
	case roll < 6:
		c.Trim = h.Int64N(r.Next + 2)
	case roll < 12 && len(blocks) > 0:
		from := h.IntN(len(blocks))
		joined := blocks[from : from+1+h.IntN(min(4, len(blocks)-from))]
		for _, b := range joined[:len(joined)-h.IntN(2)] {
			c.Remove = append(c.Remove, b.Last)
		}
		c.Blocks = []store.Block{block(joined[0].First, joined[len(joined)-1].Last)}
	case roll < 30 && r.Times[store.Due] != 0:
		c.Write = store.WriteProgress
	}
	for more := c.Write == store.WriteProgress || h.IntN(2) == 0; more; more = h.IntN(3) == 0 {
		c.Blocks = append(c.Blocks, block(r.Next, r.Next+h.Int64N(3)))
		r.Next = c.Blocks[len(c.Blocks)-1].Last + 1
	}
	r.Time, r.Outputs, r.Streamed = h.Int64(), h.Int64N(100), h.Int64N(1<<40)
	if h.IntN(2) == 0 {
		e := entry(h.name(), h.Int64N(r.Next+1))
		c.Entries = []store.Entry{oneOf(h, e, e, store.Entry{Name: e.Name})}
	}
	if c.Write == store.WriteAll {
		r.State, r.Updated = []byte(oneOf(h, names()...)), oneOf(h, r.Updated, 1+h.Int64N(4), 1<<41)
		for i, t := range r.Times {
			r.Times[i] = oneOf(h, t, t, 0, 1+h.Int64N(600), 1+h.Int64N(600), store.Never)
		}
	}
}

func (h *history) compare() {
	ctx, m, reverse, limit := h.Context(), h.model, h.IntN(2) == 0, oneOf(h, 0, 1, 2, 100, 100)

	var spans []store.Span
	var want [][]store.Block
	for range 4 {
		span := store.Span{Log: h.log(), From: h.Int64N(30), MaxBytes: oneOf(h, 1, 25, 1000), Reverse: h.IntN(2) == 0}
		span.To = span.From + h.Int64N(40) - 1
		spans, want = append(spans, span, whole(span.Log)), append(want, m.span(span), m.blocks[span.Log])
	}
	lists, err := h.db.Blocks(ctx, spans)
	h.ok(err)
	h.same(fmt.Sprintf("Blocks(%+v)", spans), lists, want)

	r := store.EntryRange{Log: h.log(), From: oneOf(h, "", h.name()), To: oneOf(h, "\x7f", h.name()), Limit: limit, Reverse: reverse}
	r.MaxBytes = oneOf(h, 0, 1, 25)
	entries, err := h.db.Entries(ctx, r)
	h.ok(err)
	h.same(fmt.Sprintf("Entries(%+v)", r), entries, m.entryRange(r))

	k := h.key()
	position := oneOf(h, store.Position{}, store.Position{Updated: m.records[k].Updated, ID: k.ID})
	page, err := h.db.List(ctx, k.Space, position, limit)
	h.ok(err)
	h.same(fmt.Sprintf("List(%q, %+v, %d)", k.Space, position, limit), unversioned(page), m.list(k.Space, position, limit))

	after := oneOf(h, store.Key{}, k)
	page, err = h.db.All(ctx, after, limit)
	h.ok(err)
	h.same(fmt.Sprintf("All(%q, %d)", after, limit), unversioned(page), m.all(after, limit))

	// Each time is either long past or Never, so the clock does not matter.
	index, offset := oneOf(h, store.Due, store.NeedsCompaction, store.Oldest), oneOf[int64](h, 0, store.Never)
	keys, err := h.db.Scan(ctx, index, offset, limit)
	h.ok(err)
	var times []int64
	for _, k := range keys {
		times = append(times, m.records[k].Times[index])
	}
	h.same(fmt.Sprintf("Scan(%d, %d, %d)", index, offset, limit), times, m.times(index, max(offset, 1000), limit))
}
