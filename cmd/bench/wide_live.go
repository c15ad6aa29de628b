//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
	"golang.org/x/sync/errgroup"
)

func (w *wide) prompt(ctx context.Context, n int) error {
	const line = "Why does the \"naïve\" version of this loop run slower?\t"
	text := streamPrompt(1, 0) + " " + strings.Repeat(line, n<<10/len(line))
	err := w.as(ctx, func(u user) error {
		return w.repeat("prompt of n KiB to first token, WebSocket", w.repeats, func(i int) (time.Duration, error) {
			first, _, err := u.ask(sessionName(i), text)
			return first, err
		})
	})
	if err != nil {
		return err
	}
	return w.repeat("the same, POST and SSE", w.repeats, func(i int) (time.Duration, error) {
		session := sessionName(w.repeats + i)
		link, err := w.target(0).Stream(ctx, protocol.Frame{SessionID: session})
		if err != nil {
			return 0, err
		}
		defer link.Reset()
		first, _, err := user{link}.ask(session, text)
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
				return w.repeat("cancel to run.cancelled, beside n streams", w.repeats, func(i int) (time.Duration, error) {
					return u.timeCancel(fmt.Sprint("cancel", i))
				})
			})
		})
		err := d.await(ctx, 10*time.Minute, over.Load)
		return errors.Join(err, prober.Wait())
	})
}

func (w *wide) agent(ctx context.Context, n int) error {
	return w.as(ctx, func(u user) error {
		for range n {
			if _, _, err := u.ask("long", streamPrompt(50, 0)); err != nil {
				return err
			}
		}
		err := w.repeat("prompt to first token, after n runs", min(w.repeats, 9), func(int) (time.Duration, error) {
			first, _, err := u.ask("long", streamPrompt(1, 0))
			return first, err
		})
		if err != nil {
			return err
		}
		return w.repeat("an unpaced answer of 500 n tokens", 3, func(i int) (time.Duration, error) {
			_, whole, err := u.ask(sessionName(i), streamPrompt(500*n, 0))
			return whole, err
		})
	})
}

// recover times from the new process's start until each run's reader has a token of the recovered run.
func (w *wide) recover(ctx context.Context, n int) error {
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

func (w *wide) idleQueries(ctx context.Context, n int) error {
	w.processes[1].Kill()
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
