//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

type wideCmd struct {
	Rows    []string `enum:"prompt,cancel,replay,list,auth,agents,postgres,restart" default:"prompt,cancel,replay,list,auth,agents,postgres,restart" help:"What to time."`
	Scale   float64  `default:"1" help:"Multiplies every size."`
	Repeats int      `default:"31" help:"Timings behind each median of a quick operation."`
}

// subject is something to time at two sizes.
type subject struct {
	row          string
	small, large int
	setup        setup
	// run notes what it finds at size n, with the same labels at each size.
	run func(w *wide, ctx context.Context, n int) error
}

// wide is one subject at one size, on a server of its own.
type wide struct {
	*lab
	*server
	repeats        int
	labels, values []string
}

func subjects() []subject {
	all := []subject{
		{"prompt", 10, 100, setup{}, (*wide).prompt},
		{"cancel", 100, 1000, setup{}, (*wide).cancel},
		{"replay", 10, 100, setup{}, (*wide).replay},
		{"list", 1000, 100_000, setup{}, (*wide).list},
		{"auth", 10, 100, setup{}, (*wide).auth},
		{"restart", 100, 1000, setup{}, (*wide).recover},
	}
	for _, agent := range []string{"demo", "openai", "anthropic", "agui"} {
		all = append(all, subject{"agents", 20, 200, setup{agent: agent}, (*wide).agent})
	}
	counting := setup{postgres: true, settings: []string{"shared_preload_libraries=pg_stat_statements"}}
	return append(all,
		subject{"postgres", 10, 100, setup{postgres: true}, (*wide).prompt},
		subject{"postgres", 100, 1000, setup{postgres: true}, (*wide).cancel},
		subject{"postgres", 10, 100, setup{postgres: true}, (*wide).replay},
		subject{"postgres", 1000, 10_000, counting, (*wide).idleQueries})
}

// Run prints a Markdown table, a few lines at a time. A subject that fails does not stop the others.
func (c *wideCmd) Run(ctx context.Context, l *lab) (failures error) {
	if c.Scale <= 0 || c.Repeats < 1 {
		return errors.New("--scale and --repeats must be above 0")
	}
	fmt.Println("| | what | small n | | large n | |\n| --- | --- | --- | --- | --- | --- |")
	for _, s := range subjects() {
		if slices.Contains(c.Rows, s.row) && ctx.Err() == nil {
			if err := c.time(ctx, l, s); err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s: %w", cmp.Or(s.setup.agent, s.row), err))
			}
		}
	}
	return errors.Join(failures, ctx.Err())
}

func (c *wideCmd) time(ctx context.Context, l *lab, s subject) error {
	var sizes [2]int
	var results [2]wide
	s.setup.name = s.row
	for i, n := range []int{s.small, s.large} {
		sizes[i] = max(int(float64(n)*c.Scale), 2)
		err := l.with(l.holdfast(ctx, s.setup), func(server *server) error {
			results[i] = wide{lab: l, server: server, repeats: c.Repeats}
			return s.run(&results[i], ctx, sizes[i])
		})
		if err != nil {
			return err
		}
	}
	for i, label := range results[0].labels {
		fmt.Printf("| %s | %s | %d | %s | %d | %s |\n", cmp.Or(s.setup.agent, s.row), label, sizes[0], results[0].values[i], sizes[1], results[1].values[i])
	}
	return nil
}

func (w *wide) found(label, value string) {
	w.labels, w.values = append(w.labels, label), append(w.values, value)
}

// repeat notes the median of some timings.
func (w *wide) repeat(label string, times int, f func(i int) (time.Duration, error)) error {
	took := make([]time.Duration, times)
	for i := range took {
		var err error
		if took[i], err = f(i); err != nil {
			return fmt.Errorf("%s: %w", label, err)
		}
	}
	w.found(label, millis(median(took)))
	return nil
}

func timed(f func() error) (time.Duration, error) {
	began := time.Now()
	err := f()
	return time.Since(began), err
}

// as runs f with a new user of the first instance.
func (w *wide) as(ctx context.Context, f func(user) error) error {
	u, err := dialUser(ctx, w.target(0))
	if err != nil {
		return err
	}
	defer u.Reset()
	return f(u)
}
