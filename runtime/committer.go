package runtime

import (
	"context"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/internal/pacing"
	"github.com/holdfast-gateway/holdfast/runtime/internal/transact"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// committer is the one goroutine that changes sessions in the store. All sessions wait
// on it, so it reads nothing outside its transaction, and does no slow work.
type committer struct {
	rt *Runtime
	// jobs and their buffers are used again from commit to commit.
	jobs []*job
	// deciding and changes point into the jobs of the commit that is being put together, whose weight is size.
	deciding []*transact.Job
	changes  []*store.Change
	size     int
	// released says that it has let an agent go on from [Turn.Pace].
	released bool
	// env is that of the last decision.
	env machine.Env
	// failing keeps an outage to one line in the log.
	failing bool
}

// job is one session's part in a commit.
type job struct {
	transact.Job
	session *session
	// taken holds the pending inputs of this commit. Job.Inputs point into it.
	taken []pendingInput
}

func (c *committer) run(stop <-chan struct{}) {
	var batch pacing.Batch[*session]
	timer := time.NewTimer(pacing.TickEvery)
	defer timer.Stop()
	for {
		began := time.Now()
		c.rt.schedule.Take(&batch)
		for _, s := range batch.Urgent {
			c.add(s, pacing.Urgent)
		}
		for _, s := range batch.Delayed {
			c.add(s, pacing.Delayed)
		}
		if c.released {
			// What those agents now read has waited already, so it joins this commit.
			c.released, batch.NextTick = false, batch.NextAgentTick
			c.rt.schedule.Waking.Wait()
			c.rt.schedule.TakeUrgent(&batch)
			for _, s := range batch.Urgent {
				c.add(s, pacing.Urgent)
			}
		}
		c.commit()
		var nextTick <-chan time.Time
		if batch.NextTick > 0 {
			timer.Reset(batch.NextTick - time.Since(began))
			nextTick = timer.C
		}
		select {
		case <-c.rt.schedule.Signal():
		case <-nextTick:
		case <-stop:
			return
		}
	}
}

// add takes a session's pending inputs into the commit that is being put together.
func (c *committer) add(s *session, from pacing.Lane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slot.Leave(from)
	if s.slot.Agent == pacing.Waiting && from == pacing.Delayed {
		s.slot.Agent, c.released = pacing.Released, true
		c.rt.schedule.Waking.Add(1)
		s.room.Broadcast()
		if len(s.pending) > 0 {
			c.rt.schedule.CommitNextTick(&s.slot)
		}
		return
	}
	if len(s.pending) == 0 || s.suspended {
		return
	}
	s.flushDraftLocked()
	n, size := fitInputs(s.pending)
	if s.committing || c.size >= batchBytes {
		c.rt.schedule.CommitNow(&s.slot)
		return
	}
	if len(c.changes) == len(c.jobs) {
		c.jobs = append(c.jobs, &job{})
	}
	j := c.jobs[len(c.changes)]
	j.session, j.taken, j.StoredState = s, s.pending[:n], s.state
	for i := range j.taken {
		j.Inputs = append(j.Inputs, &j.taken[i].Input)
	}
	j.Change = store.Change{Key: s.key, Known: s.state != nil && !j.taken[0].Traits().Rereads, Record: s.record, Blocks: j.Blocks[:0]}
	j.Stored, j.Held = s.record, s.held
	var spare []pendingInput
	if s.exec != nil {
		spare, s.exec.spareInputs = s.exec.spareInputs, nil
	}
	s.pending = append(spare, s.pending[n:]...)
	s.size -= size
	s.committing = true
	if len(s.pending) > 0 {
		c.rt.schedule.CommitNow(&s.slot)
	}
	s.room.Broadcast()
	c.deciding, c.changes = append(c.deciding, &j.Job), append(c.changes, &j.Change)
	c.size += size
}

// fitInputs gives how many inputs one commit takes of a session, and their weight.
func fitInputs(inputs []pendingInput) (n, size int) {
	for n < len(inputs) && size < 2*pendingBytes {
		alone := inputs[n].Traits().Alone
		if alone && n > 0 {
			break
		}
		size += inputs[n].Weight()
		n++
		if alone {
			break
		}
	}
	return n, size
}

func (c *committer) commit() {
	if len(c.changes) == 0 {
		return
	}
	jobs := c.jobs[:len(c.changes)]
	c.rt.writing.Lock()
	ctx, cancel := c.rt.storeContext()
	began := time.Now()
	err := c.rt.cfg.Store.Update(ctx, c.changes, func(tx store.Tx) error {
		c.env = c.rt.env()
		return transact.Decide(ctx, tx, &c.env, c.deciding)
	})
	c.rt.writing.Unlock()
	took := time.Since(began)
	cancel()
	c.noteHealth(err)
	events := 0
	for _, j := range jobs {
		events += c.finishCommit(j, err)
		j.Reset()
		j.session, j.taken = nil, nil
	}
	c.rt.admission.EndCommit()
	if observe := c.rt.cfg.Observer.Committed; observe != nil && err == nil && events > 0 {
		observe(took, events)
	}
	c.deciding, c.changes, c.size = c.deciding[:0], c.changes[:0], 0
	c.jobs = c.jobs[:min(len(c.jobs), max(2*len(jobs), 1024))]
}

// env gives what a decision must know of this instance now.
func (rt *Runtime) env() machine.Env {
	return machine.Env{
		Rules: rt.rules, Owner: rt.id, Shared: rt.shared != nil,
		Draining: rt.draining.Load(), Stopping: rt.stopping.Load(), Admit: rt.admission.Promise,
	}
}

// storeContext bounds a call to a shared store. A local disk is waited for, since
// after giving up nobody would know what has been written.
func (rt *Runtime) storeContext() (context.Context, context.CancelFunc) {
	if rt.shared == nil {
		return context.Background(), func() {}
	}
	return context.WithTimeout(context.Background(), logread.StoreTimeout)
}

func (c *committer) noteHealth(err error) {
	switch {
	case err != nil && !c.failing:
		c.rt.cfg.Log.Error().Err(err).Msg("the store is unavailable")
	case err == nil && c.failing:
		c.rt.cfg.Log.Info().Msg("the store is back")
	}
	c.failing = err != nil
}
