package maintenance

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// The bounds that keep live streams from noticing compaction and retention.
const (
	// Every is how often the indexes are asked for work.
	Every = time.Second
	// choreSessions bounds the sessions that are looked at together.
	choreSessions = 64
	// choreBytes ends what housekeeping adds to one commit. A removed block counts as removalBytes.
	choreBytes   = 512 << 10
	removalBytes = 256
	// After each commit housekeeping rests for a multiple of the time that it
	// worked: idleRest, or loadedRest while deltas are delayed, but maxRest at most.
	idleRest   = 2
	loadedRest = 50
	maxRest    = 5 * time.Second
	// retryDamagedAfter is how long a session is left alone that cannot be read.
	retryDamagedAfter = time.Hour
)

// Options are what a [Housekeeper] needs of its runtime.
type Options struct {
	Store store.Store
	// Retention is how long ended runs are kept, or 0 for ever.
	Retention time.Duration
	// Submit sends an action to the next commit, and calls done once with its answer.
	Submit func(key store.Key, a machine.Action, done func(protocol.Answer))
	// Loaded reports whether deltas are being delayed, and Draining whether the runtime is shutting down.
	Loaded, Draining func() bool
	// LogDamage hears of a session that cannot be read.
	LogDamage func(store.Key, error)
}

// Housekeeper compacts logs and applies retention. It reads and compresses on its
// own goroutine, and leaves to the committer only an action, which is refused if
// the log has been rewritten meanwhile. So any number of instances may do this at once.
type Housekeeper struct {
	opts   Options
	packer eventlog.Packer
	// damaged holds the sessions to pass over, which would else block the head of an index.
	damaged      map[store.Key]bool
	damagedSince time.Time

	chores []chore
	size   int
	// began is the end of the last rest, and progress says that a chore took effect since the last scan.
	began    time.Time
	progress bool
}

// New makes a housekeeper, for one goroutine to use.
func New(opts Options) *Housekeeper {
	return &Housekeeper{opts: opts, damaged: map[store.Key]bool{}, began: time.Now()}
}

// Work does all that is due, and rests between its commits. Call it at the interval [Every].
func (h *Housekeeper) Work(ctx context.Context) {
	if time.Since(h.damagedSince) > retryDamagedAfter {
		clear(h.damaged)
		h.damagedSince = time.Now()
	}
	h.progress = true
	for h.progress && ctx.Err() == nil && !h.opts.Draining() {
		h.progress, h.began = false, time.Now()
		if h.opts.Retention > 0 {
			for _, s := range h.due(ctx, store.Oldest, -h.opts.Retention.Milliseconds()) {
				h.retain(ctx, s)
			}
			h.flush(ctx)
		}
		h.Compact(ctx, 0)
	}
}

func basisOf(s logread.Snapshot) machine.Basis {
	b := machine.Basis{Log: s.Log, Floor: s.State.Floor, Packed: s.State.Packed, Next: s.Next, Seq: s.Next - 1, Time: s.Time}
	if r := s.State.Run; r != nil {
		b.Seq, b.Time = r.Seq, r.Started
	}
	return b
}

// chore is an action that waits for the next flush.
type chore struct {
	key store.Key
	machine.Action
}

// due reads the first sessions whose time in an index has come. After an error, the next tick asks again.
func (h *Housekeeper) due(ctx context.Context, index store.Index, offset int64) (sessions []logread.Snapshot) {
	ctx, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
	defer cancel()
	keys, _ := h.opts.Store.Scan(ctx, index, offset, choreSessions+len(h.damaged))
	keys = slices.DeleteFunc(keys, func(key store.Key) bool { return h.damaged[key] })
	if len(keys) == 0 {
		return nil
	}
	records, errs := logread.ReadRecords(ctx, h.opts.Store, keys)
	for i, key := range keys {
		s, err := logread.Snapshot{}, errs[i]
		if err == nil {
			s, err = logread.NewSnapshot(h.opts.Store, store.Listed{Key: key, Record: records[i]})
		}
		if err != nil {
			h.setAside(key, err)
		} else if s.Record.Times[index] != 0 {
			sessions = append(sessions, s)
		}
	}
	return sessions
}

// setAside passes over a session from now on, if err says that it is damaged.
func (h *Housekeeper) setAside(key store.Key, err error) {
	if errors.Is(err, store.ErrDamaged) {
		h.damaged[key], h.progress = true, true
		h.opts.LogDamage(key, err)
	}
}

// add puts an action, which writes about size bytes, into the next flush.
func (h *Housekeeper) add(ctx context.Context, key store.Key, a machine.Action, size int) {
	h.chores = append(h.chores, chore{key, a})
	h.size += size
	if h.size >= choreBytes {
		h.flush(ctx)
	}
}

// flush commits the chores, and then rests.
func (h *Housekeeper) flush(ctx context.Context) {
	chores := h.chores
	h.chores, h.size = nil, 0
	if len(chores) == 0 || ctx.Err() != nil {
		return
	}
	var applied atomic.Bool
	answered := make(chan struct{}, len(chores))
	for _, c := range chores {
		h.opts.Submit(c.key, c.Action, func(answer protocol.Answer) {
			applied.CompareAndSwap(false, answer.Error == nil)
			answered <- struct{}{}
		})
	}
	for range chores {
		select {
		case <-answered:
		case <-ctx.Done():
			return
		}
	}
	h.progress = h.progress || applied.Load()
	worked := time.Since(h.began)
	rest := worked * idleRest
	if h.opts.Loaded() {
		rest = worked * loadedRest
	}
	select {
	case <-time.After(min(rest, maxRest)):
	case <-ctx.Done():
	}
	h.began = time.Now()
}
