package postgres

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// lineOf names a session in the table of webhooks.
func lineOf(k store.Key) []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s%s", len(k.Space), k.Space, k.ID))
	return sum[:]
}

// addWebhooks numbers them in their order. The session's lock puts them after those of its earlier commits.
const addWebhooks = `
	INSERT INTO holdfast.webhooks (time, due, line, id, body)
	SELECT time, time, line, id, body FROM unnest($1::bigint[], $2::bytea[], $3::bytea[], $4::bytea[]) WITH ORDINALITY k(time, line, id, body, n)
	ORDER BY n`

// firstInLine goes on a SELECT, which then reads the first webhook in the line of the row w.
const firstInLine = ` FROM holdfast.webhooks WHERE line = w.line ORDER BY number LIMIT 1`

// TakeWebhooks implements [store.WebhookQueue]. Nothing waits for a lock, and no row is ever left
// without a due time: one whose turn comes while it is being put off is late by a lease.
func (s *Store) TakeWebhooks(ctx context.Context, limit int, lease int64) (taken []store.QueuedWebhook, more bool, err error) {
	var b pgx.Batch
	seen := 0
	b.Queue(`
		UPDATE holdfast.webhooks w SET due = greatest((SELECT `+clock+`) + $2, (SELECT due`+firstInLine+`))
		WHERE id = ANY (ARRAY(SELECT id FROM holdfast.webhooks WHERE due <= (SELECT `+clock+`) ORDER BY due LIMIT $1 FOR UPDATE SKIP LOCKED))
		RETURNING number = (SELECT number`+firstInLine+`), id, time, body, number, failures`, limit, lease).Query(func(rows pgx.Rows) error {
		var first bool
		var id []byte
		var h store.QueuedWebhook
		return forEach(rows, []any{&first, &id, &h.Time, &h.Body, &h.Number, &h.Failures}, func() {
			if seen++; first {
				h.ID = string(id)
				taken = append(taken, h)
			}
		})
	})
	if err := s.confirm(ctx, s.reads, &b); err != nil {
		return nil, false, failure("take webhooks", err)
	}
	return taken, seen == limit, nil
}

// SettleWebhooks implements [store.WebhookQueue].
func (s *Store) SettleWebhooks(ctx context.Context, settlements []store.Settlement) error {
	var done, later columns
	for _, settled := range settlements {
		if settled.Done {
			done.with([]byte(settled.ID)).add()
		} else {
			later.with([]byte(settled.ID)).add(settled.After, int64(settled.Failures))
		}
	}
	var b pgx.Batch
	done.queue(&b, `
		WITH gone AS (DELETE FROM holdfast.webhooks WHERE id = ANY ($1::bytea[]) RETURNING line, number)
		UPDATE holdfast.webhooks SET due = (SELECT `+clock+`) WHERE id = ANY (ARRAY(
			SELECT (SELECT id FROM holdfast.webhooks WHERE line = gone.line AND number > gone.number ORDER BY number LIMIT 1) FROM gone))`)
	later.queue(&b, `
		UPDATE holdfast.webhooks SET due = (SELECT `+clock+`) + ($1::bigint[])[array_position($3::bytea[], id)],
			failures = ($2::bigint[])[array_position($3::bytea[], id)]
		WHERE id = ANY ($3::bytea[])`)
	return failure("settle webhooks", s.reads.SendBatch(ctx, &b).Close())
}

// WebhookBacklog implements [store.WebhookQueue].
func (s *Store) WebhookBacklog(ctx context.Context) (backlog store.Backlog, err error) {
	err = s.reads.QueryRow(ctx, `SELECT count(*), coalesce(min(time), 0) FROM holdfast.webhooks`).Scan(&backlog.Count, &backlog.Oldest)
	return backlog, failure("count webhooks", err)
}

// DropWebhooks implements [store.WebhookQueue].
func (s *Store) DropWebhooks(ctx context.Context) error {
	var b pgx.Batch
	b.Queue(`DELETE FROM holdfast.webhooks`)
	return failure("drop webhooks", s.confirm(ctx, s.reads, &b))
}
