package postgres

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/holdfast-gateway/holdfast/runtime/internal/archive"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// changesLife is how long a row of holdfast.changes is kept at least. A cursor lasts half as long.
const changesLife = time.Minute

// labelWrites are the part of a commit that moves sessions in the lists.
type labelWrites struct{ relabelled, added, relisted columns }

func (w *labelWrites) add(c *store.Change) {
	if !c.Relabels() {
		return
	}
	if c.Relists() {
		w.relisted.ofKey(c.Key).add()
	}
	w.relabelled.ofKey(c.Key).add()
	for i := 0; i < len(c.Labels) && c.Record.Exists(); i++ {
		w.added.ofKey(c.Key).with(c.Labels[i][:]).add(c.Record.Updated)
	}
}

func (w *labelWrites) queue(b *pgx.Batch) {
	w.relabelled.queue(b, deleteEach("labels", eachKey, "space = k.space AND id = k.id"))
	w.added.queue(b, `INSERT INTO holdfast.labels (space, id, updated, label) SELECT * FROM unnest($1::bytea[], $2::bytea[], $3::bigint[], $4::bytea[])`)
	w.relisted.queue(b, `INSERT INTO holdfast.changes (space, id) SELECT * FROM unnest($1::bytea[], $2::bytea[])`)
}

// Find implements [store.Store].
func (s *Store) Find(ctx context.Context, q store.Search) ([]store.Listed, error) {
	if q.After == (store.Position{}) {
		q.After.Updated = math.MaxInt64
	}
	space := q.Space
	where := `sha256(label || space) = sha256($1::bytea || $2::bytea) AND (updated, id || '') < ($3, $4) ORDER BY updated DESC, id || '' DESC`
	if space == "" {
		space = q.After.Space
		where = `label || '' = $1 AND (updated, space || '', id || '') < ($3, $2, $4) ORDER BY updated DESC, space || '' DESC, id || '' DESC`
	}
	return s.listed(ctx, `(SELECT space, id FROM holdfast.labels WHERE `+where+` LIMIT $5) k,
		LATERAL (SELECT `+recordColumns+` `+ofKey+`) s ORDER BY updated DESC, space DESC, id DESC`,
		q.Label[:], []byte(space), q.After.Updated, []byte(q.After.ID), max(q.Limit, 0))
}

// ListChanges implements [store.Store]. A cursor is a snapshot with its time, so it gives just what has
// been committed since, in whatever order transactions end, and it needs no notice to arrive.
func (s *Store) ListChanges(ctx context.Context, cursor string) (changes store.ListChanges, err error) {
	var since *string
	var then, now int64
	if snapshot := ""; cursor != "" {
		if _, err := fmt.Sscan(cursor, &then, &snapshot); err != nil {
			return changes, fmt.Errorf("the cursor %q: %w", cursor, err)
		}
		since = &snapshot
	}
	var snapshot string
	var follows bool // false after a failover that has lost commits
	var spaces, ids [][]byte
	err = s.reads.QueryRow(ctx, `
		SELECT `+clock+`, pg_current_snapshot()::text,
			coalesce(pg_snapshot_xmax($1::text::pg_snapshot) <= pg_snapshot_xmax(pg_current_snapshot()), false), array_agg(space), array_agg(id)
		FROM (SELECT space, id FROM holdfast.changes
			WHERE xid >= pg_snapshot_xmin($1::text::pg_snapshot) AND xid < pg_snapshot_xmax(pg_current_snapshot())
				AND NOT pg_visible_in_snapshot(xid, $1::text::pg_snapshot) LIMIT $2) c`,
		since, store.MaxListChanges+1).Scan(&now, &snapshot, &follows, &spaces, &ids)
	if err != nil {
		return changes, failure("read the changes of lists", err)
	}
	halfLife := changesLife.Milliseconds() / 2
	changes.Next, changes.Gap = fmt.Sprint(now, " ", snapshot), !follows || now-then > halfLife || len(ids) > store.MaxListChanges
	for i := 0; i < len(ids) && !changes.Gap; i++ {
		changes.Keys = append(changes.Keys, store.Key{Space: string(spaces[i]), ID: string(ids[i])})
	}
	if cursor != "" && now/halfLife != then/halfLife {
		s.forgetChanges(ctx)
	}
	return changes, nil
}

// forgetChanges leaves a failure to its next call.
func (s *Store) forgetChanges(ctx context.Context) {
	_, _ = s.reads.Exec(ctx, `
		DELETE FROM holdfast.changes WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM holdfast.changes WHERE made < now() - $1::bigint * interval '1 ms' FOR UPDATE SKIP LOCKED))`,
		changesLife.Milliseconds())
}

// labelOldSessions labels the sessions of format 1. The other instances wait, and go on with it after a crash.
func (s *Store) labelOldSessions(ctx context.Context, conn *pgx.Conn) error {
	return alone(ctx, conn, func(tx pgx.Tx) error {
		var labelled bool
		err := tx.QueryRow(ctx, `SELECT labelled, set_config('idle_in_transaction_session_timeout', '0', true) FROM holdfast.format`).Scan(&labelled, nil)
		if err != nil || labelled {
			return err
		}
		if err := archive.Relabel(ctx, s); err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `UPDATE holdfast.format SET labelled = true`)
		return err
	})
}
