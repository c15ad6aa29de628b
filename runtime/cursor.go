package runtime

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// pollBytes bounds what a reader that stalls can hold outside its user's budget.
const pollBytes = 64 << 10

// Cursor is a reader's position in a session's log. Replay and live events are the
// same to it, and it holds no events, so a slow reader costs nothing and delays
// nobody. One goroutine at a time may call its methods, but any may call Position and Close.
type Cursor struct {
	// TimeResets has each reset come with [Batch].ResetTime, which can cost a resume one more read. Set it before Resume.
	TimeResets bool
	compact    bool

	rt      *Runtime
	session *session
	wake    func()
	// reset is due, and resetTime goes with the latest one.
	reset     *protocol.Reset
	resetTime int64
	// rereads counts the reads in a row whose events went meanwhile.
	rereads int

	// The rest is guarded by the session's mutex.
	index int // in the session's cursors, or -1 once closed
	next  int64
	// head ends the log that the reader has been given a part of, as it was in that epoch of the session.
	head  logread.Head
	epoch int
	// woken says that wake has been called since the last Next.
	woken bool
	// live says that the cursor was at the head when it last moved.
	live bool
}

// Batch is what a [Cursor] read: a reset, or events, or nothing.
type Batch struct {
	Reset *protocol.Reset
	// ResetTime is the time of the event at Reset.After, if there is one and the cursor has TimeResets.
	ResetTime int64
	// Events is the caller's buffer with a line of JSON added for each event, or nil.
	Events []byte
	// Committed is the time of the last event if the reader is keeping up, and else 0.
	Committed int64
	// More says that Next should be called again without waiting to be woken.
	More bool
}

// Attach makes a cursor, to be placed with [Cursor.Resume] or [Cursor.MoveTo] and
// closed after use. It stores nothing. Call Next after placing it. wake is called when Next may have
// something new; it must not block, and must not call the runtime.
func (rt *Runtime) Attach(key Key, wake func()) *Cursor {
	s := rt.lock(key)
	defer rt.unlock(s)
	c := &Cursor{rt: rt, session: s, wake: wake, index: len(s.cursors), next: s.record.Next}
	s.cursors = append(s.cursors, c)
	return c
}

// Close detaches the cursor. It may be called twice.
func (c *Cursor) Close() {
	s := c.session
	s.mu.Lock()
	defer c.rt.unlock(s)
	if c.index < 0 {
		return
	}
	last := len(s.cursors) - 1
	s.cursors[last].index, s.cursors[c.index] = c.index, s.cursors[last]
	s.cursors, c.index = slices.Delete(s.cursors, last, last+1), -1
}

// MoveTo places the cursor before seq, which the ack of a prompt gave since [Runtime.Attach].
func (c *Cursor) MoveTo(seq int64) {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	c.next, c.live = seq, true
	c.followLocked()
}

// followLocked notes that what the reader has is part of the session's present log.
func (c *Cursor) followLocked() { c.head, c.epoch = logread.HeadOf(&c.session.record), c.session.epoch }

// Position gives the seq of the last event that the cursor has passed.
func (c *Cursor) Position() int64 {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	return c.next - 1
}

// Resume places the cursor as a resume asks, and gives the session's head.
// If that position cannot be served, the first batch is a reset.
func (c *Cursor) Resume(ctx context.Context, q protocol.ResumeQuery) (head int64, refused *protocol.Error) {
	refused = c.rt.withView(ctx, c.session.key, func(view logread.View, epoch int) error {
		next, reason, err := view.Place(ctx, q)
		if err != nil {
			return err
		}
		resetTime := view.State.FloorTime
		if c.TimeResets && reason != "" && next > view.State.Floor {
			if resetTime, err = view.TimeOf(ctx, next-1); err != nil {
				return err
			}
		}
		c.session.mu.Lock()
		defer c.session.mu.Unlock()
		c.head, c.epoch, c.next, c.live = view.Head(), epoch, next, next == view.Next
		c.compact, c.reset = q.Compact, nil
		head = view.Next - 1
		if reason != "" {
			c.reset, c.resetTime = c.resetTo(next, view.State, reason), resetTime
		}
		return nil
	})
	return head, refused
}

func (c *Cursor) resetTo(next int64, st *machine.State, reason string) *protocol.Reset {
	return &protocol.Reset{Type: "reset", SessionID: c.session.key.ID, After: next - 1, HasMore: next > st.Floor, Reason: reason}
}

// Poll is like [Cursor.Next], but never waits. It gives at most 64 KiB, which need no [Hold].
// If it would take the store, or the next event is larger, it reads nothing and reports false.
func (c *Cursor) Poll(buf []byte) (batch Batch, ok bool) {
	s := c.session
	s.mu.Lock()
	c.woken = false
	if reset := c.nextResetLocked(); reset != nil {
		s.mu.Unlock()
		return Batch{Reset: reset, ResetTime: c.resetTime, More: true}, true
	}
	doubtful := s.state != nil && c.epoch != s.epoch
	if s.state == nil || c.next >= s.record.Next || doubtful {
		s.mu.Unlock()
		return Batch{}, !doubtful
	}
	view := c.rt.viewLocked(s)
	s.mu.Unlock()
	events := view.ReadRecent(buf, c.next, view.Next, pollBytes)
	if events == nil {
		return Batch{}, false
	}
	return c.advance(events, len(buf)), true
}

