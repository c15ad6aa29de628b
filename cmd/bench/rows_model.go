//go:build linux

package main

import (
	"context"
	"time"
)

// modelRows are those of a model's stream.
func (l *lab) modelRows(ctx context.Context) []*row {
	nginx := func(secure bool, m measure) *side {
		return &side{Name: "nginx", start: l.nginx(ctx, secure), measure: m}
	}
	ours, peer := l.ours(ctx, setup{name: "token", agent: "openai"}, l.tokenCPU), nginx(false, l.tokenCPU)
	return []*row{
		{Name: "token", Title: "CPU for a token of 1,000 model streams", Unit: "µs", Less: true, Least: 1, Goal: 2, Ours: ours, Peer: peer},
		{
			Name: "tls", Title: "The same, over TLS", Unit: "µs", Less: true, Least: 1, Goal: 2,
			Ours: l.ours(ctx, setup{name: "tls", agent: "openai", tls: true}, l.tokenCPU), Peer: nginx(true, l.tokenCPU),
		},
		{
			Name: "peak", Title: "Peak memory with 1,000 model streams", Unit: "MiB", Less: true, Absolute: true, Least: 150, Goal: 100,
			Ours: ours, Peer: peer, of: func(r reading) float64 { return r.Peak },
		},
		{
			Name: "tail", Title: "p99 delay of 100 model streams", Unit: "ms", Less: true, Least: 1.0 / 3, Goal: 1 / 1.5,
			Ours: l.ours(ctx, setup{name: "tail", agent: "openai"}, l.tail), Peer: nginx(false, l.tail),
		},
	}
}

// fromCold measures streams from a new server's first token on, for two windows.
func (l *lab) fromCold(ctx context.Context, t trial, streams int, of func(window) float64) (r reading, err error) {
	err = l.loaded(t.start, func(d *load) error {
		w, err := d.cold(ctx, streams, 2*t.window)
		r = reading{Value: of(w), Peak: w.peak / (1 << 20), LoadBound: w.loadBound(), Late: !w.passes(), Detail: w.String()}
		return err
	})
	return r, err
}

func (l *lab) tokenCPU(ctx context.Context, t trial) (reading, error) {
	return l.fromCold(ctx, t, 1000, window.tokenCPU)
}

func (l *lab) tail(ctx context.Context, t trial) (reading, error) {
	return l.fromCold(ctx, t, 100, func(w window) float64 { return float64(w.p99) / float64(time.Millisecond) })
}
