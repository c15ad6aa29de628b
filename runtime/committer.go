package runtime

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// committer is the one goroutine that writes to the store, and the one that tells
// sessions in memory what is durable.
type committer struct {
	*Runtime
	// jobs and their buffers are used again from commit to commit.
	jobs    []*job
	changes []*Change
	size    int
	world   situation
	// failing keeps an outage to one line in the log.
	failing bool
}

// job is one session's part in a commit.
type job struct {
	decision
	session *session
	inputs  []input
	// The session as the store handed it over.
	stored      Record
	storedState *state
	blockData   []byte
}

func (c *committer) run(stop <-chan struct{}) {
	var t turn
	timer := time.NewTimer(paceEvery)
	defer timer.Stop()
	for {
		began := time.Now()
		c.schedule.take(&t)
		c.refresh(t.stale)
		for _, s := range t.urgent {
			c.add(s, &s.urgent)
		}
		for _, s := range t.held {
			c.add(s, &s.held)
		}
		c.commit()
		var paced <-chan time.Time
		if t.pace > 0 {
			timer.Reset(t.pace - time.Since(began))
			paced = timer.C
		}
		select {
		case <-c.schedule.signal:
		case <-paced:
		case <-stop:
			return
		}
	}
}

// add takes a session's pending inputs into the commit that is being put together.
func (c *committer) add(s *session, listed *bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*listed = false
	if e := s.exec; e != nil && e.pacing && !s.held {
		e.pacing = false
		s.room.Broadcast()
	}
	if len(s.pending) == 0 {
		return
	}
	s.seal()
	n, size := fitInputs(s.pending)
	if s.committing || c.size >= batchBytes {
		c.schedule.hurry(s)
		return
	}
	if len(c.changes) == len(c.jobs) {
		c.jobs = append(c.jobs, &job{})
	}
	j := c.jobs[len(c.changes)]
	j.session, j.inputs, j.storedState = s, s.pending[:n], s.state
	j.Change = Change{Key: s.key, Known: s.state != nil, Record: s.record, Blocks: j.Blocks[:0]}
	j.stored = s.record
	var spare []input
	if s.exec != nil {
		spare, s.exec.spareInputs = s.exec.spareInputs, nil
	}
	s.pending = append(spare, s.pending[n:]...)
	s.size -= size
	s.committing = true
	if len(s.pending) > 0 {
		c.schedule.hurry(s)
	}
	s.room.Broadcast()
	c.changes = append(c.changes, &j.Change)
	c.size += size
}

// fitInputs gives how many inputs one commit takes of a session, and their weight.
func fitInputs(inputs []input) (n, size int) {
	for n < len(inputs) && size < 2*pendingBytes {
		_, alone := inputs[n].action.(solitary)
		if alone && n > 0 {
			break
		}
		size += inputs[n].weight()
		if n++; alone {
			break
		}
	}
	return n, size
}

// solitary is an action that shares its commit with no other input of its session.
type solitary interface{ solitary() }

func (c *committer) commit() {
	if len(c.changes) == 0 {
		return
	}
	jobs := c.jobs[:len(c.changes)]
	ctx, cancel := c.storeContext()
	began := time.Now()
	err := c.cfg.Store.Update(ctx, c.changes, func(tx Tx) error { return c.decideAll(ctx, tx, jobs) })
	took := time.Since(began)
	cancel()
	c.noteHealth(err)
	events := 0
	for _, j := range jobs {
		events += c.settle(j, err)
		j.reset()
	}
	if observe := c.cfg.Observer.Committed; observe != nil && err == nil && events > 0 {
		observe(took, events)
	}
	c.changes, c.size = c.changes[:0], 0
	c.jobs = c.jobs[:min(len(c.jobs), max(2*len(jobs), 1024))]
}