// Next reads one frame's worth, and appends the events to buf. It waits for the
// store if it must, but never for new events. While the store is away it gives
// nothing, and wakes the reader later. An error is final for this cursor.
func (c *Cursor) Next(ctx context.Context, buf []byte) (Batch, *protocol.Error) {
	if batch, ok := c.Poll(buf); ok {
		return batch, nil
	}
	s := c.session
	s.mu.Lock()
	view, epoch := c.rt.viewLocked(s), s.epoch
	if c.epoch == epoch {
		c.followLocked() // the head may have moved since Poll
	}
	s.mu.Unlock()
	switch {
	case view.Log != c.head.Log || c.next < view.State.Floor: // a reset has become due since Poll
		return Batch{More: true}, nil
	case c.epoch != epoch:
		if err := c.recheck(ctx, view, epoch); err != nil {
			return c.retry(ctx, err)
		}
		return Batch{More: true}, nil
	}
	events, err := view.Read(ctx, buf, c.next, view.Next)
	if err != nil {
		return c.retry(ctx, err)
	}
	return c.advance(events, len(buf)), nil
}

// retry gives what Next does after a read failed.
func (c *Cursor) retry(ctx context.Context, err error) (Batch, *protocol.Error) {
	if errors.Is(err, logread.ErrGone) {
		// After so many it waits, as for a store that is away.
		if c.rereads = (c.rereads + 1) % maxTries; c.rereads > 0 {
			err = c.rt.load(ctx, c.session.key, true).err
		}
	}
	if errors.Is(err, store.ErrDamaged) {
		return Batch{}, c.rt.refusal(c.session.key, err)
	} else if err != nil {
		time.AfterFunc(logread.RetryAfter, c.wake)
	}
	return Batch{More: err == nil}, nil
}

// recheck moves the cursor into a later epoch, with a reset if that log lacks the head that it knew.
func (c *Cursor) recheck(ctx context.Context, view logread.View, epoch int) error {
	reason, err := view.Check(ctx, c.head.Seq, new(c.head.Time))
	if err != nil {
		return err
	}
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	c.head, c.epoch = view.Head(), epoch
	if reason == protocol.ResetDiverged {
		c.next = view.State.Floor
		c.reset, c.resetTime = c.resetTo(c.next, view.State, reason), view.State.FloorTime
	}
	return nil
}

// nextResetLocked gives the reset that is known to be due, if any, and moves the cursor with it.
func (c *Cursor) nextResetLocked() (reset *protocol.Reset) {
	s := c.session
	reason := protocol.ResetTrimmed
	switch {
	case c.reset != nil || s.state == nil:
		reset, c.reset = c.reset, nil
		return reset
	case c.head.Log != s.record.Log && c.next > 0:
		reason = protocol.ResetDeleted
	case c.next >= s.state.Floor:
		if c.epoch == s.epoch || c.head.Log != s.record.Log {
			c.followLocked()
		}
		return nil
	}
	c.next, c.resetTime = s.state.Floor, s.state.FloorTime
	c.followLocked()
	return c.resetTo(c.next, s.state, reason)
}

// advance takes buf, to which events were appended from start on, and moves past as
// many of them as fit in a frame.
func (c *Cursor) advance(buf []byte, start int) Batch {
	size, n := eventlog.FitLines(buf[start:], eventlog.FrameBytes)
	buf = buf[:start+size]
	if c.compact && n > 1 {
		buf = slices.Delete(eventlog.AppendRanges(buf, buf[start:]), start, start+size)
	}
	c.rereads = 0
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	c.next += n
	batch := Batch{Events: buf, More: c.next != s.record.Next || c.epoch != s.epoch}
	if c.live && !batch.More {
		batch.Committed = s.record.Time
	}
	c.live = !batch.More
	return batch
}

// History gives the events below Before, back through Limit
// runs, or the newest of them that fit in a frame.
func (rt *Runtime) History(ctx context.Context, key Key, q protocol.HistoryQuery) protocol.Answer {
	var answer protocol.Answer
	if refused := rt.withView(ctx, key, func(view logread.View, _ int) (err error) {
		answer, err = view.Page(ctx, q)
		return err
	}); refused != nil {
		return protocol.Refusal(refused)
	}
	return answer
}

// Messages gives a page of a session's conversation as it stands. What it reads counts against hold, which may be nil.
func (rt *Runtime) Messages(ctx context.Context, key Key, q protocol.MessagesQuery, hold *Hold) (page protocol.MessagePage, refused *protocol.Error) {
	refused = rt.withView(ctx, key, func(view logread.View, _ int) (err error) {
		page, err = view.Messages(ctx, q, hold)
		return err
	})
	return page, refused
}
