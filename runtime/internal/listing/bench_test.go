//go:build unix

package listing_test

import (
	"fmt"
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

// BenchmarkFilteredPage times a page of 50 as the store grows. Each session runs first, as real ones do,
// so a list of those that run meets all that their endings leave behind.
func BenchmarkFilteredPage(b *testing.B) {
	b.Run("embedded", func(b *testing.B) {
		db, err := embedded.Open(b.TempDir(), embedded.Options{})
		require.NoError(b, err)
		timePages(b, db)
	})
	b.Run("postgres", func(b *testing.B) {
		db, err := postgres.Open(b.Context(), pgtest.URL(b), postgres.Options{})
		require.NoError(b, err)
		timePages(b, db)
	})
}

func timePages(b *testing.B, db store.Store) {
	defer db.Close()
	const batch = 500
	queries, written := indexedQueries(), 0
	for _, sessions := range []int{1000, 100_000} {
		for ; written < sessions; written += batch {
			write(b, db, written, written+batch, func(int) machine.State { return machine.State{Run: &machine.Run{}} })
			write(b, db, written, written+batch, oldestAreSpecial)
		}
		for _, name := range slices.Sorted(maps.Keys(queries)) {
			b.Run(fmt.Sprint(sessions, "/", name), func(b *testing.B) {
				for b.Loop() {
					page, err := listing.List(b.Context(), db, queries[name])
					if err != nil || len(page.Sessions) != 50 {
						b.Fatal(len(page.Sessions), err)
					}
				}
			})
		}
	}
}
