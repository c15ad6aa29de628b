package runtime

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/admission"
	"github.com/holdfast-gateway/holdfast/runtime/internal/budget"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/files"
	"github.com/holdfast-gateway/holdfast/runtime/internal/listing"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/internal/maintenance"
	"github.com/holdfast-gateway/holdfast/runtime/internal/pacing"
	"github.com/holdfast-gateway/holdfast/runtime/internal/vetting"
	"github.com/holdfast-gateway/holdfast/runtime/internal/webhooks"
	"github.com/holdfast-gateway/holdfast/runtime/logqueue"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/rs/zerolog"
)

var errStopped = protocol.Errorf(protocol.Unavailable, "the server is restarting; try again")

// Runtime is one instance's runs and readers. Its methods may be called at once.
type Runtime struct {
	cfg    Config
	agents roster
	rules  machine.Rules
	// vetting is nil unless there is a hook.
	vetting *vetting.Lines
	// id tells this instance's leases from those of others, and from those of its own earlier lives.
	id     string
	shared SharedStore // nil unless the store is one
	// rareLog is for faults that repeat at each poll.
	rareLog  zerolog.Logger
	logQueue *logqueue.Queue

	// writing is held across each Update of the store: the committer's, and those of forks.
	writing sync.Mutex

	mu       sync.Mutex
	sessions map[Key]*session
	// resting lists the sessions that are in memory only for their recent events.
	resting []restingSession

	recent    eventlog.Recent
	lists     *listing.Hub
	schedule  *pacing.Schedule[*session]
	refreshes refreshQueue
	admission *admission.Counter
	memory    *budget.Budget
	files     *files.Writer
	webhooks  *webhooks.Sender // nil unless Config.Webhooks is set

	// The stages of a shutdown: no new run, no new step or tool, no new command.
	draining, stopping, closed atomic.Bool
	closeOnce                  sync.Once
	// stopped ends the committer, and cancel the other loops.
	stopped                   chan struct{}
	cancel                    context.CancelFunc
	committer, loops, working sync.WaitGroup
}

// Start starts a runtime, which goes on with the runs that the store holds unfinished.
func Start(cfg Config) (*Runtime, error) {
	if cfg.Store == nil {
		return nil, errors.New("runtime.Config needs a Store")
	}
	agents, err := newRoster(cfg.WithDefaults())
	if err != nil {
		return nil, err
	}
	var logQueue *logqueue.Queue
	cfg.Log, logQueue = logqueue.New(cfg.Log)
	rt := &Runtime{
		cfg: cfg.WithDefaults(), agents: agents, id: rand.Text()[:12], logQueue: logQueue,
		rareLog:  cfg.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute}),
		sessions: map[Key]*session{}, schedule: pacing.New[*session](), stopped: make(chan struct{}),
		recent: eventlog.Recent{Limit: eventlog.RecentBytes}, lists: listing.NewHub(),
	}
	rt.admission, rt.memory = admission.New(rt.cfg.MaxRuns, rt.cfg.MaxRunsPerUser), budget.New(rt.cfg.MaxMemoryPerUser)
	rt.files = files.NewWriter(files.Options{Store: cfg.Store, FileBytes: int64(rt.cfg.Limits.FileBytes), SpaceBytes: rt.cfg.MaxSpaceFileBytes, Do: rt.do})
	rt.refreshes.signal = make(chan struct{}, 1)
	rt.shared, _ = cfg.Store.(SharedStore)
	ctx, cancel := context.WithCancel(context.Background())
	rt.cancel = cancel
	listed, all := agents.names()
	rt.rules = rt.cfg.rules(listed)
	if cfg.Hook != nil {
		rt.vetting = vetting.New(ctx, vetting.Options{
			Hook: cfg.Hook, Timeout: rt.cfg.HookTimeout, Listed: listed, All: all, PromptBytes: rt.cfg.Limits.PromptBytes,
			Read: rt.withView, Submit: rt.submit, Log: rt.rareLog,
		})
	}
	if rt.shared == nil {
		// No lease can be a living owner's, so none is waited for.
		keys, err := cfg.Store.Scan(ctx, store.Due, store.Never, math.MaxInt32)
		if err != nil {
			cancel()
			return nil, fmt.Errorf("finding unfinished runs: %w", err)
		}
		for _, key := range keys {
			rt.submit(key, machine.Tick{}, nil)
		}
	} else {
		rt.loops.Go(func() { rt.watch(ctx) })
		rt.loops.Go(func() { rt.renewLeases(ctx) })
	}
	rt.startWebhooks(ctx)
	rt.committer.Go(func() { (&committer{rt: rt}).run(rt.stopped) })
	rt.loops.Go(func() { rt.keepRefreshing(ctx) })
	rt.loops.Go(func() { every(ctx, pollEvery, func() { rt.pollDue(ctx) }) })
	rt.loops.Go(func() { rt.admitWaiting(ctx) })
	rt.lists.Poll(ctx, cfg.Store) // where the first watcher starts from
	rt.loops.Go(func() { rt.lists.Run(ctx, cfg.Store) })
	housekeeping := maintenance.New(rt.maintenanceOptions())
	rt.loops.Go(func() { every(ctx, maintenance.Every, func() { housekeeping.Work(ctx) }) })
	rt.loops.Go(func() { every(ctx, maintenance.Every, rt.forget) })
	return rt, nil
}

