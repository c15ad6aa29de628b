//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
)

type wideCmd struct {
	Rows     []string `enum:"prompt,cancel,replay,list,auth,restart,hook,webhooks,watch,messages,files,forks,tools,agents,client,idle" default:"prompt,cancel,replay,list,auth,restart,hook,webhooks,watch,messages,files,forks,tools,agents,client" help:"What to time. The row idle counts PostgreSQL's queries, and takes a minute."`
	Postgres bool     `help:"Use PostgreSQL in place of the embedded store."`
	Scale    float64  `default:"1" help:"Multiplies every size."`
	Repeats  int      `default:"21" help:"Timings behind each median of a quick operation."`
	Client   string   `type:"path" default:"clientjs" help:"The TypeScript client's directory, after npm run build:lib."`

	// database makes an empty one, on the PostgreSQL that all subjects share.
	database func() (string, error)
}

// subject is something to time at a size, and at ten times that.
type subject struct {
	row   string
	small int
	// run notes what it finds at size n, with the same labels at each size.
	run func(w *wide, ctx context.Context, n int) error
}

// wide is one subject at one size, on a server of its own.
type wide struct {
	*wideCmd
	*lab
	*server
	labels, values []string
	sessions       int
}

func subjects() []subject {
	return []subject{
		{"prompt", 10, (*wide).prompt},
		{"cancel", 100, (*wide).cancel},
		{"replay", 10, (*wide).replay},
		{"list", 1000, (*wide).list},
		{"auth", 10, (*wide).auth},
		{"restart", 100, (*wide).recover},
		{"hook", 10, (*wide).hook},
		{"webhooks", 25, (*wide).webhooks},
		{"watch", 100, (*wide).watch},
		{"messages", 50, (*wide).messages},
		{"files", 2, (*wide).files},
		{"forks", 50, (*wide).forks},
		{"tools", 6, (*wide).tools},
		{"agents", 20, (*wide).agents},
		{"client", 20, (*wide).client},
		{"idle", 1000, (*wide).idleQueries},
	}
}

// Run prints a Markdown table, a few lines at a time. A subject that fails does not stop the others.
func (c *wideCmd) Run(ctx context.Context, l *lab) error {
	counts := slices.Contains(c.Rows, "idle")
	switch {
	case c.Scale <= 0 || c.Repeats < 1:
		return errors.New("--scale and --repeats must be above 0")
	case counts && !c.Postgres:
		return errors.New("the row idle needs --postgres")
	case !c.Postgres:
		return c.timeAll(ctx, l)
	}
	var settings []string
	if counts {
		settings = append(settings, "shared_preload_libraries=pg_stat_statements")
	}
	return l.with(func(s *server) error {
		var postgres *pgtest.Server
		c.database = func() (string, error) {
			return s.hosted(func(t testing.TB) string {
				if postgres == nil {
					postgres = pgtest.Start(t, settings...)
				}
				return postgres.Database(t)
			})
		}
		return pinSelf(l.serverCore, l.loadCore) // PostgreSQL inherits this
	}, func(*server) error { return c.timeAll(ctx, l) })
}

func (c *wideCmd) timeAll(ctx context.Context, l *lab) (failures error) {
	fmt.Println("| | what | small n | | large n | |\n| --- | --- | --- | --- | --- | --- |")
	for _, s := range subjects() {
		if slices.Contains(c.Rows, s.row) && ctx.Err() == nil {
			took, err := timed(func() error { return c.time(ctx, l, s) })
			if err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s: %w", s.row, err))
			}
			note("%s took %.1f s", s.row, took.Seconds())
		}
	}
	return errors.Join(failures, ctx.Err())
}

func (c *wideCmd) time(ctx context.Context, l *lab, s subject) error {
	var sizes [2]int
	var results [2]wide
	for i, n := range []int{s.small, 10 * s.small} {
		sizes[i] = max(int(float64(n)*c.Scale), 1)
		w := &results[i]
		err := l.with(l.holdfast(ctx, setup{name: s.row}), func(server *server) error {
			*w = wide{wideCmd: c, lab: l, server: server}
			if c.Postgres {
				w.command.Args = append(on(l.serverCore, l.loadCore), instance.Serve(l.Server, l.Profile != "")...)
				store, err := w.newStore()
				if err == nil {
					err = w.moveTo(ctx, store)
				}
				if err != nil {
					return err
				}
			}
			return s.run(w, ctx, sizes[i])
		})
		if err != nil {
			return err
		}
	}
	for i, label := range results[0].labels {
		fmt.Printf("| %s | %s | %d | %s | %d | %s |\n", s.row, label, sizes[0], results[0].values[i], sizes[1], results[1].values[i])
	}
	return nil
}

// newStore gives the address of an empty store, of the kind that is measured.
func (w *wide) newStore() (string, error) {
	if w.Postgres {
		return w.database()
	}
	return filepath.Join(w.dir, w.newName()), nil
}

// moveTo starts the server again on another store.
func (w *wide) moveTo(ctx context.Context, store string) error {
	w.store = store
	return w.restartWith(ctx, "HOLDFAST_STORE="+store)
}

// restartWith starts the server again with more in its environment.
func (w *wide) restartWith(ctx context.Context, variables ...string) error {
	w.command.Env = append(w.command.Env, variables...)
	_, err := w.restart(ctx)
	return err
}

// newName gives a name that no session has yet.
func (w *wide) newName() string {
	w.sessions++
	return fmt.Sprint("w", w.sessions)
}

func (w *wide) found(label, value string) {
	w.labels, w.values = append(w.labels, label), append(w.values, value)
}

// add says more about what was found last.
func (w *wide) add(format string, args ...any) {
	w.values[len(w.values)-1] += ", " + fmt.Sprintf(format, args...)
}

// repeat notes the median of some timings, but of no more than --repeats. For 0 it takes that many.
func (w *wide) repeat(label string, times int, f func(i int) (time.Duration, error)) error {
	took := make([]time.Duration, min(cmp.Or(times, w.Repeats), w.Repeats))
	for i := range took {
		var err error
		if took[i], err = f(i); err != nil {
			return fmt.Errorf("%s: %w", label, err)
		}
	}
	w.found(label, millis(median(took)))
	return nil
}

// repeatWhole is repeat for what is timed from its start to its end.
func (w *wide) repeatWhole(label string, times int, f func(i int) error) error {
	return w.repeat(label, times, func(i int) (time.Duration, error) { return timed(func() error { return f(i) }) })
}

func timed(f func() error) (time.Duration, error) {
	began := time.Now()
	err := f()
	return time.Since(began), err
}

// prose gives about that many bytes of text as people write it, with what JSON must escape, and never twice the same.
func prose(size int) string {
	words := strings.Split(`the of a and to in is that it for why does this loop run slower than "naïve" version, request. `+
		"`map[string]int` C:\\temp <b> & 5% größer 日本語 🙂 \n\n- \n\t{ } invoice deadline https://example.com/a?b=c", " ")
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(words[rand.N(len(words))] + " ")
	}
	return text.String() + "."
}
