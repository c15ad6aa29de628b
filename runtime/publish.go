package runtime

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/internal/pacing"
	"github.com/holdfast-gateway/holdfast/runtime/internal/transact"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// finishCommit tells a session, its readers and those who wait how its commit went. It
// returns the number of events that were committed.
func (c *committer) finishCommit(j *job, err error) int {
	s := j.session
	s.mu.Lock()
	defer c.rt.unlock(s)
	s.committing = false
	if s.stale {
		c.rt.refreshLocked(s)
	}
	err = cmp.Or(err, j.Err)
	if err != nil {
		c.requeueLocked(j, err)
		return 0
	}
	c.rt.confirmLocked(s, j.Stored.Version)
	if e := s.exec; e != nil && e.awaitsToken && j.Record.Streamed > j.Stored.Streamed {
		e.awaitsToken = false
		c.rt.cfg.Observer.FirstToken(time.Duration(j.Record.Time-j.StoredState.Run.Started) * time.Millisecond)
	}
	head := logread.HeadOf(&s.record)
	moved := logread.HeadOf(&j.Record) != head || s.state == nil
	c.rt.publishLocked(s, &j.Record, j.State, logread.HeadOf(&j.Stored) == head, j.First, j.Events)
	s.held = j.HeldAfter()
	if s.state != s.reconciled {
		c.rt.reconcileLocked(s)
	}
	answers := j.Answers
	for i := range j.Applied {
		in := &j.taken[i]
		var answer protocol.Answer
		if in.Action != nil {
			answer, answers = answers[0], answers[1:]
		}
		if in.done != nil {
			in.done(answer)
		}
	}
	if moved {
		s.wakeLocked()
	}
	if j.Work != nil {
		c.rt.suspendLocked(s, j.taken[j.Applied:], j.Work)
	}
	if s.exec != nil {
		s.exec.recycleLocked(j.taken)
	} else if len(s.pending) == 0 {
		s.pending = nil
	}
	for _, e := range j.Ended {
		c.rt.reportEnding(s.key, e, c.env.Now)
	}
	if j.Relists() {
		c.rt.lists.Hint()
	}
	if len(j.Webhooks) > 0 {
		c.rt.webhooks.Wake()
	}
	return int(max(j.Record.Next-j.First, 0))
}

// requeueLocked deals with inputs whose commit failed, or may have. Outputs are sent
// again, which their numbers make safe. Commands are refused, unless all that
// stood in their way was another instance's lock.
func (c *committer) requeueLocked(j *job, err error) {
	s := j.session
	locked := errors.Is(err, store.ErrLocked)
	// A damaged entry may be one that only a command asked for, so outputs get a try without commands.
	blameless := j.Damage != nil && slices.ContainsFunc(j.taken, func(in pendingInput) bool { return in.Action != nil })
	damaged := errors.Is(j.Err, store.ErrDamaged) && !blameless
	if damaged && s.exec != nil {
		s.exec.haltLocked() // but it stays the session's, so that nothing of it is begun again
	}
	if len(j.Ended) > 0 && j.Err == nil && c.rt.shared != nil {
		s.unsure = &unsureCommit{term: c.env.Term, now: c.env.Now, ended: j.Ended}
		c.rt.refreshLocked(s)
	}
	var kept []pendingInput
	for _, in := range j.taken {
		in.tries++
		if !damaged && in.Action == nil || locked && in.tries < int(logread.StoreTimeout/transact.LockedRetryAfter) {
			kept = append(kept, in)
			s.size += in.Weight()
		} else if in.done != nil {
			in.done(protocol.Refusal(c.rt.refusal(s.key, j.Err)))
		}
	}
	if c.rt.shared != nil && j.Err == nil && j.State != nil && j.State.Lease.Term == c.env.Term {
		s.held.Unsure = c.env.Term
	}
	// Only a commit can tell whether that lease was granted, and so begin its execution.
	if s.held.Unsure != 0 && len(kept) == 0 && !damaged {
		kept = append(kept, pendingInput{Input: machine.Input{Action: machine.Tick{}}})
		s.size += kept[0].Weight()
	}
	s.pending = slices.Concat(kept, s.pending)
	if len(kept) == 0 || s.slot.In(pacing.Urgent) {
		return
	}
	pause := logread.RetryAfter
	if locked {
		pause = transact.LockedRetryAfter
	}
	s.slot.Block(pacing.Urgent) // so that nothing brings it back sooner
	time.AfterFunc(pause, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.slot.Leave(pacing.Urgent)
		c.rt.schedule.CommitNow(&s.slot)
	})
}

