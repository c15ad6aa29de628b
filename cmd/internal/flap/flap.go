// Package flap drives servers with clients whose links keep failing, and checks
// that Holdfast's promises hold all the same. docs/flap.md is its manual.
package flap

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	"golang.org/x/sync/errgroup"
)

// Fault is something that flap does to its own instances.
type Fault string

// The faults.
const (
	// Kill is SIGKILL to one instance, and a new start.
	Kill Fault = "kill"
	// Pause is SIGSTOP to one instance, for longer than its lease.
	Pause Fault = "pause"
	// Roll is SIGTERM and a new start, to each instance in turn.
	Roll Fault = "roll"
)

// Config describes a run. The flags of `holdfast flap` explain its fields.
type Config struct {
	// URLs are the user's servers. With none, flap runs Instances of Program.
	URLs, MetricsURLs, Tokens []string
	Program, Store            string
	Instances                 int
	Lease, Drain              time.Duration
	Faults                    []Fault
	FaultEvery                time.Duration

	Seed                       uint64
	Clients, Sessions, Prompts int
	Lifetime, Think            time.Duration
	// The run winds down once Duration, Drops and Kills are all reached.
	Duration     time.Duration
	Drops, Kills int64
	Patience     time.Duration
	Watch        time.Duration
	Keep         bool
	// Flags are further flags of its own instances.
	Flags []string
	// Audited, if set, gets each session's log once it has been checked, from any goroutine.
	Audited func(sessionID string, events []json.RawMessage)
	// Progress hears several times a second how far the run is, from 0 to 1.
	Progress func(done float64, status string)
}

type run struct {
	Config
	dir   string
	fleet fleet
	tally *tally
	// sessions holds, as keys, each *session that is not yet deleted.
	sessions    sync.Map
	ending      atomic.Bool
	lastTrouble atomic.Pointer[error]
	// spawn starts work that the run waits for. Its error ends the run.
	spawn func(func() error)
}

// Run runs flap to its end, or until ctx ends. It gives a report if any client
// was started. A broken invariant is a [*logcheck.Violation].
func Run(ctx context.Context, config Config) (report *Report, err error) {
	r := &run{Config: config, tally: newTally(config)}
	r.fleet.urls, r.fleet.metrics = config.URLs, config.MetricsURLs
	if len(r.Tokens) == 0 {
		r.Tokens = []string{""}
	}
	if len(r.URLs) == 0 {
		if r.dir, err = os.MkdirTemp("", "holdfast-flap-"); err != nil {
			return nil, err
		}
		defer func() {
			r.fleet.kill()
			if report != nil && (r.Keep || err != nil && ctx.Err() == nil) {
				report.Directory = r.dir
			} else {
				err = errors.Join(err, os.RemoveAll(r.dir))
			}
		}()
	}
	if err := r.prepare(ctx); err != nil {
		return nil, err
	}
	err = r.drive(ctx)
	report = r.tally.finish()
	if err != nil {
		report.Error = err.Error()
		report.Violation, _ = errors.AsType[*logcheck.Violation](err)
	}
	report.Undeleted = r.cleanUp(context.WithoutCancel(ctx), report.Violation)
	return report, err
}

// prepare starts flap's own instances, or makes sure that the user's are safe to load.
func (r *run) prepare(ctx context.Context) error {
	if len(r.URLs) == 0 {
		r.Tokens = []string{""}
		r.fleet = fleet{urls: make([]string, r.Instances), metrics: make([]string, r.Instances), own: make([]*instance.Process, r.Instances)}
		for i := range r.Instances {
			if err := r.start(ctx, i, false); err != nil {
				return err
			}
		}
	}
	for _, url := range r.MetricsURLs {
		if _, err := instance.Scrape(ctx, url); err != nil {
			return fmt.Errorf("--metrics-url: %w", err)
		}
	}
	for _, url := range r.URLs {
		asking, cancel := context.WithTimeout(ctx, 10*time.Second)
		hello, err := client.Target{URL: url, Token: r.Tokens[0]}.Hello(asking)
		cancel()
		if refused, ok := errors.AsType[*protocol.Error](err); ok && refused.Code == protocol.Unauthorized {
			return tokenError(err)
		} else if err != nil {
			return fmt.Errorf("no Holdfast server answers at %s: %w", url, err)
		} else if hello.Auth == "required" {
			return tokenError(errors.New(url + " needs a token"))
		} else if err := checkAgent(hello.Agent); err != nil {
			return err
		}
	}
	return nil
}

// drive runs the clients and their audits, beside the faults and the watch, until the first error.
func (r *run) drive(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	var work, background sync.WaitGroup
	guard := func(f func() error) func() {
		return func() {
			if err := f(); err != nil {
				stop(err)
			}
		}
	}
	r.spawn = func(f func() error) { work.Go(guard(f)) }
	r.tally.begin()
	rooms := make([]room, r.Sessions)
	for i := range rooms {
		rooms[i].token = r.Tokens[i%len(r.Tokens)]
	}
	for i := range r.Clients {
		u := &user{run: r, room: &rooms[i%len(rooms)], random: rand.New(rand.NewPCG(r.Seed, uint64(i)+2))}
		r.spawn(func() error { return u.work(ctx) })
	}
	background.Go(guard(func() error { return r.disturb(ctx) }))
	background.Go(guard(func() error { return r.supervise(ctx) }))
	background.Go(func() { r.watch(ctx) })
	work.Wait()
	err := context.Cause(ctx)
	stop(nil)
	background.Wait()
	return err
}

// supervise shows progress, winds the run down at its goals, and fails one that gets nowhere.
func (r *run) supervise(ctx context.Context) error {
	var endingSince time.Time
	for sleep(ctx, 100*time.Millisecond) {
		done, status, silence := r.tally.progress(&r.Config)
		if done >= 1 && !r.ending.Swap(true) {
			endingSince = time.Now()
		}
		r.Progress(done, status)
		// At the end an audit names the cause better, and takes its own Patience to do so.
		if done < 1 && silence > r.Patience || done >= 1 && min(silence, time.Since(endingSince)) > 2*r.Patience {
			return r.stuck()
		}
	}
	return nil
}

func (r *run) stuck() error {
	trouble := cmp.Or(r.lastTrouble.Load(), new(errors.New("none")))
	return fmt.Errorf("no progress for %s (--patience); the last trouble was: %w", r.Patience, *trouble)
}

// cleanUp deletes what a run that ended early has left on a store that is not
// flap's own, but for the evidence. It returns how many sessions it could not.
func (r *run) cleanUp(ctx context.Context, violation *logcheck.Violation) int64 {
	if len(r.URLs) == 0 && r.Store == "" {
		return 0
	}
	ctx, cancel := context.WithTimeout(ctx, min(r.Patience, 10*time.Second))
	defer cancel()
	var left atomic.Int64
	var deletes errgroup.Group
	deletes.SetLimit(16)
	for key := range r.sessions.Range {
		if s := key.(*session); len(s.prompts) > 0 && (violation == nil || violation.SessionID != s.id) {
			deletes.Go(func() error {
				if r.forget(ctx, s) != nil {
					left.Add(1)
				}
				return nil
			})
		}
	}
	_ = deletes.Wait() // none fails
	return left.Load()
}
