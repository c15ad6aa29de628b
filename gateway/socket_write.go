package gateway

import (
	"bytes"
	"context"
	"slices"

	"github.com/holdfast-gateway/holdfast/gateway/internal/wire"
	"github.com/holdfast-gateway/holdfast/protocol"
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

func (s *socket) markDirtyLocked(sub *subscription) {
	if sub.active && !sub.dirty {
		sub.dirty = true
		s.dirty = append(s.dirty, sub)
		s.wakeWriterLocked()
	}
}

// nextLocked takes what to send next: a reply, or else a subscription's events, or nothing.
func (s *socket) nextLocked() (r *reply, sub *subscription) {
	if s.muted {
		return nil, nil
	}
	r = s.nextReplyLocked()
	if r == nil && len(s.dirty) > 0 {
		sub = s.dirty[0]
		sub.dirty, s.dirty = false, slices.Delete(s.dirty, 0, 1)
	}
	return r, sub
}

// writePass sends what is ready, up to about passBytes, in one write.
func (s *socket) writePass() {
	var closing *reply
	s.conn.Cork()
	for size := 0; size < passBytes && closing == nil; {
		s.mu.Lock()
		if s.pingDue && !s.muted {
			s.pingDue = false
			s.conn.AddPing()
		}
		r, sub := s.nextLocked()
		s.mu.Unlock()
		if r != nil {
			size += s.sendReply(r)
			if r.closing != 0 {
				closing = r
			}
		} else if sub != nil {
			size += s.sendEvents(sub)
		} else {
			break
		}
	}
	if err := s.conn.Uncork(); err != nil {
		s.abort()
	} else if closing != nil {
		s.close(closing.closing, string(closing.answer.Code))
	}

	s.mu.Lock()
	ended := s.ended && s.unfinished == 0
	more := !s.muted && (s.nextReplyLocked() != nil || len(s.dirty) > 0 || s.pingDue)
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

func (s *socket) send(v any) int {
	buf := wire.GetBuffer()
	defer wire.PutBuffer(buf)
	*buf = protocol.AppendJSON(*buf, v)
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
		answer.Heads = map[string]int64{}
		for _, sub := range s.subs {
			answer.Heads[sub.sessionID] = sub.cursor.Position()
		}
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
	size = s.send(answer)
	for _, sub := range revoked {
		size += s.drop(sub, errNotAllowed(sub.sessionID))
	}
	return size
}

// replace makes sub, which may be nil, the socket's subscription to a session.
func (s *socket) replace(sessionID string, sub *subscription) {
	s.mu.Lock()
	i, old := s.find(sessionID)
	if old != nil {
		old.active = false
		s.dirty = slices.DeleteFunc(s.dirty, func(d *subscription) bool { return d == old })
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

// sendEvents sends one frame of a subscription.
func (s *socket) sendEvents(sub *subscription) int {
	buf := wire.GetBuffer()
	defer wire.PutBuffer(buf)
	*buf = append(append(append(*buf, `{"type":"events","sessionId":"`...), sub.sessionID...), `","events":[`...)
	batch, err := sub.cursor.Next(context.Background(), *buf)
	if batch.More {
		s.mu.Lock()
		s.markDirtyLocked(sub)
		s.mu.Unlock()
	}
	s.g.cfg.Observer.read(&batch)
	switch {
	case err != nil:
		return s.drop(sub, err)
	case batch.Reset != nil:
		return s.send(batch.Reset)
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
