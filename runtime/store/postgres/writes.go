package postgres

import (
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// columns holds the rows of one statement, as the arrays that it unnests: keys,
// then logs, then numbers, then bytes. A statement uses those that it needs.
type columns struct {
	rows    int
	keys    keyColumns
	logs    [][16]byte
	numbers [][]int64
	bytes   [][][]byte
}

func (c *columns) ofKey(k store.Key) *columns {
	c.keys.add(k)
	return c
}

func (c *columns) ofLog(log store.LogID) *columns {
	c.logs = append(c.logs, log)
	return c
}

func (c *columns) with(data ...[]byte) *columns {
	c.bytes = appendRow(c.bytes, data)
	return c
}

// add ends a row.
func (c *columns) add(numbers ...int64) {
	c.numbers = appendRow(c.numbers, numbers)
	c.rows++
}

func appendRow[T any](columns [][]T, row []T) [][]T {
	if columns == nil {
		columns = make([][]T, len(row))
	}
	for i, v := range row {
		columns[i] = append(columns[i], v)
	}
	return columns
}

func (c *columns) queue(b *pgx.Batch, sql string, last ...any) {
	if c.rows == 0 {
		return
	}
	var args []any
	if c.keys.ids != nil {
		args = append(args, c.keys.spaces, c.keys.ids)
	}
	if c.logs != nil {
		args = append(args, c.logs)
	}
	for _, column := range c.numbers {
		args = append(args, column)
	}
	for _, column := range c.bytes {
		args = append(args, column)
	}
	b.Queue(sql, append(args, last...)...)
}

// writes turns any number of changes into at most one statement of each kind.
type writes struct {
	saved, deleted  columns // sessions
	erased, trimmed columns // logs
	removed, added  columns // blocks
	unset, set      columns // entries
	unsetBulk       columns
	labels          labelWrites
	webhooks        columns
}

func (w *writes) add(c *store.Change) {
	r := &c.Record
	var state []byte // NULL keeps the one that is stored
	if c.Write == store.WriteAll {
		state = append([]byte{}, r.State...)
	}
	if r.Exists() {
		w.saved.ofKey(c.Key).ofLog(r.Log).with(state).add(r.Next, r.Time, r.Outputs, r.Streamed,
			r.Updated, r.Times[store.Due], r.Times[store.NeedsCompaction], r.Times[store.Oldest])
	} else {
		w.deleted.ofKey(c.Key).add()
	}
	w.labels.add(c)
	for _, h := range c.Webhooks {
		w.webhooks.with(lineOf(c.Key), []byte(h.ID), h.Body).add(h.Time)
	}
	if c.Erase != (store.LogID{}) {
		w.erased.ofLog(c.Erase).add()
	}
	if c.Trim > 0 {
		w.trimmed.ofLog(r.Log).add(c.Trim)
	}
	for _, last := range c.Remove {
		w.removed.ofLog(r.Log).add(last)
	}
	for _, b := range c.Blocks {
		w.added.ofLog(r.Log).with(b.Data).add(b.Last, b.First)
	}
	for _, e := range c.Entries {
		switch {
		case e.Value != nil:
			w.set.ofLog(r.Log).with([]byte(e.Name), e.Value).add(e.Seq)
		case strings.HasPrefix(e.Name, store.BulkPrefix):
			w.unsetBulk.ofLog(r.Log).with([]byte(e.Name)).add()
		default:
			w.unset.ofLog(r.Log).with([]byte(e.Name)).add()
		}
	}
}

// matching is a condition for the rows of a table that match any row k of source. As a
// plain join it could be planned the other way round, reading the whole table.
func matching(table, source, match string) string {
	return `ctid = ANY (ARRAY(
		SELECT found.ctid FROM ` + source + `, LATERAL (SELECT ctid FROM holdfast.` + table + ` WHERE ` + match + ` OFFSET 0) found))`
}

func deleteEach(table, source, match string) string {
	return `DELETE FROM holdfast.` + table + ` WHERE ` + matching(table, source, match)
}

func (w *writes) batch(term int64) *pgx.Batch {
	const (
		eachLog  = `unnest($1::uuid[]) k(log)`
		eachSeq  = `unnest($1::uuid[], $2::bigint[]) k(log, seq)`
		eachName = `unnest($1::uuid[], $2::bytea[]) k(log, name)`
	)
	b := new(pgx.Batch)
	w.saved.queue(b, `
		INSERT INTO holdfast.sessions (space, id, log, next, time, outputs, streamed, updated, due, loose, oldest, state, version)
		SELECT *, $13::bigint FROM unnest($1::bytea[], $2::bytea[], $3::uuid[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[],
			$8::bigint[], $9::bigint[], $10::bigint[], $11::bigint[], $12::bytea[])
		ON CONFLICT (space, id) DO UPDATE SET (`+recordColumns+`) = (
			excluded.log, excluded.version, excluded.next, excluded.time, excluded.outputs, excluded.streamed,
			coalesce(excluded.state, sessions.state), excluded.updated, excluded.due, excluded.loose, excluded.oldest)`, term)
	w.deleted.queue(b, deleteEach("sessions", eachKey, "space = k.space AND id = k.id"))
	w.labels.queue(b)
	w.webhooks.queue(b, addWebhooks)

	w.erased.queue(b, deleteEach("blocks", eachLog, "log = k.log"))
	w.erased.queue(b, discardEach(eachLog, "log = k.log AND name >= '"+store.BulkPrefix+"'"))
	w.erased.queue(b, deleteEach("entries", eachLog, "log = k.log"))
	w.trimmed.queue(b, deleteEach("blocks", eachSeq, "log = k.log AND last < k.seq"))
	w.trimmed.queue(b, deleteEach("entries", eachSeq, "log = k.log AND seq < k.seq"))

	w.removed.queue(b, deleteEach("blocks", eachSeq, "log = k.log AND last = k.seq"))
	w.added.queue(b, `
		INSERT INTO holdfast.blocks (log, last, first, data) SELECT * FROM unnest($1::uuid[], $2::bigint[], $3::bigint[], $4::bytea[])
		ON CONFLICT (log, last) DO UPDATE SET first = excluded.first, data = excluded.data`)

	w.unset.queue(b, deleteEach("entries", eachName, "log = k.log AND name = k.name"))
	w.unsetBulk.queue(b, discardEach(eachName, "log = k.log AND name = k.name"))
	w.set.queue(b, `
		INSERT INTO holdfast.entries (log, seq, name, value) SELECT * FROM unnest($1::uuid[], $2::bigint[], $3::bytea[], $4::bytea[])
		ON CONFLICT (log, name) DO UPDATE SET seq = excluded.seq, value = excluded.value`)
	return b
}