func (rt *Runtime) startWebhooks(ctx context.Context) {
	cfg := &rt.cfg
	if cfg.Webhooks == nil {
		return
	}
	rt.webhooks = webhooks.New(webhooks.Options{Queue: cfg.Store, Deliver: cfg.Webhooks, Lease: cfg.Lease, Log: cfg.Log, Observe: cfg.Observer.WebhookSent})
	rt.loops.Go(func() { rt.webhooks.Run(ctx) })
	if report := cfg.Observer.WebhookBacklog; report != nil {
		rt.loops.Go(func() { webhooks.WatchBacklog(ctx, cfg.Store, report) })
	}
}

func (rt *Runtime) maintenanceOptions() maintenance.Options {
	return maintenance.Options{
		Store: rt.cfg.Store, Retention: rt.cfg.Retention,
		Submit: rt.submit, Loaded: rt.schedule.Loaded, Draining: rt.draining.Load, LogDamage: rt.logDamage,
	}
}

// Limits are [Config].Limits, with their defaults.
func (rt *Runtime) Limits() protocol.Limits { return rt.cfg.Limits }

// Hold is memory that counts against a user's budget, [Config].MaxMemoryPerUser.
// Resize it to what a read gave, and Release it once that has been sent. The nil Hold counts nothing.
type Hold = budget.Hold

// Reserve waits until the user has room for one more read of a log or of the session
// list, or ctx ends. [Turn.History] reserves by itself; for others, a transport does.
func (rt *Runtime) Reserve(ctx context.Context, user string) (*Hold, error) {
	if rt.admission.IsExempt(user) {
		return nil, nil
	}
	return rt.memory.Reserve(ctx, user)
}

// Exempt frees a user from the limits for each user. A gateway with no Auth does this for its one user.
func (rt *Runtime) Exempt(user string) { rt.admission.Exempt(user) }

// Ready fails while the runtime drains, cannot reach its store, or finds
// that a newer version has migrated it.
func (rt *Runtime) Ready(ctx context.Context) error {
	if rt.draining.Load() {
		return errors.New("the server is draining")
	}
	if err := rt.cfg.Store.Ping(ctx); errors.Is(err, store.ErrFormat) {
		return store.ErrFormat
	} else if err != nil {
		return errors.New("the store cannot be reached")
	}
	return nil
}

// Drain starts no more runs, and returns when none executes here or ctx ends.
// Commands and readers are still served; prompts are queued. With a [SharedStore]
// each run is handed over as soon as its step or its tools have finished.
func (rt *Runtime) Drain(ctx context.Context) {
	rt.draining.Store(true)
	for rt.admission.Count() > 0 {
		select {
		case <-ctx.Done():
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Close stops the runtime at once, and cleanly: runs that still execute go on at
// the next start, or on another instance, and that counts as no crash. It leaves
// behind only an agent or a tool that ignores its context for a second.
func (rt *Runtime) Close() {
	rt.closeOnce.Do(func() {
		rt.draining.Store(true)
		rt.stopping.Store(true)
		rt.cancel()
		rt.loops.Wait()
		rt.closed.Store(true)
		rt.releaseAll()
		close(rt.stopped)
		rt.committer.Wait()
		rt.eachSession(func(s *session) {
			for _, in := range s.pending {
				if in.done != nil {
					in.done(protocol.Refusal(errStopped))
				}
			}
			s.flushDraftLocked()
			s.pending = nil
		})
		if rt.vetting != nil {
			rt.vetting.Wait()
		}
		waitAtMost(&rt.working, time.Second)
		rt.logQueue.Flush()
	})
}

// releaseAll stops each execution, and commits what is pending with the end of each lease.
func (rt *Runtime) releaseAll() {
	var released sync.WaitGroup
	rt.eachSession(func(s *session) {
		if s.exec == nil && len(s.pending) == 0 && !s.committing {
			return
		}
		rt.stopExecutionLocked(s)
		released.Add(1)
		rt.enqueueLocked(s, pendingInput{Input: machine.Input{Action: machine.Release{}}, done: func(protocol.Answer) { released.Done() }})
	})
	waitAtMost(&released, 2*logread.StoreTimeout)
}

func waitAtMost(group *sync.WaitGroup, limit time.Duration) {
	done := make(chan struct{})
	go func() {
		group.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}
