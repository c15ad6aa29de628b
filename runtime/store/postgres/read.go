package postgres

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// reader is a [store.Reader] on a pool or a transaction.
//
// A query for many keys joins them to a LATERAL subquery with a LIMIT. That
// leaves the planner no choice but to look each key up, however stale its statistics are.
type reader struct {
	db interface {
		Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	}
	// confirm sends the queries for records. A transaction needs none: it is confirmed as a whole.
	confirm func(context.Context, *pgx.Batch) error
}

// each scans each row into the same targets, and then calls row.
func (r reader) each(ctx context.Context, doing, sql string, args, targets []any, row func()) error {
	rows, _ := r.db.Query(ctx, sql, args...) // rows carries the error too
	return failure(doing, forEach(rows, targets, row))
}

// eachRecord is like each, but returns only once a synchronous standby has what it read.
// Blocks and entries need no such wait, since a record says how far they may be read.
func (r reader) eachRecord(ctx context.Context, doing, sql string, args, targets []any, row func()) error {
	if r.confirm == nil {
		return r.each(ctx, doing, sql, args, targets, row)
	}
	var b pgx.Batch
	b.Queue(sql, args...).Query(func(rows pgx.Rows) error { return forEach(rows, targets, row) })
	return failure(doing, r.confirm(ctx, &b))
}

func forEach(rows pgx.Rows, targets []any, row func()) error {
	_, err := pgx.ForEachRow(rows, targets, func() error { row(); return nil })
	return err
}

const (
	recordColumns = `log, version, next, time, outputs, streamed, state, updated, due, loose, oldest`
	// eachKey has a row k for each key of the first two parameters, numbered n from 1.
	eachKey = `unnest($1::bytea[], $2::bytea[]) WITH ORDINALITY k(space, id, n)`
	ofKey   = `FROM holdfast.sessions WHERE space = k.space AND id = k.id LIMIT 1`
	// clock is the database's time in Unix milliseconds.
	clock = `floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint`
)

// recordTargets gives first, and then the places of recordColumns in r.
func recordTargets(r *store.Record, first ...any) []any {
	return append(first, (*[16]byte)(&r.Log), &r.Version, &r.Next, &r.Time, &r.Outputs, &r.Streamed, &r.State, &r.Updated,
		&r.Times[store.Due], &r.Times[store.NeedsCompaction], &r.Times[store.Oldest])
}

// keyColumns holds keys as the two arrays that a query takes.
type keyColumns struct{ spaces, ids [][]byte }

func (c *keyColumns) add(k store.Key) {
	c.spaces, c.ids = append(c.spaces, []byte(k.Space)), append(c.ids, []byte(k.ID))
}

func keyArgs(keys []store.Key, more ...any) []any {
	var c keyColumns
	for _, k := range keys {
		c.add(k)
	}
	return append([]any{c.spaces, c.ids}, more...)
}

// Records implements [store.Reader].
func (r reader) Records(ctx context.Context, keys []store.Key) ([]store.Record, error) {
	records := make([]store.Record, len(keys))
	var n int64
	var record store.Record
	err := r.eachRecord(ctx, "read sessions", `SELECT n, s.* FROM `+eachKey+`, LATERAL (SELECT `+recordColumns+` `+ofKey+`) s`,
		keyArgs(keys), recordTargets(&record, &n), func() { records[n-1] = record })
	return records, err
}

// The block queries step through the index one block at a time, for all spans
// together, and so read nothing beyond a span's MaxBytes. Each starts from a
// row that is no block, whose edge is where the first step looks.
const (
	eachSpan = `unnest($1::bigint[], $2::uuid[], $3::bigint[], $4::bigint[], $5::bigint[]) s(n, log, lo, hi, room)`

	blocksForward = `
		WITH RECURSIVE walk(n, log, edge, hi, room, first, last, data) AS (
			SELECT n, log, lo, hi, room, NULL::bigint, NULL::bigint, NULL::bytea FROM ` + eachSpan + `
			UNION ALL
			SELECT n, log, b.last + 1, hi, room - coalesce(length(b.data), 0), b.first, b.last, b.data
			FROM walk w, LATERAL (
				SELECT first, last, data FROM holdfast.blocks WHERE log = w.log AND last >= w.edge ORDER BY last LIMIT 1) b
			WHERE room > 0 AND edge <= hi AND b.first <= hi)
		SELECT n, first, last, data FROM walk WHERE last IS NOT NULL`

	blocksBackward = `
		WITH RECURSIVE walk(n, log, lo, edge, room, first, last, data) AS (
			SELECT n, log, lo, coalesce((
					SELECT CASE WHEN first <= s.hi THEN last END
					FROM holdfast.blocks WHERE log = s.log AND last >= s.hi ORDER BY blocks.last LIMIT 1), hi),
				room, NULL::bigint, NULL::bigint, NULL::bytea FROM ` + eachSpan + `
			UNION ALL
			SELECT n, log, lo, b.first - 1, room - coalesce(length(b.data), 0), b.first, b.last, b.data
			FROM walk w, LATERAL (
				SELECT first, last, data FROM holdfast.blocks
				WHERE log = w.log AND last BETWEEN w.lo AND w.edge ORDER BY last DESC LIMIT 1) b
			WHERE room > 0)
		SELECT n, first, last, data FROM walk WHERE last IS NOT NULL`
)

