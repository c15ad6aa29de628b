package postgres_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

func TestNoCommitWaitsForThePiecesOfFilesToBeDeleted(t *testing.T) {
	t.Parallel()
	database, log := pgtest.URL(t), store.LogID{1}
	s := open(t, database, postgres.Options{})
	write := func(c store.Change) {
		t.Helper()
		change := &store.Change{Key: key("a")}
		require.NoError(t, s.Update(t.Context(), []*store.Change{change}, func(store.Tx) error {
			*change = c
			change.Key, change.Write, change.Record = key("a"), store.WriteAll, store.Record{Log: log}
			return nil
		}))
	}
	pieces := func(value []byte) (entries []store.Entry) {
		for n := range 70 {
			entries = append(entries, store.Entry{Name: fmt.Sprint(store.BulkPrefix, n), Seq: store.Never, Value: value})
		}
		return entries
	}
	removeInBothWays := func() {
		t.Helper()
		for _, removal := range []store.Change{{Erase: log}, {Entries: pieces(nil)}} {
			write(store.Change{Entries: pieces([]byte("bytes"))})
			write(removal)
			left, err := s.Entries(t.Context(), store.EntryRange{Log: log, To: "\x7f", Limit: 1})
			require.NoError(t, err)
			require.Empty(t, left)
		}
	}
	allGone := func() error {
		if n := pgtest.Query(t, database, "SELECT count(*) FROM holdfast.entries"); n != "0" {
			return errors.New(n + " pieces are left")
		}
		return nil
	}

	pgtest.Query(t, database, `
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'a piece is deleted'; END $$;
		CREATE TRIGGER refuse BEFORE DELETE ON holdfast.entries FOR EACH ROW EXECUTE FUNCTION refuse()`)
	removeInBothWays()
	require.NoError(t, s.Close())
	pgtest.Query(t, database, "DROP TRIGGER refuse ON holdfast.entries")
	s = open(t, database, postgres.Options{})
	eventually(t, "the next instance to delete what the last has left", allGone)

	removeInBothWays()
	eventually(t, "an instance to delete what it has removed", allGone)
}
