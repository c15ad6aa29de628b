package runtime

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// frameBytes is what a frame of events holds, less room for its envelope.
const frameBytes = protocol.EventsFrameBytes - 1024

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
	log  LogID
	next int64
	// placedAt was the log's end at the resume. What came later is fresh, even from a shared store.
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

// Resume places the cursor as a resume frame asks, and gives the session's head.
// If the frame's cursor cannot be served, the first batch is a reset.
func (c *Cursor) Resume(ctx context.Context, f *protocol.Frame) (head int64, refused *protocol.Error) {
	refused = c.rt.withView(ctx, c.session.key, func(view logView) error {
		next, reason, err := view.place(ctx, f)
		if err != nil {
			return err
		}
		c.session.mu.Lock()
		defer c.session.mu.Unlock()
		c.log, c.next, c.compact, c.reset = view.log, next, f.Compact, nil
		c.placedAt, c.live = view.next, next == view.next
		if head = view.next - 1; reason != "" {
			c.reset = c.resetTo(next, view.state, reason)
		}
		return nil
	})
	return head, refused
}

// place gives the seq at which a resume goes on, and the reason if that is not where it asked to.
func (v logView) place(ctx context.Context, f *protocol.Frame) (next int64, reason string, err error) {
	floor := v.state.Floor
	if f.After != nil && *f.After >= 0 {
		if reason, err = v.check(ctx, *f.After, f.AfterTime); reason == "" || err != nil {
			return *f.After + 1, "", err
		}
	}
	next = floor
	if f.Window > 0 {
		if next, err = v.startBefore(ctx, v.next, f.Window); err == nil {
			next, err = v.keepQueued(ctx, next)
		}
	}
	switch {
	case reason != "":
	case next > floor:
		reason = protocol.ResetWindow
	case next > 0:
		reason = protocol.ResetTrimmed
	}
	return next, reason, err
}

// check gives the reason why a reader who has seen up to after cannot go on from there, or "".
func (v logView) check(ctx context.Context, after int64, afterTime *int64) (string, error) {
	switch {
	case after >= v.next:
		return protocol.ResetDiverged, nil
	case after < v.state.Floor-1:
		return protocol.ResetTrimmed, nil
	case afterTime == nil:
		return "", nil
	}
	logged := v.state.FloorTime
	var err error
	if after >= v.state.Floor {
		logged, err = v.timeOf(ctx, after)
	}
	if err == nil && logged != *afterTime {
		return protocol.ResetDiverged, nil
	}
	return "", err
}

func (c *Cursor) resetTo(next int64, st *state, reason string) *protocol.Reset {
	return &protocol.Reset{Type: "reset", SessionID: c.session.key.ID, After: next - 1, HasMore: next > st.Floor, Reason: reason}
}

// Next reads one frame's worth, and appends the events to buf. It waits for the
// store if it must, but never for new events. While the store is away it gives
// nothing, and wakes the reader later. An error is final for this cursor.
func (c *Cursor) Next(ctx context.Context, buf []byte) (Batch, *protocol.Error) {
	s := c.session
	s.mu.Lock()
	c.woken = false
	if reset := c.nextReset(); reset != nil {
		s.mu.Unlock()
		return Batch{Reset: reset, More: true}, nil
	}
	if s.state == nil || c.next >= s.record.Next {
		s.mu.Unlock()
		return Batch{}, nil
	}
	view := c.rt.view(s)
	if c.rt.shared != nil && c.next >= c.placedAt {
		view.tail = s.tail
	}
	s.mu.Unlock()

	events, err := view.read(ctx, buf, c.next, view.next)
	if errors.Is(err, errGone) {
		if _, err = c.rt.load(ctx, s.key, true); err == nil {
			return Batch{More: true}, nil
		}
	}
	if errors.Is(err, ErrDamaged) {
		return Batch{}, c.rt.refusal(s.key, err)
	} else if err != nil {
		time.AfterFunc(retryAfter, c.wake)
		return Batch{}, nil
	}
	return c.advance(events, len(buf)), nil
}

// nextReset gives the reset that is due, if any, and moves the cursor with it. The mutex is held.
func (c *Cursor) nextReset() (reset *protocol.Reset) {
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
	size, n := fitLines(buf[start:], frameBytes)
	if buf = buf[:start+size]; c.compact && n > 1 {
		buf = slices.Delete(protocol.AppendRanges(buf, buf[start:]), start, start+size)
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
