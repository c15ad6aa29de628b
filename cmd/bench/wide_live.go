//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
	"golang.org/x/sync/errgroup"
)

func (w *wide) prompt(ctx context.Context, n int) error {
	return w.firstToken(ctx, "prompt of n KiB to first token", n)
}

func (w *wide) firstToken(ctx context.Context, label string, kibibytes int) error {
	text := streamPrompt(1, 0) + " " + prose(kibibytes<<10)
	return w.overBoth(ctx, label, func(u user, session string) (time.Duration, error) {
		first, _, err := u.ask(session, text)
		return first, err
	})
}

func (w *wide) cancel(ctx context.Context, n int) error {
	return w.load(w.server, func(d *load) error {
		if err := d.grow(ctx, n, time.Minute); err != nil {
			return err
		}
		var prober errgroup.Group
		var over atomic.Bool
		prober.Go(func() error {
			defer over.Store(true)
			return w.as(ctx, func(u user) error {
				return w.repeat("cancel to run.cancelled, beside n streams", 0, func(i int) (time.Duration, error) {
					return u.timeCancel(fmt.Sprint("cancel", i))
				})
			})
		})
		err := d.await(ctx, 10*time.Minute, over.Load)
		return errors.Join(err, prober.Wait())
	})
}

// recover times from the new process's start until each run's reader has a token of the recovered run.
func (w *wide) recover(ctx context.Context, n int) error {
	if w.Postgres {
		return nil // The runs would only wait for their leases to end.
	}
	var began time.Time
	err := w.load(w.server, func(d *load) (err error) {
		if _, err := d.steady(ctx, n, 0, time.Second); err != nil {
			return err
		}
		began, err = w.restart(ctx)
		return err
	})
	if err != nil {
		return err
	}
	w.found("kill -9 with n runs: start to listening", millis(time.Since(began)))
	var readers errgroup.Group
	for i := range n {
		readers.Go(func() error {
			return w.as(ctx, func(u user) error {
				recovered := false
				_, err := u.time(protocol.Frame{Type: protocol.Resume, SessionID: sessionName(i), Compact: true}, func(m client.Message) bool {
					at := slices.IndexFunc(m.Events, isType(protocol.RunRecovered))
					recovered = recovered || at >= 0
					return recovered && slices.ContainsFunc(m.Events[at+1:], isType(protocol.MessageDelta))
				})
				return err
			})
		})
	}
	err = readers.Wait()
	w.found("start to all n streaming again, each to a new socket", millis(time.Since(began)))
	return err
}

// compactedAfter is a little more than a session rests before the server compacts it.
const compactedAfter = 12 * time.Second

func (w *wide) idleQueries(ctx context.Context, n int) error {
	if err := w.fill(ctx, n); err != nil {
		return err
	}
	return w.load(w.server, func(d *load) error {
		const span = 10 * time.Second
		if err := errors.Join(d.attachAll(ctx, n, sessionName), d.hold(ctx, compactedAfter)); err != nil {
			return err
		}
		w.rest(ctx)
		if _, err := w.query("CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()"); err != nil {
			return err
		}
		if err := d.hold(ctx, span); err != nil {
			return err
		}
		sum, err := w.query("SELECT sum(calls) FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%'")
		calls, _ := strconv.ParseFloat(sum, 64) // no rows is no calls
		w.found("queries of an idle instance with n attached sessions", figure(calls/span.Seconds())+" a second")
		return err
	})
}
