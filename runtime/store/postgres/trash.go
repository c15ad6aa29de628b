package postgres

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// trashLog is no session's, since a log's id begins with a time.
	trashLog = `'ffffffff-ffff-ffff-ffff-ffffffffffff'`
	// trashBatch is how many pieces one statement deletes: up to 8 MiB.
	trashBatch = 32
	// trashEvery finds what an instance left when it died, or when the database was away.
	trashEvery = time.Minute
)

// discardEach moves entries to the trash, under names of their own. PostgreSQL keeps a piece of a file
// in some 130 rows of another table. A delete visits them all, and an update of the key none.
func discardEach(source, match string) string {
	return `UPDATE holdfast.entries SET name = uuid_send(gen_random_uuid()), log = ` + trashLog +
		` WHERE ` + matching("entries", source, match)
}

// trash deletes the pieces of files that commits have discarded, on a connection for which no commit waits.
type trash struct {
	woken  chan struct{}
	cancel context.CancelFunc
	done   sync.WaitGroup
}

func (t *trash) start(pool *pgxpool.Pool) {
	var ctx context.Context
	ctx, t.cancel = context.WithCancel(context.Background())
	t.woken = make(chan struct{}, 1)
	t.done.Go(func() {
		for ctx.Err() == nil {
			began, woken, pause := time.Now(), t.woken, trashEvery
			if deleteBatch(ctx, pool) {
				woken, pause = nil, time.Since(began) // which leaves the database half of its time
			}
			select {
			case <-ctx.Done():
			case <-woken:
			case <-time.After(pause):
			}
		}
	})
}

// deleteBatch reports whether there may be more. It leaves a failure to its next call.
func deleteBatch(ctx context.Context, pool *pgxpool.Pool) bool {
	ctx, cancel := context.WithTimeout(ctx, trashEvery)
	defer cancel()
	deleted, _ := pool.Exec(ctx, `
		DELETE FROM holdfast.entries WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM holdfast.entries WHERE log = `+trashLog+` ORDER BY name LIMIT $1 FOR UPDATE SKIP LOCKED))`, trashBatch)
	return deleted.RowsAffected() == trashBatch
}

func (t *trash) wake() {
	select {
	case t.woken <- struct{}{}:
	default:
	}
}

func (t *trash) stop() {
	if t.cancel != nil {
		t.cancel()
		t.done.Wait()
	}
}
