//go:build unix

package listing_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/internal/listing"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

// BenchmarkFilteredPage times a page of 50 as the store grows. Each session runs first, as real ones do. A list
// of those that run steps over the runs that have just ended, until Pebble flushes or PostgreSQL vacuums.
func BenchmarkFilteredPage(b *testing.B) {
	b.Run("embedded", func(b *testing.B) {
		dir := b.TempDir()
		timePages(b, func() (store.Store, error) { return embedded.Open(dir, embedded.Options{}) }) // closing it flushes
	})
	b.Run("postgres", func(b *testing.B) {
		database := pgtest.URL(b)
		timePages(b, func() (store.Store, error) {
			pgtest.Query(b, database, "VACUUM")
			return postgres.Open(b.Context(), database, postgres.Options{})
		})
	})
}

func timePages(b *testing.B, open func() (store.Store, error)) {
	const batch = 500
	queries, written := indexedQueries(), 0
	for _, stage := range []struct {
		name     string
		sessions int
	}{{"1000 just run", 1000}, {"1000", 1000}, {"100000 just run", 100_000}, {"100000", 100_000}} {
		db, err := open()
		require.NoError(b, err)
		for ; written < stage.sessions; written += batch {
			write(b, db, written, written+batch, func(int) machine.State { return machine.State{Run: &machine.Run{}} })
			write(b, db, written, written+batch, oldestAreSpecial)
		}
		for _, name := range slices.Sorted(maps.Keys(queries)) {
			b.Run(stage.name+"/"+name, func(b *testing.B) {
				for b.Loop() {
					page, err := listing.List(b.Context(), db, queries[name])
					if err != nil || len(page.Sessions) != 50 {
						b.Fatal(len(page.Sessions), err)
					}
				}
			})
		}
		require.NoError(b, db.Close())
	}
}
