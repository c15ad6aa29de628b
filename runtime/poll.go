package runtime

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// every calls do at intervals until ctx ends.
func every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			do()
		}
	}
}

// pollDue attends to deadlines that have passed, to leases that have run out, and to runs that nobody executes.
func (rt *Runtime) pollDue(ctx context.Context) {
	const batch = 4096
	if rt.draining.Load() {
		return
	}
	limited, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
	defer cancel()
	keys, _ := rt.cfg.Store.Scan(limited, store.Due, 0, batch) // the next poll asks again
	rt.tickAll(keys)
}

// admitWaiting has the sessions that wait ask again as places come free, until ctx ends.
func (rt *Runtime) admitWaiting(ctx context.Context) {
	for ctx.Err() == nil && !rt.draining.Load() {
		if keys := rt.admission.Next(); len(keys) > 0 {
			rt.tickAll(keys)
			continue // some may have been cancelled meanwhile, and left their places free
		}
		select {
		case <-ctx.Done():
		case <-rt.admission.Freed():
		}
	}
}

// tickAll lets sessions advance, and waits for their commits.
func (rt *Runtime) tickAll(keys []Key) {
	var ticked sync.WaitGroup
	for _, key := range keys {
		ticked.Add(1)
		rt.submit(key, machine.Tick{}, func(protocol.Answer) { ticked.Done() })
	}
	ticked.Wait()
}

// renewLeases ticks each session that executes here four times in a lease, unless a tick
// already waits. They take turns, since one commit of them all would hold up each stream.
func (rt *Runtime) renewLeases(ctx context.Context) {
	const turns = 16
	var turn int64
	renew := func(s *session) {
		if e := s.exec; e != nil && e.term%turns == turn && !e.renewing {
			e.renewing = true
			rt.enqueueLocked(s, pendingInput{Input: machine.Input{Action: machine.Tick{}}, done: func(protocol.Answer) { e.renewing = false }})
		}
	}
	every(ctx, rt.cfg.Lease/4/turns, func() {
		turn = (turn + 1) % turns
		rt.eachSession(renew)
	})
}

// watch follows the commits of other instances, for the sessions that are in memory.
func (rt *Runtime) watch(ctx context.Context) {
	compare := make(chan struct{}, 1)
	defer close(compare)
	rt.loops.Go(func() { // so that no hint waits for the comparison
		for range compare {
			rt.refreshKeys(rt.changed(ctx))
		}
	})
	rt.shared.Watch(ctx, func(keys []Key) {
		if keys == nil {
			notify(compare)
		}
		rt.refreshKeys(keys)
		rt.lists.Hint()
	})
}

func (rt *Runtime) refreshKeys(keys []Key) {
	for _, key := range keys {
		rt.mu.Lock()
		s := rt.sessions[key]
		rt.mu.Unlock()
		if s == nil {
			continue
		}
		s.mu.Lock()
		if !s.gone {
			rt.refreshLocked(s)
		}
		s.mu.Unlock()
	}
}

// notify leaves a signal in a channel that holds one, unless one waits there.
func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// changed asks the store which of the sessions in memory are behind. After an error, the next hint asks again.
func (rt *Runtime) changed(ctx context.Context) []Key {
	var keys []Key
	var versions []int64
	rt.eachSession(func(s *session) {
		keys, versions = append(keys, s.key), append(versions, s.record.Version)
	})
	if len(keys) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
	defer cancel()
	keys, _ = rt.shared.Changed(ctx, keys, versions)
	return keys
}
