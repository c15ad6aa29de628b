package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A commit is visible before a synchronous standby has it if its wait was cancelled, or if the
// primary has restarted since. A failover would lose it. But a commit that the standby confirms
// covers all before it, so whatever reads sessions ends with a commit of its own, the barrier.
const (
	// durably holds the settings with which a transaction waits for the disk and the standby, and hears if it did not.
	durably = `set_config('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true),
		set_config('client_min_messages', 'warning', true)`
	// barrier writes an empty message to the WAL, since a transaction that wrote nothing does not wait.
	barrier = `SELECT pg_is_in_recovery(), ` + durably + `,
		CASE WHEN current_setting('synchronous_standby_names') <> '' AND NOT pg_is_in_recovery() THEN pg_logical_emit_message(true, 'holdfast', '') END`
	// unconfirmed is the key in a connection's custom data that says that a wait for the standby was cancelled.
	unconfirmed = "unconfirmed"
)

var (
	errUnconfirmed = errors.New("the wait for the synchronous standby was cancelled")
	errStandby     = errors.New("the server is a standby, which may be behind")
)

// requirePrimary refuses a standby, so that the URL's next host is tried.
func requirePrimary(ctx context.Context, conn *pgconn.PgConn) error {
	result := conn.ExecParams(ctx, "SELECT pg_is_in_recovery()", nil, nil, nil, nil).Read()
	if result.Err == nil && string(result.Rows[0][0]) == "t" {
		return advice("is a standby; give the URL of the primary server")
	}
	return result.Err
}

// noteCancelledWait hears the warning that is the only sign of such a commit: the COMMIT itself succeeds.
func noteCancelledWait(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.Routine == "SyncRepWaitForLSN" { // the message may be in any language
		conn.CustomData()[unconfirmed] = true
	}
}

// commit sends a batch that ends a transaction, and fails unless that is durable.
func commit(ctx context.Context, conn *pgx.Conn, b *pgx.Batch) error {
	notes := conn.PgConn().CustomData()
	delete(notes, unconfirmed)
	err := conn.SendBatch(ctx, b).Close()
	if err == nil && notes[unconfirmed] != nil {
		return errUnconfirmed
	}
	return err
}

// confirm sends a batch of reads with the barrier, and fails unless all that was visible to them is durable.
func (s *Store) confirm(ctx context.Context, pool *pgxpool.Pool, b *pgx.Batch) error {
	b.Queue(barrier).QueryRow(func(row pgx.Row) error {
		var standby bool
		err := row.Scan(&standby, nil, nil, nil)
		if standby && !s.opts.ReadOnly {
			return errStandby
		}
		return err
	})
	return pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return commit(ctx, conn.Conn(), b) })
}
