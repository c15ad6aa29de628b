// Package postgres is the store that several instances share. It keeps to the
// schema "holdfast". Through a pooler it needs no state on a connection between
// transactions, and is slower.
package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/logqueue"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Options configures [Open]. The zero value suits a runtime with the default lease.
type Options struct {
	// Lease is the Lease of the runtime's Config. An instance that falls silent
	// in a transaction loses its locks after half of it. The default is 8 seconds.
	Lease time.Duration
	// Log hears when wake-ups between instances stop and start working.
	Log zerolog.Logger
	// ReadOnly opens a store that exists, without creating or migrating it. Update then fails.
	ReadOnly bool
}

// Store is a [store.SharedStore] on PostgreSQL.
type Store struct {
	reader
	opts     Options
	logQueue *logqueue.Queue
	// Commits and their notices have a pool of their own, so that no reader delays them.
	reads, writes *pgxpool.Pool
	notifier      notifier
	trash         trash
	lastEviction  atomic.Int64 // Unix milliseconds
	closeOnce     sync.Once
}

var _ store.SharedStore = (*Store)(nil)

const (
	defaultLease   = 8 * time.Second
	connectTimeout = 5 * time.Second
)

// Open connects to the database at url, and creates or migrates the schema. Any
// number of instances may do so at once. The URL takes libpq's parameters and
// pgxpool's. An error is one line, and never holds the password.
func Open(ctx context.Context, url string, opts Options) (*Store, error) {
	opts.Lease = cmp.Or(opts.Lease, defaultLease)
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if !opts.ReadOnly {
		config.ConnConfig.ValidateConnect = requirePrimary
	}
	conn, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	if err != nil {
		return nil, explain(config, err)
	}
	defer func() { _ = conn.Close(ctx) }()
	s := &Store{opts: opts}
	s.opts.Log, s.logQueue = logqueue.New(opts.Log)
	defer s.logQueue.Flush() // a failure to open may end the process
	if err := s.start(ctx, conn, config); err != nil {
		return nil, explain(config, err)
	}
	if !opts.ReadOnly {
		if err = s.labelOldSessions(ctx, conn); err == nil {
			err = s.adoptCopy(ctx, conn)
		}
		if err != nil {
			_ = s.Close()
			return nil, explain(config, err)
		}
	}
	return s, nil
}

// start prepares the database through conn, and then makes the pools.
func (s *Store) start(ctx context.Context, conn *pgx.Conn, config *pgxpool.Config) (err error) {
	if err := s.prepare(ctx, conn); err != nil {
		return err
	}
	// A pooler greets its clients with a process id of its own making.
	var direct bool
	if err := conn.QueryRow(ctx, `SELECT pg_backend_pid() = $1::bigint`, conn.PgConn().PID()).Scan(&direct); err != nil {
		return err
	}
	if direct {
		// Planning costs more than running a small commit, so a connection that is ours plans each statement once.
		config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement
		config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, `SELECT set_config('plan_cache_mode', 'force_generic_plan', false), `+indexOnly(false)+`, `+preferLZ4)
			return err
		}
	}
	if s.reads, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config); err != nil {
		return err
	}
	config = config.Copy()
	config.MaxConns, config.MinConns, config.MinIdleConns = 2, 0, 0
	if s.writes, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config); err != nil {
		s.reads.Close()
		return err
	}
	s.reader = reader{db: s.reads, confirm: func(ctx context.Context, b *pgx.Batch) error { return s.confirm(ctx, s.reads, b) }}
	s.notifier.start(s.writes, rand.Text())
	if !s.opts.ReadOnly {
		s.trash.start(s.reads)
	}
	return nil
}

// preferLZ4 sets that for the connection, where the server has it and the operator has not chosen.
// PostgreSQL compresses a large entry inside the commit, and by default at a fraction of the speed.
const preferLZ4 = `(SELECT set_config(name, 'lz4', false) FROM pg_settings
	WHERE name = 'default_toast_compression' AND source = 'default' AND 'lz4' = ANY (enumvals))`

// indexOnly gives the settings that leave the planner only the indexes, for the
// transaction or for the connection. Each statement here finds its rows by key,
// but a plan that was made while a table was tiny would go on reading all of it.
func indexOnly(local bool) string {
	return fmt.Sprintf(`set_config('enable_seqscan', 'off', %[1]t), set_config('enable_bitmapscan', 'off', %[1]t),
		set_config('enable_hashjoin', 'off', %[1]t), set_config('enable_mergejoin', 'off', %[1]t), set_config('jit', 'off', %[1]t)`, local)
}

