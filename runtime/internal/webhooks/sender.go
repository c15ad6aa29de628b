package webhooks

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/types"
	"github.com/rs/zerolog"
)

// The outcomes of a delivery.
const (
	Delivered = "delivered"
	Failed    = "failed"
	// Abandoned is a failure after which there is no other try.
	Abandoned = "abandoned"
)

const (
	// parallel bounds one instance's deliveries, and timeout each of them.
	parallel = 128
	timeout  = 15 * time.Second
	// The pause after a failure doubles from firstPause to longestPause.
	firstPause   = 500 * time.Millisecond
	longestPause = time.Hour
	// A webhook is given up once it is that old, but only after leastTries, since it may have waited in line or for a start.
	giveUpAfter = 72 * time.Hour
	leastTries  = 10
	// pollEvery bounds how late a retry is, and gatherFor lets a busy sender ask the store for many at once.
	pollEvery = 250 * time.Millisecond
	gatherFor = 5 * time.Millisecond
	// storeTimeout bounds a call to the store, and closeTimeout each wait at the end.
	storeTimeout = 5 * time.Second
	closeTimeout = time.Second
)

// Options are what a [Sender] needs of its runtime.
type Options struct {
	Queue   store.WebhookQueue
	Deliver func(context.Context, types.Webhook) error
	// Lease is how long a silent instance keeps what it has taken.
	Lease time.Duration
	Log   zerolog.Logger
	// Observe, unless nil, hears the outcome of each delivery.
	Observe func(outcome string)
}

// Sender is one instance's deliveries.
type Sender struct {
	opts    Options
	rareLog zerolog.Logger
	woken   chan struct{}
	ended   chan store.Settlement
	// sending holds the deliveries in progress, and unsettled what the store has yet to hear. Both are by id, and Run's alone.
	sending   map[string]store.QueuedWebhook
	unsettled map[string]store.Settlement
	renewed   time.Time
}

// New makes a sender, which does nothing until [Sender.Run].
func New(opts Options) *Sender {
	return &Sender{
		opts: opts, rareLog: opts.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute}),
		woken: make(chan struct{}, 1), ended: make(chan store.Settlement, parallel),
		sending: map[string]store.QueuedWebhook{}, unsettled: map[string]store.Settlement{},
	}
}

// Wake says that a commit has added webhooks. It does not block.
func (s *Sender) Wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

// Run delivers until ctx ends. Deliveries in progress then get a second to finish.
func (s *Sender) Run(ctx context.Context) {
	deliveries, cut := context.WithCancel(context.WithoutCancel(ctx))
	defer cut()
	poll := time.NewTicker(min(pollEvery, s.opts.Lease/4))
	defer poll.Stop()
	for ctx.Err() == nil {
		s.renew()
		s.settle(ctx)
		s.take(ctx, deliveries)
		select {
		case settled := <-s.ended:
			s.end(settled)
		case <-s.woken:
		case <-poll.C:
		case <-ctx.Done():
		}
		if len(s.sending) > 0 {
			time.Sleep(gatherFor)
		}
		for range len(s.ended) {
			s.end(<-s.ended)
		}
	}
	last, cancel := context.WithTimeout(deliveries, 2*closeTimeout)
	defer cancel()
	for late := time.After(closeTimeout); len(s.sending) > 0; {
		select {
		case settled := <-s.ended:
			s.end(settled)
		case <-late:
			for _, h := range s.sending {
				s.end(store.Settlement{QueuedWebhook: h})
			}
		}
	}
	s.settle(last)
}

func (s *Sender) end(settled store.Settlement) {
	delete(s.sending, settled.ID)
	s.unsettled[settled.ID] = settled
}

func (s *Sender) renew() {
	if time.Since(s.renewed) >= s.opts.Lease/4 {
		s.renewed = time.Now()
		for id, h := range s.sending {
			s.unsettled[id] = store.Settlement{QueuedWebhook: h, After: s.opts.Lease.Milliseconds()}
		}
	}
}

func (s *Sender) settle(ctx context.Context) {
	if len(s.unsettled) == 0 {
		return
	}
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := s.opts.Queue.SettleWebhooks(limited, slices.Collect(maps.Values(s.unsettled))); err == nil {
		clear(s.unsettled)
	} else if ctx.Err() == nil {
		s.rareLog.Warn().Err(err).Msg("the store could not record deliveries of webhooks")
	}
}

// take starts deliveries, unless the store has yet to hear of the last ones, which it would give again.
func (s *Sender) take(ctx, deliveries context.Context) {
	if len(s.sending) == parallel || len(s.unsettled) > 0 {
		return
	}
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	taken, more, err := s.opts.Queue.TakeWebhooks(limited, parallel-len(s.sending), s.opts.Lease.Milliseconds())
	if err != nil && ctx.Err() == nil {
		s.rareLog.Warn().Err(err).Msg("the store could not give the webhooks that are due")
	}
	for _, h := range taken {
		if _, already := s.sending[h.ID]; !already {
			s.sending[h.ID] = h
			go func() { s.ended <- s.deliver(deliveries, h) }()
		}
	}
	if more {
		s.Wake()
	}
}

func (s *Sender) deliver(ctx context.Context, h store.QueuedWebhook) store.Settlement {
	err := s.call(ctx, h.Webhook)
	outcome := Delivered
	switch {
	case err == nil:
	case ctx.Err() != nil: // Run has returned
		return store.Settlement{}
	case h.Failures+1 >= leastTries && time.Since(time.UnixMilli(h.Time)) >= giveUpAfter:
		outcome = Abandoned
		s.opts.Log.Error().Err(err).Str("id", h.ID).Time("timestamp", time.UnixMilli(h.Time)).Bytes("webhook", h.Body).Msg("a webhook is given up")
	default:
		outcome = Failed
		h.Failures++
		s.rareLog.Warn().Err(err).Str("id", h.ID).Int("failures", h.Failures).Msg("a webhook was not delivered, and will be sent again")
	}
	if s.opts.Observe != nil {
		s.opts.Observe(outcome)
	}
	return store.Settlement{QueuedWebhook: h, Done: outcome != Failed, After: pause(h.Failures).Milliseconds()}
}

func (s *Sender) call(ctx context.Context, stored store.Webhook) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	h := types.Webhook{ID: stored.ID, Time: stored.Time}
	if err := json.Unmarshal(stored.Body, &h); err != nil {
		return fmt.Errorf("%w: %w", store.ErrDamaged, err)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return s.opts.Deliver(ctx, h)
}

// pause is up to a quarter shorter than its step, so that what failed together does not come back together.
func pause(failures int) time.Duration {
	step := min(firstPause<<min(max(failures-1, 0), 20), longestPause)
	return step - rand.N(step/4)
}

// WatchBacklog reports how many webhooks wait, and the age of the oldest, until ctx ends.
// It does so each second, or less often if counting takes long.
func WatchBacklog(ctx context.Context, queue store.WebhookQueue, report func(count int64, oldest time.Duration)) {
	const rest = 50
	for ctx.Err() == nil {
		began := time.Now()
		limited, cancel := context.WithTimeout(ctx, time.Minute)
		backlog, err := queue.WebhookBacklog(limited)
		cancel()
		if err == nil && backlog.Oldest == 0 {
			report(backlog.Count, 0)
		} else if err == nil {
			report(backlog.Count, max(time.Since(time.UnixMilli(backlog.Oldest)), 0))
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(max(rest*time.Since(began), time.Second), time.Minute)):
		}
	}
}
