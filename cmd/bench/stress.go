//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/bench/crowd"
	"golang.org/x/sync/errgroup"
)

type overloadCmd struct {
	Capacity int           `help:"The capacity in streams. The default is to look for it first."`
	Duration time.Duration `default:"20s" help:"How long each of the extra streams lasts."`
}

// Run holds half the capacity throughout, and for a time adds streams up to twice the capacity.
func (c *overloadCmd) Run(ctx context.Context, l *lab) error {
	start := l.holdfast(ctx, setup{name: "overload"})
	if c.Capacity <= 0 {
		s := search{lab: l, streams: 4000}
		if _, err := s.measure(ctx, trial{start: start, window: 2 * time.Second, probe: true}); err != nil {
			return err
		}
		c.Capacity = s.streams
	}
	return l.loaded(start, func(d *load) error {
		base, extra := c.Capacity/2, 2*c.Capacity-c.Capacity/2
		w, err := d.steady(ctx, base, 2*time.Second, 3*time.Second)
		if err != nil {
			return err
		}
		fmt.Println("before:", w)
		d.tokens = int(c.Duration.Seconds() * tokenRate)
		cancels, err := c.surge(ctx, d, extra)
		if err != nil {
			return err
		}
		fmt.Printf("all %d extra streams had their %d tokens, once and in order\n", extra, d.tokens)
		fmt.Printf("%d cancels: median %s, slowest %s\n", len(cancels), millis(median(cancels)), millis(slices.Max(cancels)))
		d.readers = base
		for fell := time.Now(); time.Since(fell) < time.Minute; {
			since := time.Since(fell)
			if w, err = d.observe(ctx, 2*time.Second); err != nil || w.passes() {
				fmt.Printf("from %.1f s after the last of them: %v\n", since.Seconds(), w)
				return err
			}
		}
		return fmt.Errorf("%w a minute after the load fell: %v", errBehind, w)
	})
}

// surge runs the extra streams to their end. Meanwhile it times cancels, and prints how the server does.
func (c *overloadCmd) surge(ctx context.Context, d *load, extra int) (cancels []time.Duration, err error) {
	u, err := dialUser(ctx, d.server.target(0))
	if err != nil {
		return nil, err
	}
	var prober errgroup.Group
	over := make(chan struct{})
	prober.Go(func() error {
		defer u.Reset()
		for i := 0; ; i++ {
			took, err := u.timeCancel(fmt.Sprint("cancel", i))
			if cancels = append(cancels, took); err != nil {
				return err
			}
			select {
			case <-over:
				return nil
			case <-time.After(500 * time.Millisecond):
			}
		}
	})
	began := time.Now()
	err = d.spread(ctx, extra, func(int) error { return d.addStream() })
	for err == nil && d.Finished < extra {
		const every = 2 * time.Second
		d.Measure(time.Time{}, time.Now().Add(time.Hour)) // whatever arrives, whenever it was due
		from, before := time.Now(), d.Tokens
		err = d.Run(ctx, from.Add(every), func() bool { return d.Finished == extra })
		_, resident := usage(d.server.counted)
		fmt.Printf("%3.0f s: %d streams, %.0f tokens/s, p99 %d ms, %.0f MiB\n", time.Since(began).Seconds(), d.Streaming-d.Finished,
			float64(d.Tokens-before)/time.Since(from).Seconds(), d.Delay.ValueAtPercentile(99)/1000, resident/(1<<20))
		if time.Since(began) > time.Minute+10*c.Duration {
			err = errors.Join(err, fmt.Errorf("%w: %d streams never ended", errBehind, extra-d.Finished))
		}
	}
	close(over)
	err = errors.Join(err, prober.Wait())
	return cancels, err
}

type stalledCmd struct {
	Readers int           `default:"1000" help:"Readers that stop reading."`
	Rate    int           `default:"2000" help:"Tokens a second in the one stream."`
	Window  time.Duration `default:"5s" help:"How long each measurement lasts."`
	Repeats int           `default:"6" help:"Windows with and without them."`
}

// Run follows one fast stream with a healthy reader, alone and then beside the stalled ones.
func (c *stalledCmd) Run(ctx context.Context, l *lab) error {
	if min(c.Readers, c.Rate, c.Repeats) < 1 || c.Window < time.Second {
		return errors.New("--readers, --rate and --repeats must be at least 1, and --window at least 1s")
	}
	for _, stalled := range []int{0, c.Readers} {
		err := l.loaded(l.holdfast(ctx, setup{name: "stalled"}), func(d *load) error {
			d.rate, d.tokens = c.Rate, c.Rate*(10+c.Repeats*int((c.Window+2*grace).Seconds()))
			err := d.connect(ctx, stalled, func(int) crowd.Script {
				script := d.server.attach(sessionName(0))
				script.Stall, script.Deaf = true, true
				return script
			})
			if err == nil {
				err = d.await(ctx, time.Minute, func() bool { return d.Acked == stalled })
			}
			for i := 0; i < c.Repeats && err == nil; i++ {
				var w window
				if w, err = d.steady(ctx, 1, 0, c.Window); err == nil {
					fmt.Printf("%d stalled, window %d: %v\n", stalled, i+1, w)
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