// unsureCommit is a commit whose reply was lost. If it happened, it ended these runs.
type unsureCommit struct {
	term, now int64
	ended     []machine.Ending
}

// confirmLocked reports those endings if the session's stored version is that commit's.
func (rt *Runtime) confirmLocked(s *session, version int64) {
	if u := s.unsure; u != nil && u.term == version {
		for _, e := range u.ended {
			rt.reportEnding(s.key, e, u.now)
		}
		s.unsure = nil
	}
}

// refusal turns a failure of the store into what a client may know of it.
func (rt *Runtime) refusal(key Key, err error) *protocol.Error {
	if refused, ok := errors.AsType[*protocol.Error](err); ok {
		return refused
	}
	if errors.Is(err, store.ErrDamaged) {
		rt.logDamage(key, err)
		return protocol.Errorf(protocol.Internal, "the stored data of session %s is damaged; the server's log has more", key.ID)
	}
	return protocol.Errorf(protocol.Unavailable, "the store cannot be reached; try again")
}

func (rt *Runtime) logDamage(key Key, err error) {
	rt.rareLog.Error().Str("space", key.Space).Str("session", key.ID).Err(err).Msg("a session is damaged")
}

// reportEnding writes a run's line to the log, and counts it.
func (rt *Runtime) reportEnding(key Key, e machine.Ending, now int64) {
	line := rt.cfg.Log.Info().Str("space", key.Space).Str("session", key.ID).Str("run", e.Run.ID).
		Str("user", e.Run.User).Str("outcome", e.Outcome)
	if e.Code != "" {
		line.Str("code", e.Code)
	}
	line.Int64("duration_ms", max(now-e.Run.Started, 0)).
		Int64("input_tokens", e.Run.InputTokens).Int64("output_tokens", e.Run.OutputTokens).
		Int64("cached_tokens", e.Run.CachedTokens).Int64("cache_write_tokens", e.Run.CacheWriteTokens).
		Int64("reasoning_tokens", e.Run.ReasoningTokens).Msg("run ended")
	if e.Code == CodeInterrupted && e.Run.Attempts > 0 {
		rt.cfg.Log.Warn().Str("space", key.Space).Str("session", key.ID).Str("run", e.Run.ID).
			Msg("a request to the agent was cut; if each of its tools is safe to repeat or claims its call, --agent-repeatable lets such a run go on")
	}
	if observe := rt.cfg.Observer.RunEnded; observe != nil {
		observe(e.Outcome)
	}
}

// suspendLocked puts back the inputs that a decision did not get to, and holds the session's
// commits while a goroutine does the work that the first of them needs.
func (rt *Runtime) suspendLocked(s *session, rest []pendingInput, work machine.Work) {
	for i := range rest {
		s.size += rest[i].Weight()
	}
	s.pending, s.suspended = slices.Concat(rest, s.pending), true
	view := rt.viewLocked(s)
	rt.working.Go(func() {
		err := work(func(r store.EntryRange) ([]store.Entry, error) { return view.Entries(context.Background(), r) })
		s.mu.Lock()
		defer rt.unlock(s)
		s.suspended = false
		if err != nil && len(s.pending) > 0 { // unless Close has refused them all
			first := s.pending[0]
			s.pending, s.size = s.pending[1:], s.size-first.Weight()
			s.room.Broadcast()
			if first.done != nil {
				first.done(protocol.Refusal(rt.refusal(s.key, err)))
			}
		}
		rt.schedule.CommitNow(&s.slot)
	})
}
