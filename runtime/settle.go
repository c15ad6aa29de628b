package runtime

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// lockedAfter is the pause before a session that another instance holds is tried again.
const lockedAfter = 5 * time.Millisecond

// settle tells a session, its readers and those who wait how its commit went. It
// returns the number of events that were committed.
func (c *committer) settle(j *job, err error) int {
	s := j.session
	s.mu.Lock()
	defer c.unlock(s)
	s.committing = false
	if err = cmp.Or(err, j.Err); err != nil {
		c.putBack(j, err)
		return 0
	}
	c.confirm(s, j.stored.Version)
	if e := s.exec; e != nil && e.awaitsToken && j.Record.Streamed > j.stored.Streamed {
		e.awaitsToken = false
		c.cfg.Observer.FirstToken(time.Duration(j.Record.Time-j.storedState.Run.Started) * time.Millisecond)
	}
	moved := j.Record.Next != s.record.Next || j.Record.Log != s.record.Log || s.state == nil
	c.publish(s, &j.Record, j.state, j.first, j.events)
	answers := j.answers
	for i := range j.inputs {
		if done := j.inputs[i].done; done != nil {
			done(answers[0])
			answers = answers[1:]
		}
	}
	if moved {
		s.wake()
	}
	if s.exec != nil {
		s.exec.recycle(j.inputs)
	} else if len(s.pending) == 0 {
		s.pending = nil
	}
	for _, e := range j.ended {
		c.reportEnding(s.key, e, c.world.now)
	}
	return int(max(j.Record.Next-j.first, 0))
}

// putBack deals with inputs whose commit failed, or may have. Outputs are sent
// again, which their numbers make safe. Commands are refused, unless all that
// stood in their way was another instance's lock.
func (c *committer) putBack(j *job, err error) {
	s := j.session
	locked := errors.Is(err, ErrLocked)
	// A damaged entry may be one that only a command asked for, so outputs get a try without commands.
	blameless := j.damage != nil && slices.ContainsFunc(j.inputs, func(in input) bool { return in.action != nil })
	damaged := errors.Is(j.Err, ErrDamaged) && !blameless
	if damaged && s.exec != nil {
		s.exec.halt() // but it stays the session's, so that nothing of it is begun again
	}
	if len(j.ended) > 0 && j.Err == nil && c.shared != nil {
		s.unsure = &unsureCommit{term: c.world.term, now: c.world.now, ended: j.ended}
		c.schedule.refresh(s)
	}
	var kept []input
	for _, in := range j.inputs {
		in.tries++
		if !damaged && in.action == nil || locked && in.tries < int(storeTimeout/lockedAfter) {
			kept = append(kept, in)
			s.size += in.weight()
		} else if in.done != nil {
			in.done(protocol.Refusal(c.refusal(s.key, j.Err)))
		}
	}
	s.pending = slices.Concat(kept, s.pending)
	if len(kept) == 0 || s.urgent {
		return
	}
	pause := retryAfter
	if locked {
		pause = lockedAfter
	}
	s.urgent = true // so that nothing brings it back sooner
	time.AfterFunc(pause, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.urgent = false
		c.schedule.hurry(s)
	})
}

// unsureCommit is a commit that ended runs, if it happened.
type unsureCommit struct {
	term, now int64
	ended     []ending
}

// confirm reports those endings if the session's stored version is that commit's. The mutex is held.
func (c *committer) confirm(s *session, version int64) {
	if u := s.unsure; u != nil && u.term == version {
		for _, e := range u.ended {
			c.reportEnding(s.key, e, u.now)
		}
		s.unsure = nil
	}
}

// refusal turns a failure of the store into what a client may know of it.
func (rt *Runtime) refusal(key Key, err error) *protocol.Error {
	if refused, ok := errors.AsType[*protocol.Error](err); ok {
		return refused
	}
	if errors.Is(err, ErrDamaged) {
		rt.rareLog.Error().Str("space", key.Space).Str("session", key.ID).Err(err).Msg("a session is damaged")
		return protocol.Errorf(protocol.Internal, "the stored data of session %s is damaged; the server's log has more", key.ID)
	}
	return protocol.Errorf(protocol.Unavailable, "the store cannot be reached; try again")
}

// reportEnding writes the line that a run can be billed from.
func (rt *Runtime) reportEnding(key Key, e ending, now int64) {
	line := rt.cfg.Log.Info().Str("space", key.Space).Str("session", key.ID).Str("run", e.run.ID).
		Str("user", e.run.User).Str("outcome", e.outcome)
	if e.code != "" {
		line.Str("code", e.code)
	}
	line.Int64("duration_ms", max(now-e.run.Started, 0)).
		Int64("input_tokens", e.run.InputTokens).Int64("output_tokens", e.run.OutputTokens).
		Int64("cached_tokens", e.run.CachedTokens).Int64("cache_write_tokens", e.run.CacheWriteTokens).
		Int64("reasoning_tokens", e.run.ReasoningTokens).Msg("run ended")
	if observe := rt.cfg.Observer.RunEnded; observe != nil {
		observe(e.outcome)
	}
}
