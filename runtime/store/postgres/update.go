package postgres

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

const (
	// createBuckets is how many advisory locks stand in for the rows of sessions
	// that do not exist yet. A lock for each could overflow PostgreSQL's table of locks.
	createBuckets = 4096
	// maxKeyBytes keeps a key within what an index can hold.
	maxKeyBytes = 2500
	// evictEvery spaces the searches for a silent holder of locks.
	evictEvery = 500 * time.Millisecond
)

// transaction is an Update in progress.
type transaction struct {
	conn      *pgx.Conn
	now, term int64
}

// Update implements [store.Store]. It takes two round trips, and a third when
// a session is new or locked. It waits for no other instance's locks.
func (s *Store) Update(ctx context.Context, changes []*store.Change, decide func(store.Tx) error) error {
	if s.opts.ReadOnly {
		return errors.New("the store is open for reading only")
	}
	conn, err := s.writes.Acquire(ctx)
	if err != nil {
		return failure("connect", err)
	}
	defer conn.Release() // which closes a connection that is still in a transaction
	tx := &transaction{conn: conn.Conn()}

	rowless, err := tx.lockRows(ctx, changes, s.silence())
	if err == nil && len(rowless) > 0 {
		err = tx.lockNew(ctx, rowless)
	}
	if err != nil {
		return failure("lock sessions", err)
	}
	if err := decide(tx); err != nil {
		_, _ = conn.Exec(ctx, "ROLLBACK")
		return err
	}

	var w writes
	var written []*store.Change
	locked := false
	for _, c := range changes {
		locked = locked || errors.Is(c.Err, store.ErrLocked)
		if c.Err == nil && c.Write != store.WriteNothing {
			w.add(c)
			written = append(written, c)
		}
	}
	batch := w.batch(tx.term)
	if len(written) == 0 {
		batch.Queue(barrier) // an answer may rest on what was read
	}
	batch.Queue("COMMIT")
	err = commit(ctx, tx.conn, batch)
	s.notifier.add(written, err != nil)
	if err != nil {
		return failure("commit", err)
	}
	for _, c := range written {
		if c.Record.Version = 0; c.Record.Exists() {
			c.Record.Version = tx.term
		}
	}
	if w.erased.rows+w.unsetBulk.rows > 0 {
		s.trash.wake()
	}
	if locked {
		s.evict(ctx, tx.conn)
	}
	return nil
}

// silence is how long an instance may hold locks without a word. It is well
// below the lease, or a paused instance would block the takeover of its own runs.
func (s *Store) silence() time.Duration { return max(s.opts.Lease/2, time.Millisecond) }

// lockRows begins the transaction, and locks and reads the sessions. It gives
// those that it got no row for: they do not exist, or another instance has them.
func (tx *transaction) lockRows(ctx context.Context, changes []*store.Change, silence time.Duration) (rowless []*store.Change, err error) {
	var keys keyColumns
	for _, c := range changes {
		c.Record, c.Err = store.Record{}, nil
		keys.add(c.Key)
	}
	var b pgx.Batch
	b.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	b.Queue(`SELECT set_config('idle_in_transaction_session_timeout', $1, true), `+durably+`,
		pg_advisory_xact_lock_shared($2, $3), `+indexOnly(true), strconv.FormatInt(silence.Milliseconds(), 10), lockClass, lockUpdating)
	b.Queue(`SELECT n, s.* FROM `+eachKey+`, LATERAL (SELECT `+recordColumns+` `+ofKey+` FOR UPDATE SKIP LOCKED) s`,
		keys.spaces, keys.ids).Query(func(rows pgx.Rows) error {
		var n int64
		var record store.Record
		return forEach(rows, recordTargets(&record, &n), func() { changes[n-1].Record = record })
	})
	tx.queueClock(&b)
	if err := tx.conn.SendBatch(ctx, &b).Close(); err != nil {
		return nil, err
	}
	for _, c := range changes {
		if size := len(c.Key.Space) + len(c.Key.ID); size > maxKeyBytes {
			c.Err = fmt.Errorf("a space and a session id take %d bytes together, and PostgreSQL can index %d", size, maxKeyBytes)
		} else if !c.Record.Exists() {
			rowless = append(rowless, c)
		}
	}
	return rowless, nil
}

