package gateway

import (
	"bytes"
	"context"
	"errors"
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/gateway/internal/wire"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// headCost is what a ping counts for, in bytes read, for each session in its pong.
const headCost = 32

// listen waits for a frame, and leaves it to the pool, since decoding grows a
// stack that an idle socket would otherwise keep.
func (s *socket) listen() {
	s.conn.Await()
	s.g.readers.Submit(s)
}

func (s *socket) read() {
	var data []byte
	message, isText, err := s.conn.Reader()
	if err == nil {
		data, err = s.readLimiter.Load().readAll(context.Background(), message, s.g.cfg.Limits.BodyTimeout, s.abort)
		s.throttle(1, 0)
	}
	open := false
	switch {
	case errors.Is(err, wire.ErrTooBig):
		s.g.cfg.Observer.refused(&protocol.Error{Code: protocol.TooLarge})
		s.close(wire.StatusMessageTooBig, "the frame is too large")
	case err != nil:
	case isText && !utf8.Valid(data):
		s.g.cfg.Observer.refused(&protocol.Error{Code: protocol.BadFrame})
		s.close(wire.StatusInvalidText, "a text frame must be UTF-8")
	default:
		open = s.take(data, isText)
	}
	if open {
		go s.listen()
	} else {
		s.end()
	}
}

func (s *socket) throttle(frames, size int) { s.readLimiter.Load().throttle(s.g.ctx, frames, size) }

// take queues a frame's reply and sees to its answer. It reports whether the socket is still open.
func (s *socket) take(data []byte, isText bool) bool {
	if len(bytes.TrimSpace(data)) == 0 {
		return true
	}
	frame, err := protocol.DecodeFrame(data, s.g.rt.Limits())
	if !isText {
		err = protocol.Errorf(protocol.BadFrame, "expected a text frame, not a binary one")
	}
	r := &reply{frameType: frame.Type, id: frame.ID, sessionID: frame.SessionID}
	if frame.Type != protocol.Ping {
		r.size = int32(min(len(data), aheadBytes))
	}
	who, open := s.enqueue(r)
	switch {
	case !open:
	case err != nil:
		s.answer(r, protocol.Refusal(err))
	case frame.Type == protocol.Ping:
		s.mu.Lock()
		heads := len(s.subs)
		s.mu.Unlock()
		s.throttle(0, heads*headCost)
		s.answer(r, protocol.Answer{Type: "pong"})
	case frame.Type == protocol.Auth:
		return s.authenticate(r, who, frame.Token)
	case frame.Type == protocol.Leave && who == nil:
		s.answer(r, protocol.Refusal(errAnonymous))
	case frame.Type == protocol.Leave:
		s.answer(r, protocol.Answer{Type: "ack"})
	case frame.Type == protocol.Watch || frame.Type == protocol.Unwatch:
		s.g.logVisit(who, frame.Type, "")
		s.answer(r, s.g.answerWatch(who))
	default:
		s.g.logVisit(who, frame.Type, frame.SessionID)
		s.submit(r, &request{who: who, frame: &frame, trace: s.trace})
	}
	return open
}

// attach makes the subscription that takes effect with r's ack.
func (s *socket) attach(r *reply, key runtime.Key) (*runtime.Cursor, *protocol.Error) {
	s.mu.Lock()
	_, attached := s.find(key.ID)
	refused := attached == nil && len(s.subs) >= s.g.rt.Limits().SessionsPerSocket
	s.mu.Unlock()
	if refused {
		return nil, protocol.Errorf(protocol.TooLarge, "this socket has %d sessions, which is the limit; leave one", s.g.rt.Limits().SessionsPerSocket)
	}
	sub := &subscription{sessionID: key.ID}
	sub.cursor = s.g.rt.Attach(key, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.markDirtyLocked(sub)
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	r.sub = sub
	return sub.cursor, nil
}

// authenticate answers an auth frame, and reports whether to read on.
func (s *socket) authenticate(r *reply, current *Principal, token string) bool {
	who, err := s.g.verify(s.g.ctx, Credentials{Token: token})
	var barred *protocol.Error
	if err == nil && s.g.cfg.Auth != nil {
		who, barred = s.g.enter(who, s.space)
	}
	var closing wire.Status
	switch {
	case barred != nil:
		err, closing = barred, protocol.CloseUnauthorized
	case err == nil && who == nil:
		err, closing = errAnonymous, protocol.CloseUnauthorized
	case err != nil && err.Code == protocol.Unauthorized:
		closing = protocol.CloseUnauthorized
	case err != nil:
	case current == nil:
		if err = s.g.quotas.promote(who); err != nil {
			closing = wire.StatusTryAgainLater
		}
	case who.Sub != current.Sub || who.Space != current.Space:
		err = protocol.Errorf(protocol.Forbidden, "the token is for another user or space; open a new socket")
	default:
		err = s.g.quotas.spend(who)
	}
	if err == nil {
		s.admit(who)
		answer := protocol.Answer{Type: "ack", Sub: who.Sub, Space: who.Space, Access: who.access()}
		if !who.Expires.IsZero() {
			answer.ExpiresAt = who.Expires.UnixMilli()
		}
		s.answer(r, answer)
		return true
	}
	r.closing = closing
	s.answer(r, protocol.Refusal(err))
	s.mu.Lock()
	defer s.mu.Unlock()
	for closing != 0 && !s.muted {
		s.room.Wait()
	}
	return !s.muted
}
