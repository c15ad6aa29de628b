package runtime

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// The bounds that keep live streams from noticing compaction and retention.
const (
	// housekeepEvery is how often the indexes are asked for work.
	housekeepEvery = time.Second
	// choreSessions bounds the sessions that are looked at together.
	choreSessions = 64
	// choreBytes ends what housekeeping adds to one commit. A removed block counts as removalBytes.
	choreBytes   = 512 << 10
	removalBytes = 256
	// After each commit housekeeping rests for a multiple of the time that it
	// worked: idleRest, or loadedRest while deltas are held, but maxRest at most.
	idleRest   = 2
	loadedRest = 50
	maxRest    = 5 * time.Second
	// retryDamagedAfter is how long a session is left alone that cannot be read.
	retryDamagedAfter = time.Hour
)

// housekeeper compacts logs and applies retention. It reads and compresses on its
// own goroutine, and leaves to the committer only an action, which is refused if
// the log has been rewritten meanwhile. So any number of instances may do this at once.
type housekeeper struct {
	*Runtime
	packer packer
	// damaged holds the sessions to pass over, which would else block the head of an index.
	damaged      map[Key]bool
	damagedSince time.Time

	chores []chore
	size   int
	// began is the end of the last rest, and progress says that a chore took effect since the last scan.
	began    time.Time
	progress bool
}

type chore struct {
	key Key
	action
}

// housekeep compacts logs and applies retention until ctx ends.
func (rt *Runtime) housekeep(ctx context.Context) {
	h := &housekeeper{Runtime: rt, damaged: map[Key]bool{}}
	every(ctx, housekeepEvery, func() {
		if time.Since(h.damagedSince) > retryDamagedAfter {
			clear(h.damaged)
			h.damagedSince = time.Now()
		}
		for h.progress = true; h.progress && ctx.Err() == nil && !rt.draining.Load(); {
			h.progress, h.began = false, time.Now()
			if rt.cfg.Retention > 0 {
				for _, s := range h.due(ctx, Oldest, -rt.cfg.Retention.Milliseconds()) {
					h.retain(ctx, s)
				}
				h.flush(ctx)
			}
			h.compact(ctx, h.due(ctx, Loose, 0))
			h.flush(ctx)
		}
	})
}

// found is a session as it was read outside the committer.
type found struct {
	logView
	record Record
}

// rewritten reports whether the blocks that were read of f may have changed. Each
// rewrite raises the floor or the watermark; appending does neither.
func (f found) rewritten(d *decision) bool {
	return d.Record.Log != f.log || d.state.Floor != f.state.Floor || d.state.Packed != f.state.Packed
}

// errOvertaken answers a chore whose session is no longer as it was read.
var errOvertaken = protocol.Errorf(protocol.Conflict, "the session has changed")

// due reads the first sessions whose time in an index has come. After an error, the next tick asks again.
func (h *housekeeper) due(ctx context.Context, index Index, offset int64) (sessions []found) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	keys, _ := h.cfg.Store.Scan(ctx, index, offset, choreSessions+len(h.damaged))
	if keys = slices.DeleteFunc(keys, func(key Key) bool { return h.damaged[key] }); len(keys) == 0 {
		return nil
	}
	records, errs := (&committer{Runtime: h.Runtime}).readRecords(ctx, keys)
	for i, key := range keys {
		s, err := found{}, errs[i]
		if err == nil {
			s, err = readFound(h.cfg.Store, Listed{key, records[i]})
		}
		if !h.failed(key, err) && s.record.Times[index] != 0 {
			sessions = append(sessions, s)
		}
	}
	return sessions
}

func readFound(reader Reader, l Listed) (found, error) {
	st, err := decodeState(&l.Record)
	return found{logView{reader: reader, key: l.Key, log: l.Record.Log, next: l.Record.Next, state: st}, l.Record}, err
}

// failed reports whether there is an error, and sets a damaged session aside.
func (h *housekeeper) failed(key Key, err error) bool {
	if errors.Is(err, ErrDamaged) {
		h.damaged[key], h.progress = true, true
		h.logDamage(key, err)
	}
	return err != nil
}

func (h *housekeeper) logDamage(key Key, err error) { _ = h.refusal(key, err) }

// add puts an action, which writes about size bytes, into the next flush.
func (h *housekeeper) add(ctx context.Context, key Key, a action, size int) {
	h.chores = append(h.chores, chore{key, a})
	if h.size += size; h.size >= choreBytes {
		h.flush(ctx)
	}
}

// flush commits the chores, and then rests.
func (h *housekeeper) flush(ctx context.Context) {
	chores := h.chores
	if h.chores, h.size = nil, 0; len(chores) == 0 || ctx.Err() != nil {
		return
	}
	var applied atomic.Bool
	answered := make(chan struct{}, len(chores))
	for _, c := range chores {
		h.submit(c.key, c.action, func(answer protocol.Answer) {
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
	if h.schedule.loaded() {
		rest = worked * loadedRest
	}
	select {
	case <-time.After(min(rest, maxRest)):
	case <-ctx.Done():
	}
	h.began = time.Now()
}
