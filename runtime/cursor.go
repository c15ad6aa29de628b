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

// Cursor is a reader's position in a session's log. Replay and live events are the
// same to it, and it holds no events, so a slow reader costs nothing and delays
// nobody. One goroutine at a time may call its methods.
type Cursor struct {
	rt      *Runtime
	session *session
	wake    func()
	compact bool
	reset   *protocol.Reset

	// The rest is guarded by the session's mutex.
	index int // in the session's cursors, or -1 once closed
	// log is the one that next counts in, or zero while the reader has seen none.
	log  store.LogID
	next int64
	// placedAt was the log's end at the resume. Even with a shared store, later events may be read from memory.
	placedAt int64
	// woken says that wake has been called since the last Next.
	woken bool
	// live says that the cursor was at the head when it last moved.
	live bool
}

// Batch is what a [Cursor] read: a reset, or events, or nothing.
type Batch struct {
	Reset *protocol.Reset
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
	c.log, c.next, c.live = c.session.record.Log, seq, true
}

// Position gives the seq of the last event that the cursor has passed.
func (c *Cursor) Position() int64 {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	return c.next - 1
}

// Resume places the cursor as a resume asks, and gives the session's head.
// If that position cannot be served, the first batch is a reset.
func (c *Cursor) Resume(ctx context.Context, q protocol.ResumeQuery) (head int64, refused *protocol.Error) {
	refused = c.rt.withView(ctx, c.session.key, func(view logread.View) error {
		next, reason, err := view.Place(ctx, q)
		if err != nil {
			return err
		}
		c.session.mu.Lock()
		defer c.session.mu.Unlock()
		c.log, c.next, c.compact, c.reset = view.Log, next, q.Compact, nil
		c.placedAt, c.live = view.Next, next == view.Next
		head = view.Next - 1
		if reason != "" {
			c.reset = c.resetTo(next, view.State, reason)
		}
		return nil
	})
	return head, refused
}

func (c *Cursor) resetTo(next int64, st *machine.State, reason string) *protocol.Reset {
	return &protocol.Reset{Type: "reset", SessionID: c.session.key.ID, After: next - 1, HasMore: next > st.Floor, Reason: reason}
}

// Next reads one frame's worth, and appends the events to buf. It waits for the
// store if it must, but never for new events. While the store is away it gives
// nothing, and wakes the reader later. An error is final for this cursor.
func (c *Cursor) Next(ctx context.Context, buf []byte) (Batch, *protocol.Error) {
	s := c.session
	s.mu.Lock()
	c.woken = false
	if reset := c.nextResetLocked(); reset != nil {
		s.mu.Unlock()
		return Batch{Reset: reset, More: true}, nil
	}
	if s.state == nil || c.next >= s.record.Next {
		s.mu.Unlock()
		return Batch{}, nil
	}
	view := c.rt.viewLocked(s)
	if c.rt.shared != nil && c.next >= c.placedAt {
		view.Tail = s.tail
	}
	s.mu.Unlock()

	events, err := view.Read(ctx, buf, c.next, view.Next)
	if errors.Is(err, logread.ErrGone) {
		if _, err = c.rt.load(ctx, s.key, true); err == nil {
			return Batch{More: true}, nil
		}
	}
	if errors.Is(err, store.ErrDamaged) {
		return Batch{}, c.rt.refusal(s.key, err)
	} else if err != nil {
		time.AfterFunc(logread.RetryAfter, c.wake)
		return Batch{}, nil
	}
	return c.advance(events, len(buf)), nil
}

// nextResetLocked gives the reset that is due, if any, and moves the cursor with it. The mutex is held.
func (c *Cursor) nextResetLocked() (reset *protocol.Reset) {
	s := c.session
	reason := protocol.ResetTrimmed
	switch {
	case c.reset != nil || s.state == nil:
		reset, c.reset = c.reset, nil
		return reset
	case c.log != s.record.Log && c.next > 0:
		reason = protocol.ResetDeleted
	case c.next > s.record.Next:
		reason = protocol.ResetDiverged
	case c.next >= s.state.Floor:
		c.log = s.record.Log
		return nil
	}
	c.log, c.next = s.record.Log, s.state.Floor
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
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	c.next += n
	batch := Batch{Events: buf, More: c.next != s.record.Next || c.log != s.record.Log}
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
	if refused := rt.withView(ctx, key, func(view logread.View) (err error) {
		answer, err = view.Page(ctx, q)
		return err
	}); refused != nil {
		return protocol.Refusal(refused)
	}
	return answer
}
