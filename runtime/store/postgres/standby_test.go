package postgres_test

import (
	"context"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
)

func TestNothingRestsOnACommitThatTheSynchronousStandbyLacks(t *testing.T) {
	t.Parallel()
	pair := pgtest.NewTemplate(t).Pair(t, true)
	writer, other := open(t, pair.Primary.URL(), postgres.Options{}), open(t, pair.Primary.URL(), postgres.Options{})
	pooled := open(t, pgtest.Pooler(t, pair.Primary.URL()), postgres.Options{})
	mustAdd(t, writer, "a")
	pair.Replication.Cut()
	// cancelled gives the outcome of a call whose wait for the standby is cancelled, if it has one.
	cancelled := func(call func(context.Context) error) error {
		done := make(chan error)
		go func() { done <- call(t.Context()) }()
		for {
			select {
			case err := <-done:
				return err
			case <-time.After(10 * time.Millisecond):
				pair.CancelWaits(t)
			}
		}
	}
	assert.Error(t, cancelled(func(ctx context.Context) error { return add(ctx, writer, "a", nil) }), "a commit")
	require.Equal(t, "2", pgtest.Query(t, pair.Primary.URL(), "SELECT next FROM holdfast.sessions"), "the commit is visible")

	for _, s := range []*postgres.Store{other, pooled} {
		for name, call := range map[string]func(context.Context) error{
			"Records":  func(ctx context.Context) error { _, err := s.Records(ctx, []runtime.Key{key("a")}); return err },
			"List":     func(ctx context.Context) error { _, err := s.List(ctx, "space", runtime.Position{}, 1); return err },
			"All":      func(ctx context.Context) error { _, err := s.All(ctx, runtime.Key{}, 1); return err },
			"Snapshot": func(ctx context.Context) error { return s.Snapshot(ctx, func(runtime.Reader) error { return nil }) },
			"an Update that finds no session": func(ctx context.Context) error {
				return s.Update(ctx, []*runtime.Change{{Key: key("b")}}, func(runtime.Tx) error { return nil })
			},
		} {
			assert.ErrorContains(t, cancelled(call), "standby", name)
		}
	}
	pair.Replication.Restore(t)
	checkNext(t, other, "a", 2)
}

func TestAnInstanceWaitsForTheStandbysPromotionAndThenGetsNewTerms(t *testing.T) {
	t.Parallel()
	pair := pgtest.NewTemplate(t).Pair(t, false)
	link := pgtest.NewLink(t, pair.Primary.URL())
	s := open(t, link.URL, postgres.Options{})
	mustAdd(t, s, "a")
	pair.CatchUp(t)
	standby, err := url.Parse(pair.Standby.URL())
	require.NoError(t, err)
	mustAdd(t, open(t, strings.Replace(pair.Primary.URL(), "@", "@"+standby.Host+",", 1), postgres.Options{}), "b")
	checkRefusal(t, pair.Standby.URL(), postgres.Options{}, "give the URL of the primary")
	pair.Replication.Cut()
	terms := map[int64]bool{}
	takeTerms := func() {
		for range 40 { // more than a sequence logs ahead
			eventually(t, "a term", func() error {
				return s.Update(t.Context(), []*runtime.Change{{Key: key("a")}}, func(tx runtime.Tx) error {
					terms[tx.Term()] = true
					return nil
				})
			})
		}
	}
	takeTerms()
	mustAdd(t, s, "a")

	link.Redirect(t, pair.Standby)
	for range 5 { // past the connections that were closed
		_, err := s.Records(t.Context(), []runtime.Key{key("a")})
		assert.Error(t, err)
	}
	checkNext(t, open(t, pair.Standby.URL(), postgres.Options{ReadOnly: true}), "a", 1)
	pair.FailOver(t)
	takeTerms()
	require.Len(t, terms, 80)
}
