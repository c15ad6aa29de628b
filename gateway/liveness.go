package gateway

import (
	"maps"
	"slices"
	"time"
)

const (
	sweepsPerBeat = 4
	// deadBeats is how many heartbeats a link may stay silent, or take no bytes.
	deadBeats = 3
)

// sweep watches all sockets from one goroutine, so that none needs a timer.
func (g *Gateway) sweep() {
	ticker := time.NewTicker(g.cfg.Heartbeat / sweepsPerBeat)
	defer ticker.Stop()
	for {
		select {
		case <-g.ctx.Done():
			return
		case <-ticker.C:
		}
		g.quotas.forget()
		for _, s := range g.allSockets() {
			s.checkLife()
		}
	}
}

func (g *Gateway) allSockets() []*socket {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.sockets))
}

func (s *socket) checkLife() {
	const dead = deadBeats * sweepsPerBeat
	quiet, stuck := s.conn.Tick()
	switch {
	case quiet > dead || stuck > dead:
		s.abort()
	case quiet%sweepsPerBeat == 0:
		// Any byte from the peer counts as its answer.
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pingDue = true
		s.wakeWriterLocked()
	}
}
