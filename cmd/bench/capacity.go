//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/bench/crowd"
)

// search finds a server's capacity. It learns from each trial where to begin the next.
type search struct {
	lab *lab
	// streams is a guess at first, and then the latest result.
	streams int
	known   bool
}

func (s *search) measure(ctx context.Context, t trial) (reading, error) {
	from, step := float64(s.streams)*0.93, 1.04
	switch {
	case t.probe && s.known: // another tuning is of interest only if it does better
		from, step = float64(s.streams)*1.06, 1.06
	case t.probe:
		from, step = float64(s.streams), 1.12
	}
	for ; from >= 10; from /= step * step * step {
		best, err := s.climb(ctx, t, from, step)
		if best.readers > 0 {
			s.streams, s.known = best.readers, true
		}
		if err != nil || best.readers > 0 || t.probe && s.known {
			return reading{Value: float64(best.readers * tokenRate), LoadBound: best.loadBound(), Detail: best.String()}, err
		}
	}
	return reading{}, fmt.Errorf("%w with 10 streams", errBehind)
}

// climb adds streams to one server until it fails, and gives the last window that passed, if any.
func (s *search) climb(ctx context.Context, t trial, streams, step float64) (best window, err error) {
	err = s.lab.loaded(t.start, func(d *load) error {
		for settle := 2 * time.Second; ; settle, streams = 500*time.Millisecond, streams*step+1 {
			w, err := d.steady(ctx, int(streams), settle, t.window)
			if errors.Is(err, errBehind) || errors.Is(err, crowd.ErrClosed) {
				note("    %d readers: %v", int(streams), err)
				return nil
			} else if err != nil {
				return err
			}
			note("    %v", w)
			if !w.passes() {
				best.loadCPU = max(best.loadCPU, w.loadCPU) // the step that failed shows who was at the limit
				return nil
			}
			best = w
		}
	})
	return best, err
}

// minute finds the capacity over a new server's first minute. It begins a step below what the
// windows showed, and tries one step more if that passes, or else steps down until one does.
func (s *search) minute(ctx context.Context, t trial) (reading, error) {
	const step = 1.1
	hold := func(streams float64) (w window, passes bool, err error) {
		err = s.lab.loaded(t.start, func(d *load) (err error) {
			w, err = d.cold(ctx, int(streams), time.Minute)
			return err
		})
		note("    %v", w)
		if errors.Is(err, errBehind) || errors.Is(err, crowd.ErrClosed) {
			return w, false, nil
		}
		return w, w.passes(), err
	}
	first := float64(s.streams) / step
	for streams := first; streams >= first/2; streams /= step {
		w, passes, err := hold(streams)
		if err != nil {
			return reading{}, err
		} else if !passes {
			continue
		}
		if streams == first {
			var higher window
			if higher, passes, err = hold(streams * step); passes {
				w = higher
			}
		}
		return reading{Value: float64(w.readers * tokenRate), LoadBound: w.loadBound(), Detail: w.String()}, err
	}
	return reading{}, fmt.Errorf("%w for a minute with %.0f streams", errBehind, first/2)
}
