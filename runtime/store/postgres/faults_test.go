package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/holdfast-gateway/holdfast/runtime/store/storetest"
)

func TestCommitsOutlastACrashOfADatabaseThatCommitsLazily(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, "synchronous_commit=off", "wal_writer_delay=10s")
	s := open(t, server.Database(t), postgres.Options{})
	for range 20 {
		mustAdd(t, s, "a")
	}
	server.Crash(t)
	if s.Ping(t.Context()) == nil || add(t.Context(), s, "a", nil) == nil {
		t.Error("the store works with no database")
	}
	server.Resume(t)
	checkNext(t, s, "a", 20)
	eventually(t, "a commit", func() error { return add(t.Context(), s, "a", nil) })
}

// hints collects what a store's Watch says.
type hints struct {
	mu   sync.Mutex
	keys map[runtime.Key]bool
	any  int
}

func watch(t *testing.T, s *postgres.Store) *hints {
	h := &hints{keys: map[runtime.Key]bool{}}
	var watcher sync.WaitGroup
	t.Cleanup(watcher.Wait)
	watcher.Go(func() {
		s.Watch(t.Context(), func(keys []runtime.Key) {
			h.mu.Lock()
			defer h.mu.Unlock()
			if keys == nil {
				h.any++
			}
			for _, k := range keys {
				h.keys[k] = true
			}
		})
	})
	return h
}

func (h *hints) await(t *testing.T, what string, act func(), holds func() bool) {
	t.Helper()
	eventually(t, what, func() error {
		act()
		h.mu.Lock()
		defer h.mu.Unlock()
		if !holds() {
			return fmt.Errorf("%d keys were hinted, and any session %d times", len(h.keys), h.any)
		}
		return nil
	})
}