// decideAll decides for each session, looks up the entries that the decisions
// asked for in one call, and decides again for those sessions.
func (c *committer) decideAll(ctx context.Context, tx Tx, jobs []*job) error {
	c.world = situation{
		cfg: &c.cfg, now: tx.Now(), term: tx.Term(), owner: c.id,
		shared: c.shared != nil, draining: c.draining.Load(), stopping: c.stopping.Load(),
	}
	for _, j := range jobs {
		if j.Err == nil && (j.storedState == nil || !bytes.Equal(j.Record.State, j.stored.State)) {
			j.storedState, j.Err = decodeState(&j.Record)
		}
		if errors.Is(j.Err, ErrDamaged) && j.Record.Exists() && j.inputs[0].action == (erase{}) {
			j.storedState, j.Err = noState, nil // a damaged session can still be deleted
		}
		if j.stored = j.Record; !j.stored.Exists() {
			j.fresh = newLogID(c.world.now)
		}
	}
	for len(jobs) > 0 {
		var again []*job
		for _, j := range jobs {
			if j.Err == nil {
				if j.decide(&c.world, j.inputs); len(j.missing) > 0 {
					again = append(again, j)
				}
			}
		}
		if jobs = again; len(jobs) > 0 {
			if err := lookUp(ctx, tx, jobs); err != nil {
				return err
			}
		}
	}
	return nil
}

// lookUp reads the entries that jobs miss. Damage fails only the job whose entry it is.
func lookUp(ctx context.Context, tx Tx, jobs []*job) error {
	var keys []EntryKey
	for _, j := range jobs {
		for _, name := range j.missing {
			keys = append(keys, EntryKey{j.stored.Log, name})
		}
	}
	values, err := tx.Values(ctx, keys)
	switch {
	case errors.Is(err, ErrDamaged) && len(jobs) == 1:
		jobs[0].Err, jobs[0].damage = err, err
		return nil
	case errors.Is(err, ErrDamaged):
		return cmp.Or(lookUp(ctx, tx, jobs[:len(jobs)/2]), lookUp(ctx, tx, jobs[len(jobs)/2:]))
	case err != nil:
		return err
	}
	for _, j := range jobs {
		if j.values == nil {
			j.values = map[string][]byte{}
		}
		for _, name := range j.missing {
			j.values[name], values = values[0], values[1:]
		}
	}
	return nil
}

func (j *job) decide(world *situation, inputs []input) {
	j.decision = decision{
		situation: world, state: j.storedState, fresh: j.fresh, values: j.values,
		Change: Change{Key: j.Key, Record: j.stored, Blocks: j.Blocks[:0]},
		events: j.events[:0],
	}
	decide(&j.decision, inputs)
	if j.damage != nil {
		j.Change, j.missing = Change{Key: j.Key, Record: j.stored, Err: j.damage}, nil
	} else if len(j.missing) == 0 {
		j.blockData = slices.Grow(j.blockData[:0], len(j.events)+blockHeader)
		j.Blocks, j.blockData = appendPlainBlocks(j.Blocks, j.blockData, j.first, j.events)
	}
}

// reset lets go of all but the job's small buffers.
func (j *job) reset() {
	const keepBytes = 4 << 10
	clear(j.Blocks)
	kept := job{decision: decision{Change: Change{Blocks: j.Blocks[:0]}}}
	if cap(j.events) <= keepBytes && cap(j.blockData) <= keepBytes {
		kept.events, kept.blockData = j.events[:0], j.blockData[:0]
	}
	*j = kept
}

// storeContext bounds a call to a shared store. A local disk is waited for, since
// giving up would leave it open what has been written.
func (rt *Runtime) storeContext() (context.Context, context.CancelFunc) {
	if rt.shared == nil {
		return context.Background(), func() {}
	}
	return context.WithTimeout(context.Background(), storeTimeout)
}

func (c *committer) noteHealth(err error) {
	switch {
	case err != nil && !c.failing:
		c.cfg.Log.Error().Err(err).Msg("the store is unavailable")
	case err == nil && c.failing:
		c.cfg.Log.Info().Msg("the store is back")
	}
	c.failing = err != nil
}
