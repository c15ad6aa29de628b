package gateway

import (
	"bytes"
	"slices"

	"github.com/holdfast-gateway/holdfast/gateway/internal/wire"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// passBytes ends a writer's pass, so that one socket's replay does not hold up others.
const passBytes = 32 << 10

// wakeWriterLocked makes sure that the writer will run.
func (s *socket) wakeWriterLocked() {
	if !s.writing {
		s.writing = true
		s.g.writers.Submit(s)
	}
}

// markDirtyLocked has the writer look at a subscription, at once or after its fetch.
func (s *socket) markDirtyLocked(sub *subscription) {
	if !sub.active || sub.dirty {
		return
	}
	sub.dirty = true
	if !sub.fetching {
		s.dirty = append(s.dirty, sub)
		s.wakeWriterLocked()
	}
}

func (s *socket) cleanLocked(sub *subscription) {
	sub.dirty, s.dirty = false, slices.DeleteFunc(s.dirty, func(d *subscription) bool { return d == sub })
}

// nextLocked takes what to send next: a reply, or else a fetched frame, or else a subscription's events, or nothing.
func (s *socket) nextLocked() (*reply, *fetch, *subscription) {
	if s.muted {
		return nil, nil, nil
	}
	if r := s.nextReplyLocked(); r != nil {
		return r, nil, nil
	}
	if f := s.doneFetchLocked(); f != nil || len(s.dirty) == 0 {
		return nil, f, nil
	}
	sub := s.dirty[0]
	sub.dirty, s.dirty = false, slices.Delete(s.dirty, 0, 1)
	return nil, nil, sub
}

// writePass sends what is ready, up to about passBytes, in one write.
func (s *socket) writePass() {
	var closing *reply
	var holds []*runtime.Hold
	s.conn.Cork()
	size := 0
	if s.watcher != nil {
		size = s.sendChanges()
	}
	for size < passBytes && closing == nil {
		s.mu.Lock()
		if s.pingDue && !s.muted {
			s.pingDue = false
			s.conn.AddPing()
		}
		r, f, sub := s.nextLocked()
		s.mu.Unlock()
		if r != nil {
			size += s.sendReply(r)
			if r.hold != nil {
				holds = append(holds, r.hold)
			}
			if r.closing != 0 {
				closing = r
			}
		} else if f != nil {
			size += s.sendFetched(f)
			holds = append(holds, f.hold)
		} else if sub != nil {
			size += s.sendEvents(sub)
		} else {
			break
		}
	}
	err := s.conn.Uncork()
	for _, hold := range holds {
		hold.Release()
	}
	if err != nil {
		s.abort()
	} else if closing != nil {
		s.close(closing.closing, string(closing.answer.Code))
	}

	s.mu.Lock()
	ended := s.ended && s.unfinished == 0
	more := !s.muted && (s.nextReplyLocked() != nil || s.doneFetchLocked() != nil || len(s.dirty) > 0 || s.pingDue || s.changesDue && s.watcher != nil)
	restart := s.restarting && !more && len(s.replies) == 0
	s.writing = more || ended
	s.mu.Unlock()
	switch {
	case ended:
		s.release()
	case more:
		s.g.writers.Submit(s)
	case restart:
		s.close(protocol.CloseRestart, "restart")
	}
}

func (s *socket) send(answer protocol.Answer) int {
	buf := wire.GetBuffer()
	defer wire.PutBuffer(buf)
	*buf = appendAnswer(*buf, answer)
	s.conn.AddText(*buf)
	return len(*buf)
}

// sendReply sends a reply, and makes its frame take effect on the cursors.
func (s *socket) sendReply(r *reply) (size int) {
	answer := r.answer
	s.g.cfg.Observer.refused(answer.Error)
	unused := r.sub
	var revoked []*subscription
	_, attached := s.find(r.sessionID)
	switch {
	case answer.Error != nil:
	case r.frameType == protocol.Ping:
		answer.Heads = s.heads()
	case r.frameType == protocol.Watch:
		s.watch()
	case r.frameType == protocol.Unwatch:
		s.unwatch()
	case r.frameType == protocol.Leave:
		s.replace(r.sessionID, nil)
	case r.frameType == protocol.Prompt && attached == nil:
		r.sub.cursor.MoveTo(*answer.Seq)
		fallthrough
	case r.frameType == protocol.Resume:
		s.replace(r.sessionID, r.sub)
		unused = nil
	}
	if unused != nil {
		unused.cursor.Close()
	}
	s.mu.Lock()
	s.dequeueLocked(r)
	// A narrower token ends subscriptions, also one whose frame it has passed.
	if r.frameType == protocol.Auth || r.passed && r.sub != nil {
		for _, sub := range s.subs {
			if !s.who.allows(sub.sessionID) {
				revoked = append(revoked, sub)
			}
		}
	}
	s.mu.Unlock()
	size = s.send(*answer)
	for _, sub := range revoked {
		size += s.drop(sub, errNotAllowed(sub.sessionID))
	}
	return size
}

// heads gives the last seq that has been sent of each attached session.
func (s *socket) heads() map[string]int64 {
	heads := map[string]int64{}
	for _, sub := range s.subs {
		heads[sub.sessionID] = sub.cursor.Position()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.fetches {
		if f.sub.active {
			heads[f.sub.sessionID] = f.sent
		}
	}
	return heads
}

// replace makes sub, which may be nil, the socket's subscription to a session.
func (s *socket) replace(sessionID string, sub *subscription) {
	s.mu.Lock()
	i, old := s.find(sessionID)
	if old != nil {
		old.active = false
		s.cleanLocked(old)
		s.forgetFetchesLocked(func(f *fetch) bool { return f.sub == old && !f.started })
		s.subs = slices.Delete(s.subs, i, i+1)
	}
	if sub != nil {
		s.subs, sub.active = slices.Insert(s.subs, i, sub), true
		s.markDirtyLocked(sub)
	}
	s.mu.Unlock()
	if old != nil {
		old.cursor.Close()
	}
}

// drop ends a subscription, and tells the client why.
func (s *socket) drop(sub *subscription, err *protocol.Error) int {
	s.replace(sub.sessionID, nil)
	s.g.cfg.Observer.refused(err)
	answer := protocol.Refusal(err)
	answer.SessionID = sub.sessionID
	return s.send(answer)
}

// eventsBuffer gives a buffer that holds the start of a frame of a subscription's events.
func eventsBuffer(sub *subscription) *[]byte {
	buf := wire.GetBuffer()
	*buf = append(append(append(*buf, `{"type":"events","sessionId":"`...), sub.sessionID...), `","events":[`...)
	return buf
}

// sendEvents sends one frame of a subscription, or has it fetched if it is not in memory.
func (s *socket) sendEvents(sub *subscription) int {
	buf := eventsBuffer(sub)
	defer wire.PutBuffer(buf)
	batch, ok := sub.cursor.Poll(*buf)
	if !ok {
		s.fetchLater(sub)
		return 0
	}
	return s.sendBatch(sub, buf, &batch)
}

// sendBatch sends what a subscription's cursor has read into a buffer from eventsBuffer.
func (s *socket) sendBatch(sub *subscription, buf *[]byte, batch *runtime.Batch) int {
	if batch.More {
		s.mu.Lock()
		s.markDirtyLocked(sub)
		s.mu.Unlock()
	}
	s.g.cfg.Observer.read(batch)
	switch {
	case batch.Reset != nil:
		*buf = protocol.AppendJSON((*buf)[:0], batch.Reset)
		s.conn.AddText(*buf)
		return len(*buf)
	case batch.Events == nil:
		return 0
	}
	// The stored lines become the array's elements as they are.
	frame := batch.Events
	for rest := frame[len(*buf):]; len(rest) > 0; {
		end := bytes.IndexByte(rest, '\n')
		rest[end], rest = ',', rest[end+1:]
	}
	*buf = append(frame[:len(frame)-1], "]}"...)
	s.conn.AddText(*buf)
	return len(*buf)
}
