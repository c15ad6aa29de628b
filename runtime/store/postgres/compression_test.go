package postgres_test

import (
	"bytes"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

func TestLargeEntriesAreCompressedWithLZ4UnlessTheOperatorHasChosen(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	for option, want := range map[string]string{"": "lz4", "&default_toast_compression=pglz": "pglz"} {
		database, c := server.Database(t), &store.Change{Key: key("a")}
		require.NoError(t, open(t, database+option, postgres.Options{}).Update(t.Context(), []*store.Change{c}, func(store.Tx) error {
			c.Write, c.Record.Log = store.WriteAll, store.LogID{1}
			c.Entries = []store.Entry{{Name: "prompt", Value: bytes.Repeat([]byte("words "), 10_000)}}
			return nil
		}))
		require.Equal(t, want, pgtest.Query(t, database, "SELECT pg_column_compression(value) FROM holdfast.entries"))
	}
}
