package listing_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/listing"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/internal/transact"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/stretchr/testify/require"
)

// counted counts the sessions that lists read, and fails reads of records while it is away.
type counted struct {
	store.Store
	read int
	away bool
}

func newStore(t *testing.T) *counted {
	db, err := embedded.OpenMemory()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return &counted{Store: db}
}

func (c *counted) count(page []store.Listed, err error) ([]store.Listed, error) {
	c.read += len(page)
	return page, err
}

func (c *counted) List(ctx context.Context, space string, after store.Position, limit int) ([]store.Listed, error) {
	return c.count(c.Store.List(ctx, space, after, limit))
}

func (c *counted) Find(ctx context.Context, q store.Search) ([]store.Listed, error) {
	return c.count(c.Store.Find(ctx, q))
}

func (c *counted) Records(ctx context.Context, keys []store.Key) ([]store.Record, error) {
	if c.away {
		return nil, errors.New("away")
	}
	return c.Store.Records(ctx, keys)
}

// write stores the sessions s<from> up to s<to> of the space "a", each newer than the last.
func write(t testing.TB, db store.Store, from, to int, stateOf func(n int) machine.State) {
	var changes []*store.Change
	for n := from; n < to; n++ {
		changes = append(changes, &store.Change{Key: store.Key{Space: "a", ID: fmt.Sprint("s", n)}})
	}
	require.NoError(t, db.Update(t.Context(), changes, func(tx store.Tx) error {
		for i, c := range changes {
			st := stateOf(from + i)
			c.Write, c.Labels, c.Unlisted = store.WriteAll, st.Labels(), st.Unlisted
			c.Record = store.Record{Log: transact.NewLogID(tx.Now()), Updated: int64(1 + from + i), State: protocol.AppendJSON(nil, &st)}
		}
		return nil
	}))
}

func titled(title string) func(int) machine.State {
	return func(int) machine.State { return machine.State{Title: title, Thread: "t"} }
}

// oldestAreSpecial hides 60 sessions behind all the others.
func oldestAreSpecial(n int) machine.State {
	if n < 60 {
		return machine.State{Metadata: map[string]string{"project": "x"}, Run: &machine.Run{}, LastRun: protocol.LastRun{Outcome: "failed"}}
	}
	return machine.State{Metadata: map[string]string{"project": "y", "archived": "yes"}}
}

func indexedQueries() map[string]listing.Query {
	queries := map[string]listing.Query{}
	for name, q := range map[string]listing.Query{
		"running": {Status: "running"}, "failed": {Status: "failed"}, "idle": {Status: "idle"},
		"metadata": {Metadata: map[string]string{"project": "x"}},
	} {
		q.Space = "a"
		queries[name] = q
		q.Space, q.AllSpaces = "", true
		queries[name+" in all spaces"] = q
	}
	return queries
}

func TestAFilteredPageReadsABoundedNumberOfSessions(t *testing.T) {
	db := newStore(t)
	write(t, db, 0, 5000, oldestAreSpecial)
	for name, q := range indexedQueries() {
		db.read = 0
		page, err := listing.List(t.Context(), db, q)
		require.NoError(t, err)
		require.Equal(t, []int{50, 51}, []int{len(page.Sessions), db.read}, name)
	}

	q, sizes := listing.Query{Space: "a", Metadata: map[string]string{"archived": ""}}, []int{}
	for more := true; more; more = q.Cursor != "" {
		db.read = 0
		page, err := listing.List(t.Context(), db, q)
		require.NoError(t, err)
		require.LessOrEqual(t, db.read, 2250)
		q.Cursor, sizes = page.Next, append(sizes, len(page.Sessions))
	}
	require.Equal(t, []int{0, 0, 50, 10}, sizes)
}

func takeAll(w *listing.Watcher) (changes []string) {
	for change, ok := w.Next(false); ok; change, ok = w.Next(false) {
		if change.Row != nil {
			change.Type = fmt.Sprint(change.SessionID, " ", change.Row.Title, change.Row.ThreadIDs)
		}
		changes = append(changes, change.Type)
	}
	return changes
}

func TestAWatcherGetsTheLatestRowsOrIsToldToListAgain(t *testing.T) {
	db, hub, wakes := newStore(t), listing.NewHub(), 0
	poll := func() { hub.Poll(t.Context(), db) }
	poll()
	watcher, elsewhere := hub.Watch("a", func() { wakes++ }), hub.Watch("b", func() {})

	for _, title := range []string{"old", "new"} {
		write(t, db, 0, 2, titled(title))
		poll()
	}
	write(t, db, 2, 3, func(int) machine.State { return machine.State{Unlisted: true} })
	poll()
	require.Equal(t, []string{"s0 new[]", "s1 new[]"}, takeAll(watcher))
	require.Equal(t, 2, wakes)
	page, err := listing.List(t.Context(), db, listing.Query{Space: "a"})
	require.NoError(t, err)
	require.Len(t, page.Sessions, 2, "an unlisted session is in no list either")

	write(t, db, 0, 1001, titled("more than may wait"))
	poll()
	require.Equal(t, []string{"relist"}, takeAll(watcher))
	require.Empty(t, takeAll(elsewhere))

	write(t, db, 0, 1, titled("while the store is away"))
	db.away = true
	poll()
	db.away = false
	poll()
	require.Equal(t, []string{"relist"}, takeAll(watcher))

	takeAll(elsewhere)
	write(t, db, 0, store.MaxListChanges+1, titled("more than the store tells"))
	poll()
	require.Equal(t, []string{"relist"}, takeAll(elsewhere))

	takeAll(watcher)
	watcher.Close()
	write(t, db, 0, 1, titled("unheard"))
	poll()
	require.Empty(t, takeAll(watcher))
}