func TestFaults(t *testing.T) {
	t.Parallel()
	server := pgtest.Open(t)
	short := postgres.Options{Lease: 400 * time.Millisecond}

	t.Run("a commit whose reply is lost fails, and the instance is told to look", func(t *testing.T) {
		database := server.Database(t)
		link := pgtest.NewLink(t, database)
		s, other := open(t, link.URL, postgres.Options{}), open(t, database, postgres.Options{})
		h := watch(t, s)
		h.await(t, "the listener", func() { mustAdd(t, other, "b") }, func() bool { return h.keys[key("b")] })
		link.LoseReply()
		if err := add(t.Context(), s, "a", nil); err == nil || link.Lost() != 1 {
			t.Errorf("got %v with %d replies lost", err, link.Lost())
		}
		h.await(t, "a hint", func() {}, func() bool { return h.keys[key("a")] })
		mustAdd(t, s, "a")
		checkNext(t, s, "a", 2)
	})

	t.Run("an instance that is paused in decide loses its locks, and then its commit", func(t *testing.T) {
		database := server.Database(t)
		// The other's lease is too long for it to evict anyone, so this is the database's own time-out.
		paused, other := open(t, database, short), open(t, database, postgres.Options{Lease: time.Hour})
		for pauses := 0; pauses < 2; { // as a new session, and then as a row
			err := add(t.Context(), paused, "a", nil, func() {
				pauses++
				eventually(t, "the lock", func() error { return add(t.Context(), other, "a", nil) })
			})
			if err == nil {
				t.Error("the paused instance committed")
			}
		}
		checkNext(t, other, "a", 2)
	})

	t.Run("an instance that stalls in the middle of a statement is evicted", func(t *testing.T) {
		database := server.Database(t)
		link := pgtest.NewLink(t, database, `{"type":"bandwidth","stream":"upstream","attributes":{"rate":100}}`)
		stalled, other := open(t, link.URL, postgres.Options{Lease: time.Hour}), open(t, database, short)
		ctx, cancel := context.WithCancel(t.Context())
		holding, done := make(chan struct{}), make(chan error)
		go func() { done <- add(ctx, stalled, "a", make([]byte, 10<<20), func() { close(holding) }) }()
		<-holding
		eventually(t, "the lock", func() error { return add(t.Context(), other, "a", nil) })
		cancel()
		link.Cut()
		if <-done == nil {
			t.Error("the stalled instance committed")
		}
		checkNext(t, other, "a", 1)
	})

	t.Run("hints name the sessions, also after the listener was killed", func(t *testing.T) {
		database := server.Database(t)
		writer, watcher := open(t, database, postgres.Options{}), open(t, database, postgres.Options{})
		h := watch(t, watcher)
		commit := func(id string) {
			h.await(t, "a hint of "+id, func() { mustAdd(t, watcher, "own"); mustAdd(t, writer, id) }, func() bool { return h.keys[key(id)] })
		}
		commit("first")
		many := storetest.Deltas(t, writer, 2000) // more keys than one notice holds
		var before int
		h.await(t, "all hints", many, func() bool { before = h.any; return len(h.keys) == 2001 })

		killed := pgtest.Query(t, database, `SELECT count(pg_terminate_backend(pid, 10000)) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'`)
		commit("second")
		h.await(t, "a catch-up", func() {}, func() bool { return killed == "1" && h.any > before && !h.keys[key("own")] })
	})

	t.Run("behind a pooler the watcher polls, and no setting stays on a connection", func(t *testing.T) {
		pooled := pgtest.Pooler(t, server.Database(t))
		s := open(t, pooled, postgres.Options{})
		mustAdd(t, s, "a")
		h := watch(t, s)
		// At the pace of a listener that works, these would take longer than the test waits.
		h.await(t, "polls", func() {}, func() bool { return h.any >= 12 })
		for range 5 {
			if left := pgtest.Query(t, pooled, `SELECT string_agg(name, ' ') FROM (
				SELECT name FROM pg_settings WHERE source = 'session' AND name <> ALL ('{application_name,client_encoding,DateStyle,TimeZone}')
				UNION SELECT name FROM pg_prepared_statements) s`); left != "" {
				t.Fatalf("left on a connection: %s", left)
			}
		}
	})

	t.Run("no query reads a whole table", func(t *testing.T) {
		database := server.Database(t)
		s := open(t, database, postgres.Options{})
		pgtest.Query(t, database, "ANALYZE") // so that the planner takes the tables for empty
		use(t, s)
		pgtest.Query(t, database, `
			INSERT INTO holdfast.sessions SELECT 1, 1, 1, 1, 1, n, 0, 0, 1, md5(n::text)::uuid, 'space', ('old' || n)::bytea FROM generate_series(1, 20000) n;
			INSERT INTO holdfast.blocks SELECT md5('7')::uuid, n, n, 'x' FROM generate_series(1, 20000) n;
			INSERT INTO holdfast.entries SELECT md5('7')::uuid, n, ('e' || n)::bytea, 'x' FROM generate_series(1, 20000) n`)
		if blocks := use(t, s); blocks != 2 || s.Close() != nil {
			t.Fatalf("%d blocks were read", blocks)
		}
		eventually(t, "the statistics", func() error {
			// A connection reports its counts as it closes.
			if n := pgtest.Query(t, database, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'holdfast'`); n != "0" {
				return errors.New(n + " connections are open")
			}
			return nil
		})
		read := pgtest.Query(t, database, `SELECT ((SELECT sum(seq_tup_read) FROM pg_stat_user_tables) + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes))::int`)
		if n, _ := strconv.Atoi(read); n < 100 || n > 1000 {
			t.Errorf("%s rows were read, want some hundreds", read)
		}
		if scans := pgtest.Query(t, database, `SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = 'sessions_list'`); scans != "2" {
			t.Errorf("two lists took %s scans of their index", scans)
		}
	})
}

// use runs each kind of statement, on a few rows, and gives the number of blocks that it read.
func use(t *testing.T, s *postgres.Store) (blocks int) {
	storetest.Deltas(t, s, 10)()
	old, recordsErr := s.Records(t.Context(), []runtime.Key{key("old7")})
	log := old[0].Log
	_, scanErr := s.Scan(t.Context(), runtime.Oldest, 0, 10)
	_, listErr := s.List(t.Context(), "space", runtime.Position{}, 10)
	_, allErr := s.All(t.Context(), key("old7"), 10)
	_, entriesErr := s.Entries(t.Context(), runtime.EntryRange{Log: log, From: "e5", To: "f", Limit: 10})
	_, changedErr := s.Changed(t.Context(), slices.Repeat([]runtime.Key{key("old7")}, 100), make([]int64, 100))
	lists, blocksErr := s.Blocks(t.Context(), []runtime.Span{{Log: log, From: 5, To: 9, MaxBytes: 1}, {Log: log, To: 1 << 40, MaxBytes: 1, Reverse: true}})
	changes := []*runtime.Change{{Key: key("0")}, {Key: key("old8")}}
	updateErr := s.Update(t.Context(), changes, func(tx runtime.Tx) error {
		*changes[0] = runtime.Change{Key: key("0"), Write: runtime.WriteAll, Record: changes[0].Record, Trim: 1, Remove: []int64{1}, Entries: []runtime.Entry{{Name: "e"}}}
		*changes[1] = runtime.Change{Key: key("old8"), Write: runtime.WriteAll, Erase: runtime.LogID{8}}
		_, err := tx.Values(t.Context(), []runtime.EntryKey{{Log: log, Name: "e5"}})
		return err
	})
	if err := errors.Join(recordsErr, scanErr, listErr, allErr, entriesErr, changedErr, blocksErr, updateErr); err != nil {
		t.Fatal(err)
	}
	return len(lists[0]) + len(lists[1])
}
