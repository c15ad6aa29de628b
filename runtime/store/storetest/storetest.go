// Package storetest is the suite that each [store.Store] must pass.
package storetest

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Opener opens a store. Each call opens the same data.
type Opener func() (store.Store, error)

// Run tests a store. For each test, create makes a place with no data. The
// suite has two stores open on one place only if they are a [store.SharedStore].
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
		{"labels find sessions in one space and in all", findsByLabel},
		{"the changes of lists are told once each", tellsListChanges},
		{"webhooks outlive their session, and are taken in its order", webhookLines},
		{"a webhook is due again when its lease ends", webhookLeases},
		{"webhooks are taken while others are added", webhookTakers},
		{"shared: a session that is held is locked, and the others go on", heldSession},
		{"shared: instances lose none of each other's updates", noLostUpdates},
		{"shared: versions tell what changed", versions},
		{"shared: a watcher learns of other instances' commits", watching},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := &fixture{T: t, opener: create(t)}
			f.db = f.open()
			defer func() { f.ok(f.db.Close()) }()
			test.run(f)
		})
	}
}

// patience bounds each wait. No test depends on anything being faster.
const patience = 30 * time.Second

type fixture struct {
	*testing.T
	opener Opener
	db     store.Store
}

func (f *fixture) open() store.Store {
	f.Helper()
	s, err := f.opener()
	f.ok(err)
	return s
}

func (f *fixture) reopen() {
	f.Helper()
	f.ok(f.db.Close())
	f.db = f.open()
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
func (f *fixture) change(key store.Key, edit func(*store.Change)) {
	f.Helper()
	c := &store.Change{Key: key}
	f.ok(f.db.Update(f.Context(), []*store.Change{c}, func(store.Tx) error {
		c.Write = store.WriteAll
		edit(c)
		return c.Err
	}))
}

// create stores a session with an active run, and these blocks.
func (f *fixture) create(key store.Key, log store.LogID, blocks ...store.Block) {
	f.Helper()
	f.change(key, func(c *store.Change) {
		c.Record, c.Blocks = running(log), blocks
		if len(blocks) > 0 {
			c.Record.Next = blocks[len(blocks)-1].Last + 1
		}
	})
}

func (f *fixture) record(r store.Reader, key store.Key) store.Record {
	f.Helper()
	records, err := r.Records(f.Context(), []store.Key{key})
	f.ok(err)
	return records[0]
}

func (f *fixture) blocks(r store.Reader, log store.LogID) []store.Block {
	f.Helper()
	lists, err := r.Blocks(f.Context(), []store.Span{whole(log)})
	f.ok(err)
	return lists[0]
}

func (f *fixture) entries(r store.Reader, log store.LogID) []store.Entry {
	f.Helper()
	entries, err := r.Entries(f.Context(), store.EntryRange{Log: log, To: "\x7f", Limit: math.MaxInt})
	f.ok(err)
	return entries
}

// Dump describes all that each read method shows of the sessions in r. Two
// readers with the same data have the same dump, whichever store they belong to.
func Dump(t testing.TB, r store.Reader) string {
	t.Helper()
	all, err := r.All(t.Context(), store.Key{}, math.MaxInt)
	var dump []byte
	for _, l := range unversioned(all) {
		records, recordsErr := r.Records(t.Context(), []store.Key{l.Key})
		blocks, blocksErr := r.Blocks(t.Context(), []store.Span{whole(l.Record.Log)})
		entries, entriesErr := r.Entries(t.Context(), store.EntryRange{Log: l.Record.Log, To: "\x7f", Limit: math.MaxInt})
		list, listErr := r.List(t.Context(), l.Key.Space, store.Position{}, math.MaxInt)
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

func unversioned(page []store.Listed) []store.Listed {
	for i := range page {
		page[i].Record.Version = 0
	}
	return page
}

func key(id string) store.Key { return store.Key{Space: "space", ID: id} }

func logID(n int) store.LogID {
	return store.LogID{0: 0xff, 13: byte(n >> 16), 14: byte(n >> 8), 15: byte(n)}
}

func running(log store.LogID) store.Record {
	r := store.Record{Log: log, State: []byte("state\x00"), Updated: 1}
	r.Times[store.Due] = 1
	return r
}

func block(first, last int64) store.Block {
	return store.Block{First: first, Last: last, Data: fmt.Appendf(nil, "%04d\x00%04d\xff", first, last)}
}

func entry(name string, seq int64) store.Entry {
	return store.Entry{Name: name, Seq: seq, Value: fmt.Appendf(nil, "%s\x00%d", name, seq)}
}

func whole(log store.LogID) store.Span {
	return store.Span{Log: log, To: math.MaxInt64, MaxBytes: math.MaxInt}
}

// appendOne adds an event as a delta does.
func appendOne(c *store.Change) {
	r := &c.Record
	c.Write, c.Blocks = store.WriteProgress, []store.Block{block(r.Next, r.Next)}
	r.Progress = store.Progress{Next: r.Next + 1, Time: r.Time + 2, Outputs: r.Outputs + 3, Streamed: r.Streamed + 4}
}
