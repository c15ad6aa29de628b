// Package storetest is the suite that each [runtime.Store] must pass.
package storetest

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime"
)

// Opener opens a store. Each call opens the same data.
type Opener func() (runtime.Store, error)

// Run tests a store. For each test, create makes a place with no data. The
// suite has two stores open on one place only if they are a [runtime.SharedStore].
func Run(t *testing.T, create func(t *testing.T) Opener) {
	for _, test := range []struct {
		name string
		run  func(*fixture)
	}{
		{"an empty store has nothing", emptyStore},
		{"a failed decide writes nothing", failedDecide},
		{"WriteNothing leaves a session as it is", writeNothing},
		{"keys never collide, and sort by their bytes", hostileKeys},
		{"a change is applied in the order of its fields", fieldOrder},
		{"progress outlasts a reopening", progressLasts},
		{"a span gives the blocks that hold its seqs", spans},
		{"a log outlives its session until it is erased", logMoves},
		{"a scan goes by the store's clock", scanClock},
		{"the store keeps no buffer, and shares none", ownership},
		{"reads do not wait for an Update, nor see it", readsDuringUpdate},
		{"a snapshot stands still", snapshotStandsStill},
		{"readers see a commit whole or not at all", atomicCommits},
		{"large batches and large values", large},
		{"random histories agree with the model", agreesWithModel},
		{"shared: a session that is held is locked, and the others go on", heldSession},
		{"shared: instances lose none of each other's updates", noLostUpdates},
		{"shared: versions tell what changed", versions},
		{"shared: a watcher learns of other instances' commits", watching},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := &fixture{T: t, opener: create(t)}
			f.store = f.open()
			defer func() { f.ok(f.store.Close()) }()
			test.run(f)
		})
	}
}

// patience bounds each wait. No test depends on anything being faster.
const patience = 30 * time.Second

type fixture struct {
	*testing.T
	opener Opener
	store  runtime.Store
}

func (f *fixture) open() runtime.Store {
	f.Helper()
	s, err := f.opener()
	f.ok(err)
	return s
}

func (f *fixture) reopen() {
	f.Helper()
	f.ok(f.store.Close())
	f.store = f.open()
}

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// same takes an empty slice for a nil one, as the contract does.
func (f *fixture) same(what string, got, want any) {
	f.Helper()
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		f.Fatalf("%s:\n got %.2000q\nwant %.2000q", what, g, w)
	}
}

// change commits what edit does to one session. It has WriteAll unless edit says otherwise.
func (f *fixture) change(key runtime.Key, edit func(*runtime.Change)) {
	f.Helper()
	c := &runtime.Change{Key: key}
	f.ok(f.store.Update(f.Context(), []*runtime.Change{c}, func(runtime.Tx) error {
		c.Write = runtime.WriteAll
		edit(c)
		return c.Err
	}))
}

// create stores a session with an active run, and these blocks.
func (f *fixture) create(key runtime.Key, log runtime.LogID, blocks ...runtime.Block) {
	f.Helper()
	f.change(key, func(c *runtime.Change) {
		c.Record, c.Blocks = running(log), blocks
		if len(blocks) > 0 {
			c.Record.Next = blocks[len(blocks)-1].Last + 1
		}
	})
}

func (f *fixture) record(r runtime.Reader, key runtime.Key) runtime.Record {
	f.Helper()
	records, err := r.Records(f.Context(), []runtime.Key{key})
	f.ok(err)
	return records[0]
}

func (f *fixture) blocks(r runtime.Reader, log runtime.LogID) []runtime.Block {
	f.Helper()
	lists, err := r.Blocks(f.Context(), []runtime.Span{whole(log)})
	f.ok(err)
	return lists[0]
}

func (f *fixture) entries(r runtime.Reader, log runtime.LogID) []runtime.Entry {
	f.Helper()
	entries, err := r.Entries(f.Context(), runtime.EntryRange{Log: log, To: "\x7f", Limit: math.MaxInt})
	f.ok(err)
	return entries
}

// Dump describes all that each read method shows of the sessions in r. Two
// readers with the same data have the same dump, whichever store they belong to.
func Dump(t testing.TB, r runtime.Reader) string {
	t.Helper()
	all, err := r.All(t.Context(), runtime.Key{}, math.MaxInt)
	var dump []byte
	for _, l := range unversioned(all) {
		records, recordsErr := r.Records(t.Context(), []runtime.Key{l.Key})
		blocks, blocksErr := r.Blocks(t.Context(), []runtime.Span{whole(l.Record.Log)})
		entries, entriesErr := r.Entries(t.Context(), runtime.EntryRange{Log: l.Record.Log, To: "\x7f", Limit: math.MaxInt})
		list, listErr := r.List(t.Context(), l.Key.Space, runtime.Position{}, math.MaxInt)
		if err = errors.Join(err, recordsErr, blocksErr, entriesErr, listErr); err != nil {
			break
		}
		records[0].Version = 0
		dump = fmt.Appendln(dump, l, records, blocks, entries, unversioned(list))
	}
	if err != nil {
		t.Fatal(err)
	}
	return string(dump)
}

func unversioned(page []runtime.Listed) []runtime.Listed {
	for i := range page {
		page[i].Record.Version = 0
	}
	return page
}

func key(id string) runtime.Key { return runtime.Key{Space: "space", ID: id} }

func logID(n int) runtime.LogID {
	return runtime.LogID{0: 0xff, 13: byte(n >> 16), 14: byte(n >> 8), 15: byte(n)}
}

func running(log runtime.LogID) runtime.Record {
	r := runtime.Record{Log: log, State: []byte("state\x00"), Updated: 1}
	r.Times[runtime.Due] = 1
	return r
}

func block(first, last int64) runtime.Block {
	return runtime.Block{First: first, Last: last, Data: fmt.Appendf(nil, "%04d\x00%04d\xff", first, last)}
}

func entry(name string, seq int64) runtime.Entry {
	return runtime.Entry{Name: name, Seq: seq, Value: fmt.Appendf(nil, "%s\x00%d", name, seq)}
}

func whole(log runtime.LogID) runtime.Span {
	return runtime.Span{Log: log, To: math.MaxInt64, MaxBytes: math.MaxInt}
}

// appendOne adds an event as a delta does.
func appendOne(c *runtime.Change) {
	r := &c.Record
	c.Write, c.Blocks = runtime.WriteProgress, []runtime.Block{block(r.Next, r.Next)}
	r.Progress = runtime.Progress{Next: r.Next + 1, Time: r.Time + 2, Outputs: r.Outputs + 3, Streamed: r.Streamed + 4}
}
