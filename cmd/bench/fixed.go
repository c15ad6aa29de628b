//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

type fixedCmd struct {
	Streams  int           `default:"2000" help:"Streams, with one reader each."`
	Rate     int           `default:"50" help:"Tokens a second in each."`
	SSE      bool          `name:"sse" help:"Read over SSE, not WebSocket."`
	Agent    string        `enum:"demo,openai,openai-responses,anthropic,agui,ai-sdk" default:"demo" help:"Any but the demo talks to a paced mock on the load's core."`
	TLS      bool          `name:"tls" help:"That mock speaks HTTP/2 over TLS."`
	Postgres bool          `help:"Two instances and PostgreSQL on both cores, each reader on the instance that does not run its stream. CPU and memory are the instances' alone."`
	Window   time.Duration `default:"10s" help:"How long to measure."`
	Cold     bool          `help:"Count the first window from the first token, as the rows beside nginx do."`
	Repeats  int           `default:"1" help:"Windows to measure, one after the other."`
}

// Run prints a line for each window.
func (c *fixedCmd) Run(ctx context.Context, l *lab) error {
	if min(c.Streams, c.Rate, c.Repeats) < 1 || c.Window < time.Second {
		return errors.New("--streams, --rate and --repeats must be at least 1, and --window at least 1s")
	}
	return l.loaded(l.holdfast(ctx, setup{name: "fixed", agent: c.Agent, tls: c.TLS, postgres: c.Postgres}), func(d *load) error {
		d.sse, d.rate, d.tokens = c.SSE, c.Rate, c.Rate*(60+c.Repeats*int((c.Window+2*grace).Seconds()))
		if c.Cold {
			w, err := d.cold(ctx, c.Streams, c.Window)
			if err != nil {
				return err
			}
			fmt.Println(w)
			c.Repeats--
		}
		for settle := 2 * time.Second; c.Repeats > 0; settle, c.Repeats = 0, c.Repeats-1 {
			w, err := d.steady(ctx, c.Streams, settle, c.Window)
			if err != nil {
				return err
			}
			fmt.Println(w)
		}
		return nil
	})
}