// lockNew takes the right to create each session, or marks it as locked.
func (tx *transaction) lockNew(ctx context.Context, changes []*store.Change) error {
	var keys keyColumns
	var buckets []int32
	for _, c := range changes {
		keys.add(c.Key)
		buckets = append(buckets, int32(crc32.ChecksumIEEE([]byte(c.Key.Space+"\x00"+c.Key.ID))%createBuckets))
	}
	refuse := func(rows pgx.Rows) error {
		var n int64
		return forEach(rows, []any{&n}, func() { changes[n-1].Err = store.ErrLocked })
	}
	var b pgx.Batch
	b.Queue(`SELECT n FROM unnest($2::int[]) WITH ORDINALITY k(bucket, n) WHERE NOT pg_try_advisory_xact_lock($1, bucket)`,
		lockClass, buckets).Query(refuse)
	// A statement of its own sees what the last holder of a bucket created.
	b.Queue(`SELECT n FROM `+eachKey+`, LATERAL (SELECT `+ofKey+`) s`, keys.spaces, keys.ids).Query(refuse)
	tx.queueClock(&b)
	return tx.conn.SendBatch(ctx, &b).Close()
}

// queueClock reads the time and a term. It also checks the format, which no migration
// can change while the transaction shares lockUpdating.
func (tx *transaction) queueClock(b *pgx.Batch) {
	// After a failover the sequence gives its last values again. The random bits tell those terms apart.
	const term = `(nextval('holdfast.term_counter') << 20) | floor(random() * (1 << 20))::bigint`
	b.Queue(`SELECT ` + clock + `, ` + term + `, version FROM holdfast.format`).QueryRow(func(row pgx.Row) error {
		var format int
		if err := row.Scan(&tx.now, &tx.term, &format); err != nil {
			return err
		}
		return checkFormat(format)
	})
}

// evict ends the Updates of instances that have gone silent. PostgreSQL's own
// time-out does that only between statements, and not for an instance that was
// paused halfway through sending one, or through reading its rows.
func (s *Store) evict(ctx context.Context, conn *pgx.Conn) {
	now := time.Now().UnixMilli()
	if since := now - s.lastEviction.Load(); since >= 0 && since < evictEvery.Milliseconds() {
		return
	}
	s.lastEviction.Store(now)
	ended, err := conn.Exec(ctx, `
		SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE datname = current_database() AND usename = current_user AND wait_event_type = 'Client'
			AND xact_start < clock_timestamp() - $1::bigint * interval '1 ms'
			AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND (classid, objid, objsubid) = ($2, $3, 2))`,
		s.silence().Milliseconds(), uint32(lockClass), uint32(lockUpdating))
	if err != nil || ended.RowsAffected() > 0 {
		s.opts.Log.Warn().Err(err).Int64("ended", ended.RowsAffected()).Msg("ending the transactions of silent instances")
	}
}

func (tx *transaction) Now() int64  { return tx.now }
func (tx *transaction) Term() int64 { return tx.term }

func (tx *transaction) Values(ctx context.Context, keys []store.EntryKey) ([][]byte, error) {
	values := make([][]byte, len(keys))
	if len(keys) == 0 {
		return values, nil
	}
	var logs [][16]byte
	var names [][]byte
	for _, k := range keys {
		logs, names = append(logs, k.Log), append(names, []byte(k.Name))
	}
	var n int64
	var value []byte
	err := reader{db: tx.conn}.each(ctx, "read entries", `
		SELECT n, value FROM unnest($1::uuid[], $2::bytea[]) WITH ORDINALITY k(log, name, n),
			LATERAL (SELECT value FROM holdfast.entries WHERE log = k.log AND name = k.name LIMIT 1) e`,
		[]any{logs, names}, []any{&n, &value}, func() { values[n-1] = value })
	return values, err
}