func parseURL(url string) (*pgxpool.Config, error) {
	// With a bare @ or / in it, part of a password would be taken for a host or a database, and be printed.
	_, rest, _ := strings.Cut(url, "://")
	rest, _, _ = strings.Cut(rest, "?")
	authority, path, _ := strings.Cut(rest, "/")
	config, err := pgxpool.ParseConfig(url)
	if err != nil || strings.Count(authority, "@") > 1 || strings.Contains(path, "@") {
		cause := ""
		if file, ok := errors.AsType[*fs.PathError](err); ok {
			cause = " (" + file.Error() + ")"
		}
		return nil, fmt.Errorf("the store's URL is not valid%s; write postgres://USER:PASSWORD@HOST:PORT/DATABASE?PARAMETER=VALUE, with @ : / ? # %% in the password percent-encoded", cause)
	}
	conn := config.ConnConfig
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe // a named statement is state on the connection
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTimeout)
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "holdfast")
	// A pooler can hand on notices that were meant for a listener, and pgx would keep them for ever.
	conn.OnNotification = func(*pgconn.PgConn, *pgconn.Notification) {}
	conn.OnNotice = noteCancelledWait
	return config, nil
}

// advice is an error that already says what to do.
type advice string

func (a advice) Error() string { return string(a) }

// explain turns an error in opening the store into one line that says what to do.
func explain(config *pgxpool.Config, err error) error {
	c := config.ConnConfig
	where := fmt.Sprintf("store postgres://%s@%s/%s", c.User, net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))), c.Database)
	if own, ok := errors.AsType[advice](err); ok {
		return fmt.Errorf("%s %w", where, own)
	}
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		// Each address and TLS mode that was tried has a line, and the last says enough.
		lines := strings.Split(err.Error(), "\n")
		return fmt.Errorf("%s cannot be reached (%s); check the URL, and that PostgreSQL is running", where, strings.TrimSpace(lines[len(lines)-1]))
	}
	remedy := "check the URL and the server's log"
	switch refusal.Code {
	case "28P01", "28000":
		remedy = "check the user, the password and pg_hba.conf"
	case "3D000":
		remedy = "create the database, or correct its name in the URL"
	case "42501":
		remedy = "grant this user CREATE on the database, or make it the owner of the schema holdfast and all in it"
	case "55P03":
		remedy = "the migration waited for another client's transaction, so stop the other instances and any dump, and start again"
	case "42P07":
		remedy = "the schema holdfast holds something else, so use another database"
	}
	return fmt.Errorf("%s: %s; %s", where, strings.Join(strings.Fields(refusal.Message), " "), remedy)
}

// failure says what the store was doing when the database failed.
func failure(doing string, err error) error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && (e.Code == "XX001" || e.Code == "XX002") {
		return fmt.Errorf("%s in PostgreSQL: %w: %w", doing, store.ErrDamaged, err)
	}
	return fmt.Errorf("%s in PostgreSQL: %w", doing, err)
}

// Ping implements [store.Store].
func (s *Store) Ping(ctx context.Context) error {
	var format int
	err := s.reads.QueryRow(ctx, `SELECT version FROM holdfast.format`).Scan(&format)
	if err != nil || s.opts.ReadOnly {
		return failure("ping", err)
	}
	return checkFormat(format)
}

// Snapshot implements [store.Store]. While it runs, the database cannot vacuum.
func (s *Store) Snapshot(ctx context.Context, read func(store.Reader) error) error {
	// The SELECT fixes the view. The reader may be slow, as when it feeds a pipe.
	tx, err := s.reads.BeginTx(ctx, pgx.TxOptions{BeginQuery: `
		BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
		SELECT set_config('idle_in_transaction_session_timeout', '0', true)`})
	if err != nil {
		return failure("begin a snapshot", err)
	}
	defer func() { _ = tx.Rollback(ctx) }()
	if err := s.confirm(ctx, s.writes, new(pgx.Batch)); err != nil {
		return failure("begin a snapshot", err)
	}
	return read(reader{db: tx})
}

// Close tells the other instances of the last commits, and closes all connections.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		s.trash.stop()
		s.notifier.stop()
		s.writes.Close()
		s.reads.Close()
		s.logQueue.Flush()
	})
	return nil
}
