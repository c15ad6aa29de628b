package pgtest

import (
	"crypto/rand"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// Template is an empty data directory. Copying it is much faster than making another.
type Template struct {
	data, password string
}

// NewTemplate makes a template that lasts as long as the test.
func NewTemplate(t testing.TB) Template {
	t.Helper()
	p, password := newProcess(t, syscall.SIGQUIT), rand.Text()
	p.initdb(t, password, "--wal-segsize=1")
	return Template{p.data(), password}
}

// Pair is a primary server and a standby that streams its log. Neither syncs its disk.
type Pair struct {
	Primary, Standby *Server
	// Replication is the standby's way to the primary. Delay it for a lag, and cut it to cut the standby off.
	Replication *Link
}

// Pair starts a pair that ends with the test. If it is synchronous, the primary's commits wait for the standby.
func (tp Template) Pair(t testing.TB, synchronous bool) *Pair {
	t.Helper()
	start := func(standby bool, setting string) *Server {
		p := newProcess(t, syscall.SIGQUIT)
		p.run(t, "cp", "-Rp", tp.data, p.data())
		if standby {
			p.file(t, filepath.Join("data", "standby.signal"), "")
		}
		return serve(t, p, tp.password, []string{setting, "fsync=off", "shared_buffers=16MB", "wal_keep_size=64MB", "wal_retrieve_retry_interval=50ms"})
	}
	names := ""
	if synchronous {
		names = "*"
	}
	p := &Pair{Primary: start(false, "synchronous_standby_names="+names)}
	p.Replication = NewLink(t, p.Primary.URL())
	p.Standby = start(true, "primary_conninfo="+p.Replication.URL)
	p.CatchUp(t)
	return p
}

// CatchUp waits until the standby has applied all that the primary has committed.
func (p *Pair) CatchUp(t testing.TB) {
	t.Helper()
	position := Query(t, p.Primary.URL(), "SELECT pg_current_wal_flush_lsn()")
	await(t, p.Primary.URL(), "SELECT count(*) > 0 FROM pg_stat_replication WHERE state = 'streaming'")
	await(t, p.Standby.URL(), "SELECT pg_last_wal_replay_lsn() >= '"+position+"'")
}

// FailOver ends the primary and promotes the standby. What was on its way there is lost.
func (p *Pair) FailOver(t testing.TB) {
	t.Helper()
	p.Replication.Cut()
	p.Primary.Crash(t)
	Query(t, p.Standby.URL(), "SELECT pg_promote(wait => false)") // a query that waited could hold up the replay
	await(t, p.Standby.URL(), "SELECT NOT pg_is_in_recovery()")
}

// CancelWaits ends the waits of commits for the standby, which makes them visible. It reports whether there were any.
func (p *Pair) CancelWaits(t testing.TB) bool {
	t.Helper()
	return Query(t, p.Primary.URL(), "SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") != "0"
}

// await repeats a query until it gives true.
func await(t testing.TB, url, sql string) {
	t.Helper()
	for deadline := time.Now().Add(patience); Query(t, url, sql) != "t"; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s stayed false", sql)
		}
	}
}
