package storetest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"

	"github.com/holdfast-gateway/holdfast/runtime"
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

func (h *history) key() runtime.Key {
	return runtime.Key{Space: oneOf(h, "", "a", "a\x00"), ID: oneOf(h, "b", "\x00b", "bb")}
}

func (h *history) name() string { return oneOf(h, " ", "r", "r/", "r/1", "R", "~") }

// log is mostly a live session's, and else any that was ever used.
func (h *history) log() runtime.LogID {
	if r := h.model.records[h.key()]; r.Exists() {
		return r.Log
	}
	return logID(h.IntN(h.logs + 1))
}

func (h *history) update() {
	var changes []*runtime.Change
	for taken := map[runtime.Key]bool{}; len(changes) == 0 || h.IntN(4) > 0; {
		if k := h.key(); !taken[k] {
			taken[k] = true
			c := &runtime.Change{Key: k, Known: h.IntN(2) == 0}
			if c.Known {
				c.Record = h.record(h.store, k)
			}
			changes = append(changes, c)
		}
	}
	h.ok(h.store.Update(h.Context(), changes, func(tx runtime.Tx) error {
		var asked []runtime.EntryKey
		var want [][]byte
		for _, c := range changes {
			h.ok(c.Err)
			c.Record.Version = 0
			h.same("the record that decide got", c.Record, h.model.records[c.Key])
			k := runtime.EntryKey{Log: c.Record.Log, Name: h.name()}
			asked, want = append(asked, k), append(want, nil)
			for _, e := range h.model.entryRange(runtime.EntryRange{Log: k.Log, From: k.Name, To: k.Name + "\x00", Limit: 1}) {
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

func (h *history) edit(c *runtime.Change) {
	r := &c.Record
	blocks := h.model.blocks[r.Log]
	c.Write = runtime.WriteAll
	switch roll := h.IntN(40); {
	case roll < 2:
		c.Write = runtime.WriteNothing
		return
	case roll < 3:
		c.Erase, c.Record = oneOf(h, r.Log, r.Log, runtime.LogID{}), runtime.Record{}
		return
	case roll < 4 || !r.Exists():
		h.logs++
		c.Erase, c.Record = r.Log, runtime.Record{Log: logID(h.logs)}
	case roll < 6:
		c.Trim = h.Int64N(r.Next + 2)
	case roll < 12 && len(blocks) > 0:
		from := h.IntN(len(blocks))
		joined := blocks[from : from+1+h.IntN(min(4, len(blocks)-from))]
		for _, b := range joined[:len(joined)-h.IntN(2)] {
			c.Remove = append(c.Remove, b.Last)
		}
		c.Blocks = []runtime.Block{block(joined[0].First, joined[len(joined)-1].Last)}
	case roll < 30 && r.Times[runtime.Due] != 0:
		c.Write = runtime.WriteProgress
	}
	for more := c.Write == runtime.WriteProgress || h.IntN(2) == 0; more; more = h.IntN(3) == 0 {
		c.Blocks = append(c.Blocks, block(r.Next, r.Next+h.Int64N(3)))
		r.Next = c.Blocks[len(c.Blocks)-1].Last + 1
	}
	r.Time, r.Outputs, r.Streamed = h.Int64(), h.Int64N(100), h.Int64N(1<<40)
	if h.IntN(2) == 0 {
		e := entry(h.name(), h.Int64N(r.Next+1))
		c.Entries = []runtime.Entry{oneOf(h, e, e, runtime.Entry{Name: e.Name})}
	}
	if c.Write == runtime.WriteAll {
		r.State, r.Updated = []byte(oneOf(h, names()...)), oneOf(h, r.Updated, 1+h.Int64N(4), 1<<41)
		for i, t := range r.Times {
			r.Times[i] = oneOf(h, t, t, 0, 1+h.Int64N(600), 1+h.Int64N(600), runtime.Never)
		}
	}
}

func (h *history) compare() {
	ctx, m, reverse, limit := h.Context(), h.model, h.IntN(2) == 0, oneOf(h, 0, 1, 2, 100, 100)

	var spans []runtime.Span
	var want [][]runtime.Block
	for range 4 {
		span := runtime.Span{Log: h.log(), From: h.Int64N(30), MaxBytes: oneOf(h, 1, 25, 1000), Reverse: h.IntN(2) == 0}
		span.To = span.From + h.Int64N(40) - 1
		spans, want = append(spans, span, whole(span.Log)), append(want, m.span(span), m.blocks[span.Log])
	}
	lists, err := h.store.Blocks(ctx, spans)
	h.ok(err)
	h.same(fmt.Sprintf("Blocks(%+v)", spans), lists, want)

	r := runtime.EntryRange{Log: h.log(), From: oneOf(h, "", h.name()), To: oneOf(h, "\x7f", h.name()), Limit: limit, Reverse: reverse}
	entries, err := h.store.Entries(ctx, r)
	h.ok(err)
	h.same(fmt.Sprintf("Entries(%+v)", r), entries, m.entryRange(r))

	k := h.key()
	position := oneOf(h, runtime.Position{}, runtime.Position{Updated: m.records[k].Updated, ID: k.ID})
	page, err := h.store.List(ctx, k.Space, position, limit)
	h.ok(err)
	h.same(fmt.Sprintf("List(%q, %+v, %d)", k.Space, position, limit), unversioned(page), m.list(k.Space, position, limit))

	after := oneOf(h, runtime.Key{}, k)
	page, err = h.store.All(ctx, after, limit)
	h.ok(err)
	h.same(fmt.Sprintf("All(%q, %d)", after, limit), unversioned(page), m.all(after, limit))

	// Each time is either long past or Never, so the clock does not matter.
	index, offset := oneOf(h, runtime.Due, runtime.Loose, runtime.Oldest), oneOf[int64](h, 0, runtime.Never)
	keys, err := h.store.Scan(ctx, index, offset, limit)
	h.ok(err)
	var times []int64
	for _, k := range keys {
		times = append(times, m.records[k].Times[index])
	}
	h.same(fmt.Sprintf("Scan(%d, %d, %d)", index, offset, limit), times, m.times(index, max(offset, 1000), limit))
}
