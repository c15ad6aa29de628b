package postgres_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
)

func TestMigration(t *testing.T) {
	t.Parallel()
	server := pgtest.Open(t)
	formatOf := func(database string) string {
		return pgtest.Query(t, database, "SELECT version::text FROM holdfast.format")
	}
	ofFormat1 := func(t *testing.T) string {
		database := server.Database(t)
		script, err := os.ReadFile("migrations/1.sql")
		require.NoError(t, err)
		pgtest.Query(t, database, "CREATE SCHEMA holdfast; "+string(script)+"; UPDATE holdfast.format SET version = 1")
		return database
	}

	t.Run("an open store that meets a newer format writes nothing, and is not ready", func(t *testing.T) {
		database := server.Database(t)
		s := open(t, database, postgres.Options{})
		mustAdd(t, s, "old")
		rt := runtimetest.Start(t, runtime.Config{Store: open(t, database, postgres.Options{}), Agent: demo.Agent{}})
		require.NoError(t, rt.Ready(t.Context()))

		pgtest.Query(t, database, "UPDATE holdfast.format SET version = version + 1")
		for _, id := range []string{"old", "new"} {
			require.ErrorIs(t, add(t.Context(), s, id, nil, func() { t.Error("a decision was made") }), store.ErrFormat)
		}
		checkNext(t, s, "old", 1)
		checkNext(t, s, "new", 0)
		require.ErrorIs(t, rt.Ready(t.Context()), store.ErrFormat)
	})

	t.Run("it waits for a commit of the old format that is in progress", func(t *testing.T) {
		database := ofFormat1(t)
		old, err := pgx.Connect(t.Context(), database)
		require.NoError(t, err)
		defer old.Close(t.Context())
		_, err = old.Exec(t.Context(), "BEGIN; SELECT pg_advisory_xact_lock_shared(x'486f6c64'::int, 4097)") // as each Update begins
		require.NoError(t, err)
		opened := make(chan error, 1)
		go func() {
			s, err := postgres.Open(t.Context(), database, postgres.Options{})
			if err == nil {
				err = s.Close()
			}
			opened <- err
		}()
		const waiting = "SELECT count(*)::text FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
		for pgtest.Query(t, database, waiting) == "0" {
			require.Empty(t, opened, "the migration did not wait")
			time.Sleep(10 * time.Millisecond)
		}
		require.Equal(t, "1", formatOf(database))
		_, err = old.Exec(t.Context(), "SELECT nextval('holdfast.terms'); COMMIT")
		require.NoError(t, err)
		require.NoError(t, <-opened)
		require.Equal(t, fmt.Sprint(store.Format), formatOf(database))
		require.Equal(t, "2", pgtest.Query(t, database, "SELECT nextval('holdfast.term_counter')::text"), "terms go on rising")
	})

	t.Run("reading an older store leaves its format", func(t *testing.T) {
		database := ofFormat1(t)
		checkNext(t, open(t, database, postgres.Options{ReadOnly: true}), "a", 0)
		require.Equal(t, "1", formatOf(database))
	})
}
