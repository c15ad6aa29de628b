// Package pgtest gives tests a real PostgreSQL.
//
// It starts a throwaway server from the installed programs, unless the variable
// HOLDFAST_TEST_POSTGRES has the URL of one on which it may create databases.
// With neither, the test is skipped; if the variable CI is set, it fails.
package pgtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

// Server is a PostgreSQL server that lasts as long as the test that asked for it.
type Server struct {
	admin url.URL
	own   *process // nil for the environment's server
}

// URL gives the URL of an empty database. It starts a server for that alone, so
// a test that needs many calls [Open] once.
func URL(t testing.TB) string {
	t.Helper()
	return Open(t).Database(t)
}

// Open gives the environment's server, or else a throwaway one.
func Open(t testing.TB) *Server {
	t.Helper()
	skipIfShort(t)
	given := os.Getenv("HOLDFAST_TEST_POSTGRES")
	if given == "" {
		return Start(t)
	}
	u, err := url.Parse(given)
	if err != nil || u.Scheme == "" {
		t.Fatal("HOLDFAST_TEST_POSTGRES is not a URL; write postgres://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	return &Server{admin: *u}
}

// Start always gives a throwaway server, which the test may stop and restart.
// Each setting is NAME=VALUE.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	p, password := newProcess(t, syscall.SIGQUIT), rand.Text()
	p.initdb(t, password)
	return serve(t, p, password, settings)
}

// initdb makes the process's data directory.
func (p *process) initdb(t testing.TB, password string, args ...string) {
	t.Helper()
	p.run(t, Program(t, "initdb"), append(args, "--no-sync", "--auth=scram-sha-256", "--username=holdfast",
		"--pwfile="+p.file(t, "password", password), "--encoding=UTF8", "--locale=C", p.data())...)
}

func (p *process) data() string { return filepath.Join(p.dir, "data") }

// serve starts a server on the process's data directory.
func serve(t testing.TB, p *process, password string, settings []string) *Server {
	t.Helper()
	p.args = []string{Program(t, "postgres"), "-D", p.data(), "-h", "127.0.0.1", "-p", p.port, "-k", ""}
	for _, setting := range settings {
		p.args = append(p.args, "-c", setting)
	}
	s := &Server{own: p, admin: url.URL{
		Scheme: "postgres", User: url.UserPassword("holdfast", password), Host: "127.0.0.1:" + p.port, Path: "/postgres", RawQuery: "sslmode=disable",
	}}
	s.Resume(t)
	return s
}

// URL gives the URL of the database that the server was made with.
func (s *Server) URL() string { return s.admin.String() }

// Crash ends a throwaway server with no checkpoint, so that it has to recover from its log.
func (s *Server) Crash(t testing.TB) {
	t.Helper()
	s.throwaway(t).stop()
}

// Resume starts a throwaway server again on its port, and waits until it answers.
func (s *Server) Resume(t testing.TB) {
	t.Helper()
	s.throwaway(t).start(t, s.URL())
}

func (s *Server) throwaway(t testing.TB) *process {
	t.Helper()
	if s.own == nil {
		t.Fatal("only a server from pgtest.Start can be stopped")
	}
	return s.own
}

// Database creates an empty database, which ends with the test, and gives its URL.
func (s *Server) Database(t testing.TB) string {
	t.Helper()
	name := "holdfast_test_" + strings.ToLower(rand.Text())
	Query(t, s.URL(), "CREATE DATABASE "+name)
	if s.own == nil {
		t.Cleanup(func() { Query(t, s.URL(), "DROP DATABASE "+name+" WITH (FORCE)") })
	}
	u := s.admin
	u.Path = "/" + name
	return u.String()
}

// Query runs SQL on a connection of its own. It gives the first value of the last result as text, or "".
func Query(t testing.TB, url, sql string) string {
	t.Helper()
	value, err := query(url, sql)
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return value
}

func query(url, sql string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close(ctx) }()
	results, err := conn.PgConn().Exec(ctx, sql).ReadAll()
	if err != nil || len(results[len(results)-1].Rows) == 0 {
		return "", err
	}
	return string(results[len(results)-1].Rows[0][0]), nil
}

// Pooler starts PgBouncer in transaction mode before a database, and gives the URL that goes through it.
func Pooler(t testing.TB, database string) string {
	t.Helper()
	program := Program(t, "pgbouncer")
	target, err := pgx.ParseConfig(database)
	if err != nil {
		t.Fatal(err)
	}
	p := newProcess(t, syscall.SIGKILL)
	users := p.file(t, "users", fmt.Sprintf("%q %q\n", target.User, target.Password))
	p.args = []string{program, p.file(t, "pgbouncer.ini", fmt.Sprintf(`[databases]
* = host=%s port=%d
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %s
pool_mode = transaction
server_round_robin = 1
`, target.Host, target.Port, p.port, users))}
	pooled := url.URL{
		Scheme: "postgres", User: url.UserPassword(target.User, target.Password), Host: "127.0.0.1:" + p.port, Path: "/" + target.Database, RawQuery: "sslmode=disable",
	}
	p.start(t, pooled.String())
	return pooled.String()
}
