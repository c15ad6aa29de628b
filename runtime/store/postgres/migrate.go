package postgres

import (
	"context"
	"embed"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/holdfast-gateway/holdfast/runtime/internal/archive"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// migrations holds N.sql for each format N, which makes it from the one before.
//
//go:embed migrations/*.sql
var migrations embed.FS

// Advisory locks are pairs of numbers. The first is ours; the second is one of
// these, or a bucket of sessions that do not exist yet.
const (
	lockClass    = 0x486f6c64 // "Hold"
	lockStart    = createBuckets
	lockUpdating = createBuckets + 1
)

// alone calls do while no other instance starts. It is one transaction, so a
// crash leaves no half schema, and a pooler cannot split it.
func alone(ctx context.Context, conn *pgx.Conn, do func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: fmt.Sprintf(`
		BEGIN ISOLATION LEVEL READ COMMITTED;
		SELECT set_config('idle_in_transaction_session_timeout', '1min', true), pg_advisory_xact_lock(%d, %d)`, lockClass, lockStart)}, do)
}

// prepare brings the schema to this version's format, and checks that it can be used.
func (s *Store) prepare(ctx context.Context, conn *pgx.Conn) error {
	return alone(ctx, conn, func(tx pgx.Tx) error {
		var readOnly, fsync bool
		err := tx.QueryRow(ctx, `SELECT current_setting('transaction_read_only')::bool, current_setting('fsync')::bool`).Scan(&readOnly, &fsync)
		if err != nil {
			return err
		}
		hasSchema, format, err := readFormat(ctx, tx)
		switch {
		case err != nil:
			return err
		case format > store.Format:
			return advice(fmt.Sprintf("has format %d, and this version reads up to %d; upgrade holdfast", format, store.Format))
		case s.opts.ReadOnly && format == 0:
			return advice("holds no sessions; check the database's name, or run holdfast serve on it first")
		case s.opts.ReadOnly:
			return nil
		case readOnly:
			return advice("is read-only; give the URL of the primary server")
		case !fsync:
			s.opts.Log.Warn().Msg("PostgreSQL runs with fsync off, so a power cut can lose events that clients have seen")
		}
		if !hasSchema {
			if _, err := tx.Exec(ctx, `CREATE SCHEMA holdfast`); err != nil {
				return err
			}
		}
		for next := format + 1; next <= store.Format; next++ {
			if err := migrate(ctx, tx, next); err != nil {
				return err
			}
		}
		return checkRights(ctx, tx)
	})
}

// migrate makes a format from the one before. It waits for the Updates in progress and holds
// back new ones, so each Update sees one format from its start to its commit.
func migrate(ctx context.Context, tx pgx.Tx, format int) error {
	script, err := migrations.ReadFile(fmt.Sprintf("migrations/%d.sql", format))
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, fmt.Sprintf(`
		SET LOCAL lock_timeout = '30s';
		SELECT pg_advisory_xact_lock(%d, %d);
		%s;
		UPDATE holdfast.format SET version = %d`, lockClass, lockUpdating, script, format))
	return err
}

// checkFormat fails unless this version may write to a store of that format.
func checkFormat(format int) error {
	if format != store.Format {
		return fmt.Errorf("%w (it has %d, not %d)", store.ErrFormat, format, store.Format)
	}
	return nil
}

// readFormat gives 0 for a database without a store. It asks the catalog's
// tables, since its caches may not know yet what the lock's last holder made.
func readFormat(ctx context.Context, tx pgx.Tx) (hasSchema bool, format int, err error) {
	var hasTable bool
	err = tx.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'holdfast'),
			EXISTS (SELECT FROM pg_tables WHERE schemaname = 'holdfast' AND tablename = 'format')`).Scan(&hasSchema, &hasTable)
	if err == nil && hasTable {
		err = tx.QueryRow(ctx, `SELECT version FROM holdfast.format`).Scan(&format)
	}
	return hasSchema, format, err
}

// checkRights makes a missing right stop the start, and not the first prompt.
func checkRights(ctx context.Context, tx pgx.Tx) error {
	var missing *string
	err := tx.QueryRow(ctx, `
		SELECT string_agg(rights || ' on ' || name, '; ') FROM (
			SELECT name, string_agg(verb, ', ') AS rights
			FROM unnest(ARRAY['holdfast.sessions', 'holdfast.blocks', 'holdfast.entries', 'holdfast.labels', 'holdfast.changes', 'holdfast.webhooks']) name,
				unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) verb
			WHERE NOT has_table_privilege(name, verb) GROUP BY name
			UNION ALL
			SELECT 'holdfast.term_counter', 'USAGE' WHERE NOT has_sequence_privilege('holdfast.term_counter', 'USAGE')
		) m`).Scan(&missing)
	if err == nil && missing != nil {
		return advice("cannot be written by this user; grant it " + *missing)
	}
	return err
}

// adoptCopy ends the unfinished runs of a restored dump, once. The original may
// have gone on with them, so their tools could otherwise run a second time.
func (s *Store) adoptCopy(ctx context.Context, conn *pgx.Conn) error {
	return alone(ctx, conn, func(tx pgx.Tx) error {
		var copied bool
		err := tx.QueryRow(ctx, `SELECT attnum = 1 FROM pg_attribute WHERE attrelid = 'holdfast.original'::regclass AND attname = 'mark'`).Scan(&copied)
		if err != nil || !copied {
			return err
		}
		if _, err := tx.Exec(ctx, `ALTER TABLE holdfast.original DROP mark, ADD mark boolean`); err != nil {
			return err
		}
		done, err := archive.Interrupt(ctx, s)
		s.opts.Log.Info().Int64("interrupted", done.Interrupted).Errs("failures", done.Failures).
			Msg("the store was restored from a dump, so its unfinished runs end")
		return err
	})
}
