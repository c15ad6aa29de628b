package gateway

import (
	"fmt"
	"net/http"

	"github.com/holdfast-gateway/holdfast/gateway/internal/wire"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// nextChange takes the next change that who may see.
func nextChange(watcher *runtime.Watcher, who *Principal) (protocol.ListChange, bool) {
	for {
		change, ok := watcher.Next(who.Admin)
		if !ok || change.SessionID == "" || who.allows(change.SessionID) {
			return change, ok
		}
	}
}

// answerWatch gives the answer to a watch or an unwatch, which takes effect when that is sent.
func (g *Gateway) answerWatch(who *Principal) protocol.Answer {
	if _, err := g.authorize(who, read, ""); err != nil {
		return protocol.Refusal(err)
	}
	return protocol.Answer{Type: "ack"}
}

// watch and the two methods below are the writer's.
func (s *socket) watch() {
	if s.watcher != nil {
		return
	}
	s.mu.Lock()
	space := s.who.Space
	s.mu.Unlock()
	s.watcher = s.g.rt.Watch(space, s.markChangesDue)
}

func (s *socket) unwatch() {
	if s.watcher != nil {
		s.watcher.Close()
		s.watcher = nil
	}
}

// sendChanges sends what the watcher has, up to about half of a pass, so that events get their turn.
func (s *socket) sendChanges() (size int) {
	s.mu.Lock()
	who, due := s.who, s.changesDue && !s.muted
	s.changesDue = false
	s.mu.Unlock()
	if !due || s.watcher == nil {
		return 0
	}
	buf := wire.GetBuffer()
	defer wire.PutBuffer(buf)
	for size < passBytes/2 {
		change, ok := nextChange(s.watcher, who)
		if !ok {
			return size
		}
		*buf = protocol.AppendJSON((*buf)[:0], change)
		s.conn.AddText(*buf)
		size += len(*buf)
	}
	s.markChangesDue()
	return size
}

func (s *socket) markChangesDue() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changesDue = true
	s.wakeWriterLocked()
}

// serveWatch is a watch as SSE.
func (g *Gateway) serveWatch(w http.ResponseWriter, r *http.Request, who *Principal) *protocol.Error {
	answer := g.answerWatch(who)
	if answer.Error != nil {
		return answer.Error
	}
	if r.URL.RawQuery != "" {
		return protocol.Errorf(protocol.BadFrame, "a watch takes no field but space; it sends each row, and the client filters")
	}
	if err := g.quotas.open(who); err != nil {
		return err
	}
	defer g.quotas.close(who)
	s := g.newStream(w)
	watcher := g.rt.Watch(who.Space, s.wake)
	defer watcher.Close()
	s.serve(r, who, answer, func() (bool, *protocol.Error) {
		var out []byte
		for len(out) < passBytes {
			change, ok := nextChange(watcher, who)
			if !ok {
				return len(out) == 0 || s.send(out), nil
			}
			out = fmt.Appendf(out, "event: %s\ndata: %s\n\n", change.Type, protocol.AppendJSON(nil, change))
		}
		s.wake()
		return s.send(out), nil
	})
	return nil
}