// Blocks implements [store.Reader].
func (r reader) Blocks(ctx context.Context, spans []store.Span) ([][]store.Block, error) {
	lists := make([][]store.Block, len(spans))
	for reverse, sql := range map[bool]string{false: blocksForward, true: blocksBackward} {
		var numbers, from, to, room []int64
		var logs [][16]byte
		for i, s := range spans {
			if s.Reverse == reverse && s.From <= s.To {
				numbers, logs = append(numbers, int64(i)), append(logs, s.Log)
				from, to, room = append(from, s.From), append(to, s.To), append(room, int64(max(s.MaxBytes, 1)))
			}
		}
		if len(numbers) == 0 {
			continue
		}
		var n int64
		var b store.Block
		err := r.each(ctx, "read events", sql, []any{numbers, logs, from, to, room},
			[]any{&n, &b.First, &b.Last, &b.Data}, func() { lists[n] = append(lists[n], b) })
		if err != nil {
			return nil, err
		}
	}
	// Sorting here spares the database a sort of the data.
	for i, list := range lists {
		slices.SortFunc(list, func(a, b store.Block) int { return cmp.Compare(a.Last, b.Last) })
		if spans[i].Reverse {
			slices.Reverse(list)
		}
	}
	return lists, nil
}

// Entries implements [store.Reader].
func (r reader) Entries(ctx context.Context, q store.EntryRange) (entries []store.Entry, err error) {
	order := "ASC"
	if q.Reverse {
		order = "DESC"
	}
	sql := `SELECT name, seq, value FROM holdfast.entries WHERE log = $1 AND name >= $2 AND name < $3 ORDER BY name ` + order + ` LIMIT $4`
	args := []any{[16]byte(q.Log), []byte(q.From), []byte(q.To), max(q.Limit, 0)}
	if q.MaxBytes > 0 { // The length of a large value is known without reading it.
		sql = `SELECT name, seq, value FROM (SELECT *, sum(length(value)) OVER (ORDER BY name ` + order + `) AS total FROM (` + sql + `) page) summed
			WHERE total - length(value) < $5 ORDER BY name ` + order
		args = append(args, q.MaxBytes)
	}
	var name []byte
	var e store.Entry
	err = r.each(ctx, "read entries", sql, args, []any{&name, &e.Seq, &e.Value}, func() {
		e.Name = string(name)
		entries = append(entries, e)
	})
	return entries, err
}

func (r reader) listed(ctx context.Context, from string, args ...any) (page []store.Listed, err error) {
	var space, id []byte
	var record store.Record
	err = r.eachRecord(ctx, "list sessions", `SELECT space, id, `+recordColumns+` FROM `+from,
		args, recordTargets(&record, &space, &id), func() {
			page = append(page, store.Listed{Key: store.Key{Space: string(space), ID: string(id)}, Record: record})
		})
	return page, err
}

// List implements [store.Reader].
func (r reader) List(ctx context.Context, space string, after store.Position, limit int) ([]store.Listed, error) {
	if after == (store.Position{}) {
		after.Updated = math.MaxInt64
	}
	return r.listed(ctx, `holdfast.sessions WHERE sha256(space) = sha256($1) AND (updated, id || '') < ($2, $3) ORDER BY updated DESC, id || '' DESC LIMIT $4`,
		[]byte(space), after.Updated, []byte(after.ID), max(limit, 0))
}

// All implements [store.Reader].
func (r reader) All(ctx context.Context, after store.Key, limit int) ([]store.Listed, error) {
	return r.listed(ctx, `holdfast.sessions WHERE (space, id) > ($1, $2) ORDER BY space, id LIMIT $3`, []byte(after.Space), []byte(after.ID), max(limit, 0))
}

// Scan implements [store.Store].
func (s *Store) Scan(ctx context.Context, index store.Index, offset int64, limit int) (keys []store.Key, err error) {
	column := [...]string{store.Due: "due", store.NeedsCompaction: "loose", store.Oldest: "oldest"}[index]
	sql := fmt.Sprintf(`
		SELECT space, id FROM holdfast.sessions
		WHERE %[1]s <> 0 AND %[1]s <= (SELECT least(%[2]s + $1::bigint::numeric, %[3]d)::bigint)
		ORDER BY %[1]s LIMIT $2`, column, clock, int64(store.Never))
	var space, id []byte
	err = s.each(ctx, "look for work", sql, []any{offset, max(limit, 0)}, []any{&space, &id}, func() {
		keys = append(keys, store.Key{Space: string(space), ID: string(id)})
	})
	return keys, err
}

// Changed implements [store.SharedStore].
func (s *Store) Changed(ctx context.Context, keys []store.Key, versions []int64) (changed []store.Key, err error) {
	var n int64
	err = s.each(ctx, "look for changes", `
		SELECT n FROM unnest($1::bytea[], $2::bytea[], $3::bigint[]) WITH ORDINALITY k(space, id, known, n)
		WHERE known <> coalesce((SELECT version `+ofKey+`), 0)`,
		keyArgs(keys, versions), []any{&n}, func() { changed = append(changed, keys[n-1]) })
	return changed, err
}
