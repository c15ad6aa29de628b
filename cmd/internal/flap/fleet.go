package flap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
)

// fleet is the servers under test: those of the user, or instances of flap's own.
type fleet struct {
	mu   sync.Mutex
	urls []string // "" for an instance that is down
	// own is used by one goroutine at a time: Run, then the faults, then Run again.
	own     []*instance.Process
	metrics []string
}

// pick gives the URL of any server that is up, or "".
func (f *fleet) pick(random *rand.Rand) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	first := random.IntN(len(f.urls))
	return cmp.Or(slices.Concat(f.urls[first:], f.urls[:first])...)
}

func (f *fleet) set(i int, url, metrics string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.urls[i], f.metrics[i] = url, metrics
}

func (f *fleet) metricsURLs() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.metrics)
}

func (f *fleet) kill() {
	for _, p := range f.own {
		if p != nil {
			p.Kill()
		}
	}
}

// start starts instance i. With retry, it waits out a database that is away.
func (r *run) start(ctx context.Context, i int, retry bool) error {
	command := instance.Command{
		Args: slices.Concat(instance.Serve(r.Program, r.Watch > 0), r.Flags, []string{"--lease", r.Lease.String(), "--drain", r.Drain.String()}),
		Env:  []string{"HOLDFAST_STORE=" + cmp.Or(r.Store, filepath.Join(r.dir, "store"))},
		Log:  filepath.Join(r.dir, fmt.Sprintf("instance-%d.log", i)),
	}
	for began := time.Now(); ; {
		p, err := command.Start(ctx)
		if err == nil {
			r.fleet.own[i] = p
			r.fleet.set(i, p.URL, p.Metrics)
			return nil
		}
		if !retry || time.Since(began) > r.Patience || !sleep(ctx, 500*time.Millisecond) {
			return err
		}
	}
}

// disturb harms flap's own instances, one fault at a time, until the run winds
// down. It fails if an instance ends by itself.
func (r *run) disturb(ctx context.Context) error {
	random := rand.New(rand.NewPCG(r.Seed, 1))
	for n, next := 0, time.Now().Add(r.FaultEvery); sleep(ctx, 50*time.Millisecond); {
		for _, p := range r.fleet.own {
			select {
			case <-p.Exited:
				return p.Failure()
			default:
			}
		}
		if len(r.Faults) == 0 || r.ending.Load() || time.Now().Before(next) {
			continue
		}
		fault := r.Faults[n%len(r.Faults)]
		if err := r.inject(ctx, fault, random.IntN(len(r.fleet.own))); err != nil {
			return fmt.Errorf("%s: %w", fault, err)
		}
		r.tally.count(r.tally.report.Faults, string(fault))
		n, next = n+1, time.Now().Add(time.Duration((0.5+random.Float64())*float64(r.FaultEvery)))
	}
	return nil
}

func (r *run) inject(ctx context.Context, fault Fault, victim int) error {
	switch fault {
	case Kill:
		r.fleet.set(victim, "", "")
		r.fleet.own[victim].Kill()
		return r.start(ctx, victim, r.Store != "")
	case Pause:
		return r.fleet.own[victim].Pause(ctx, r.Lease*3/2)
	}
	for i, p := range r.fleet.own {
		draining, cancel := context.WithTimeoutCause(ctx, r.Drain+r.Patience, errors.New("the server does not end after SIGTERM"))
		err := p.Terminate(draining) // clients still come to it meanwhile, as from a slow load balancer
		cancel()
		r.fleet.set(i, "", "")
		if err == nil {
			err = r.start(ctx, i, r.Store != "")
		}
		if err != nil {
			return err
		}
	}
	return nil
}
