package gateway

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway/internal/wire"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

var errRestart = protocol.Errorf(protocol.Unavailable, "the server is restarting; connect again")

// idForm is that of a message's id. The time is how a resume tells one log from another under the same session id.
var idForm = regexp.MustCompile(`^(-?\d+)(?::(\d+))?$`)

// stream is one SSE response.
type stream struct {
	g       *Gateway
	w       http.ResponseWriter
	control *http.ResponseController
	cursor  *runtime.Cursor
	woken   chan struct{}
	// deadline is the write deadline in force.
	deadline time.Time
}

func (g *Gateway) serveEvents(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	members := queryMembers(r)
	if id := r.Header.Get("Last-Event-ID"); id != "" {
		position := idForm.FindStringSubmatch(id)
		if position == nil {
			return protocol.Errorf(protocol.BadFrame, "Last-Event-ID must be the id of a message: a seq and a time, as in 3:1798761600123, or a seq alone")
		}
		members["after"], members["afterTime"] = queryValue(position[1]), queryValue(position[2])
	}
	frame, err := g.frameOf(r, protocol.Resume, members)
	if err == nil {
		err = g.quotas.open(who)
	}
	if err != nil {
		return err
	}
	defer g.quotas.close(who)

	s := g.newStream(w)
	answer := g.await(r.Context(), request{who: who, frame: &frame, attach: func(key runtime.Key) (*runtime.Cursor, *protocol.Error) {
		s.cursor = g.rt.Attach(key, s.wake)
		s.cursor.TimeResets = true
		return s.cursor, nil
	}})
	if s.cursor != nil {
		defer s.cursor.Close()
	}
	if answer.Error != nil {
		return answer.Error
	}
	s.serve(r, who, answer, func() (bool, *protocol.Error) { return s.sendBatch(r, who) })
	return nil
}

func (g *Gateway) newStream(w http.ResponseWriter) *stream {
	return &stream{g: g, w: w, control: http.NewResponseController(w), woken: make(chan struct{}, 1)}
}

// sender sends what a stream has, after a wake-up. It reports whether the client still takes bytes.
type sender func() (open bool, err *protocol.Error)

// serve sends an ack, and then what sendMore has, until the stream ends.
func (s *stream) serve(r *http.Request, who *Principal, ack protocol.Answer, sendMore sender) {
	g, w := s.g, s.w
	g.cfg.Observer.connected("sse", 1)
	defer g.cfg.Observer.connected("sse", -1)
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store, no-transform")
	w.Header().Set("X-Accel-Buffering", "no")
	if open := s.send(fmt.Appendf(nil, "retry: 1000\nevent: ack\ndata: %s\n\n", protocol.AppendJSON(nil, ack))); !open {
		return
	}
	if err := s.follow(r, who, sendMore); err != nil {
		if err.Code == protocol.Internal {
			g.cfg.Observer.refused(err)
		}
		answer := protocol.Refusal(err)
		answer.SessionID = ack.SessionID
		s.send(fmt.Appendf(nil, "event: session-error\ndata: %s\n\n", protocol.AppendJSON(nil, answer)))
	}
}

func (s *stream) wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

// follow sends events until the client leaves, or until the error that it returns.
func (s *stream) follow(r *http.Request, who *Principal, sendMore sender) *protocol.Error {
	heartbeat := time.NewTicker(s.g.cfg.Heartbeat)
	defer heartbeat.Stop()
	var expired <-chan time.Time
	if !who.Expires.IsZero() {
		expired = time.After(time.Until(who.Expires))
	}
	s.wake()
	for open := true; open; {
		select {
		case <-s.woken:
			if who.expired() {
				return errExpired
			}
			var err *protocol.Error
			if open, err = sendMore(); err != nil {
				return err
			}
		case <-heartbeat.C:
			open = s.send([]byte(": heartbeat\n\n"))
		case <-expired:
			return errExpired
		case <-s.g.ctx.Done():
			return errRestart
		case <-r.Context().Done():
			open = false
		}
	}
	return nil
}

func (s *stream) sendBatch(r *http.Request, who *Principal) (open bool, err *protocol.Error) {
	in, out := wire.GetBuffer(), wire.GetBuffer()
	defer wire.PutBuffer(out)
	batch, hold, err := s.next(r.Context(), who, *in)
	defer hold.Release()
	if batch.More {
		s.wake()
	}
	s.g.cfg.Observer.read(&batch)
	if reset := batch.Reset; reset != nil {
		id := "-1" // before the first event there is no time
		if reset.After >= 0 {
			id = fmt.Sprintf("%d:%d", reset.After, batch.ResetTime)
		}
		*out = fmt.Appendf(*out, "id: %s\nevent: reset\ndata: %s\n\n", id, protocol.AppendJSON(nil, reset))
	}
	for line := range bytes.Lines(batch.Events) {
		seq, rest := cutNumber(line, `"seq":`)
		logged, _ := cutNumber(rest, `"time":`)
		*out = append(append(append(append(*out, "id: "...), seq...), ':'), logged...)
		*out = append(append(append(*out, "\nevent: session-event\ndata: "...), line...), '\n')
	}
	if batch.Events != nil {
		*in = batch.Events
	}
	wire.PutBuffer(in)
	hold.Resize(cap(*out))
	if len(*out) == 0 {
		return true, err
	}
	return s.send(*out), err
}

// next reads a batch, with a hold on it unless it is a small one from memory.
func (s *stream) next(ctx context.Context, who *Principal, buf []byte) (runtime.Batch, *runtime.Hold, *protocol.Error) {
	if batch, ok := s.cursor.Poll(buf); ok {
		return batch, nil, nil
	}
	hold, noRoom := s.g.reserve(ctx, who)
	if noRoom != nil {
		return runtime.Batch{More: true}, nil, nil // it asks again, after any heartbeat that is due
	}
	batch, err := s.cursor.Next(ctx, buf)
	return batch, hold, err
}

// cutNumber gives the digits of the first field of that name in an encoded event, and what follows them.
func cutNumber(event []byte, name string) (digits, rest []byte) {
	_, rest, _ = bytes.Cut(event, []byte(name))
	digits, rest, _ = bytes.Cut(rest, []byte(","))
	return digits, rest
}

// send writes and flushes, and reports whether the client still takes bytes.
func (s *stream) send(data []byte) bool {
	for chunk := range slices.Chunk(data, wire.ChunkBytes) {
		// Moving the deadline costs a timer, so it moves only now and then.
		if timeout := deadBeats * s.g.cfg.Heartbeat; time.Until(s.deadline) < timeout-s.g.cfg.Heartbeat/sweepsPerBeat {
			s.deadline = time.Now().Add(timeout)
			_ = s.control.SetWriteDeadline(s.deadline)
		}
		if _, err := s.w.Write(chunk); err != nil {
			return false
		}
	}
	return s.control.Flush() == nil
}
