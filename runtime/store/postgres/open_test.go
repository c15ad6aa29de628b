package postgres_test

import (
	"crypto/rand"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
)

const secret = "hunter2"

func checkRefusal(t *testing.T, url string, opts postgres.Options, want string) {
	t.Helper()
	s, err := postgres.Open(t.Context(), url, opts)
	if err == nil {
		_ = s.Close()
		t.Fatalf("the store opened; want %q", want)
	}
	if text := err.Error(); !strings.Contains(text, want) || strings.Contains(text, "\n") || strings.Contains(text, secret) {
		t.Errorf("got %q, want one line with %q and no password", text, want)
	}
}

func TestAMalformedURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, malformed := range []string{
		"postgres://u:hunter2@127.0.0.1:port/db",
		"postgres://u:x@hunter2@127.0.0.1/db",
		"postgres://u:12/hunter2@127.0.0.1/db",
		"postgres://u:%zzhunter2@127.0.0.1/db",
		"postgres://u:hunter2@127.0.0.1/db?sslmode=sometimes",
		"postgres://u:hunter2/db",
	} {
		checkRefusal(t, malformed, postgres.Options{}, "URL is not valid")
	}
}

func TestOpen(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	with := func(database string, edit func(*url.URL)) string {
		u, _ := url.Parse(database)
		edit(u)
		return u.String()
	}

	t.Run("a wrong URL gives one line without the password", func(t *testing.T) {
		database := server.Database(t)
		checkRefusal(t, with(database, func(u *url.URL) { u.User = url.UserPassword("holdfast", secret) }), postgres.Options{}, "check the user, the password")
		checkRefusal(t, with(database, func(u *url.URL) { u.Path = "/missing" }), postgres.Options{}, "create the database")
		link := pgtest.NewLink(t, database)
		link.Cut()
		checkRefusal(t, with(link.URL, func(u *url.URL) { u.User, u.RawQuery = nil, "password="+secret }), postgres.Options{}, "connection refused); check the URL")
		checkRefusal(t, database+"&default_transaction_read_only=on", postgres.Options{}, "is read-only")
		checkRefusal(t, database, postgres.Options{ReadOnly: true}, "holds no sessions")
	})

	t.Run("missing rights are named, and the least suffice", func(t *testing.T) {
		database, role := server.Database(t), "r"+strings.ToLower(rand.Text())
		pgtest.Query(t, database, "CREATE ROLE "+role+" LOGIN PASSWORD '"+secret+"'")
		limited := with(database, func(u *url.URL) { u.User = url.UserPassword(role, secret) })
		checkRefusal(t, limited, postgres.Options{}, "grant this user CREATE")

		pgtest.Query(t, database, "CREATE SCHEMA holdfast AUTHORIZATION "+role)
		mustAdd(t, open(t, limited, postgres.Options{}), "as the schema's owner")

		pgtest.Query(t, database, "DROP SCHEMA holdfast CASCADE")
		open(t, database, postgres.Options{})
		pgtest.Query(t, database, "GRANT USAGE ON SCHEMA holdfast TO "+role+"; GRANT SELECT ON ALL TABLES IN SCHEMA holdfast TO "+role)
		checkNext(t, open(t, limited, postgres.Options{ReadOnly: true}), "a", 0)
		checkRefusal(t, limited, postgres.Options{}, "USAGE on holdfast.term_counter")
		pgtest.Query(t, database, "GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA holdfast TO "+role+"; GRANT USAGE ON holdfast.term_counter TO "+role)
		mustAdd(t, open(t, limited, postgres.Options{}), "with grants")
	})

	t.Run("instances that start at once make one schema, and nothing outside it", func(t *testing.T) {
		database := server.Database(t)
		var instances sync.WaitGroup
		for range 8 {
			instances.Go(func() {
				s, err := postgres.Open(t.Context(), database+"&default_transaction_isolation=serializable", postgres.Options{})
				if err != nil {
					t.Error(err)
					return
				}
				_ = s.Close()
			})
		}
		instances.Wait()
		got := pgtest.Query(t, database, `SELECT (SELECT string_agg(version::text, ' ') FROM holdfast.format) || ' ' || string_agg(DISTINCT nspname, ' ')
			FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname !~ '^(pg_|information_schema)'`)
		if got != "2 holdfast" {
			t.Errorf("formats and schemas: %s", got)
		}

		pgtest.Query(t, database, "UPDATE holdfast.format SET version = 3")
		checkRefusal(t, database, postgres.Options{}, "has format 3, and this version reads up to 2; upgrade")
		checkRefusal(t, database, postgres.Options{ReadOnly: true}, "has format 3")
	})

	t.Run("a database that is marked as a copy interrupts its runs", func(t *testing.T) {
		database := server.Database(t)
		config := runtime.Config{Store: open(t, database, postgres.Options{}), Agent: demo.Agent{}, Tools: demo.Tools()}
		session := runtimetest.Open(t, runtimetest.Start(t, config), "a")
		session.Prompt("r", "/stream 100000 1")
		pgtest.Query(t, database, "DROP TABLE holdfast.original; CREATE TABLE holdfast.original (mark boolean)")
		open(t, database, postgres.Options{})
		if events := session.Until(runtimetest.Ended("r")); events[len(events)-1].Data.Code != "interrupted" {
			t.Errorf("the run went %v", runtimetest.Types(events))
		}
	})

	t.Run("a key that is too long fails alone", func(t *testing.T) {
		s := open(t, server.Database(t), postgres.Options{})
		var id string
		for len(id) < 10_000 {
			id += rand.Text()
		}
		if err := add(t.Context(), s, id, nil); err == nil || !strings.Contains(err.Error(), "can index 2500") {
			t.Errorf("got %v", err)
		}
		mustAdd(t, s, id[:2490])
		checkNext(t, s, id[:2490], 1)
	})
}
