package conns

import (
	"container/list"
	"net"
	"net/http"
	"sync"
	"time"
)

// idleGrace is what a connection gets before it must make way. In a wave of
// reconnects, thousands have sent a request that the server has yet to read.
const idleGrace = 500 * time.Millisecond

// idleConnections bounds the connections that are between requests, or have yet to
// finish their headers. The gateway never sees these. The oldest makes way, so that
// connections which send nothing cannot keep users out.
type idleConnections struct {
	limit int

	mu     sync.Mutex
	order  list.List // of idleConnection
	places map[net.Conn]*list.Element
}

type idleConnection struct {
	net.Conn
	since time.Time
}

// BoundIdle gives an [http.Server].ConnState.
func BoundIdle(limit int) func(net.Conn, http.ConnState) {
	c := &idleConnections{limit: limit, places: map[net.Conn]*list.Element{}}
	return func(conn net.Conn, state http.ConnState) {
		// The server reports a new connection from its accept loop, so waiting here leaves the next ones in the backlog.
		for state == http.StateNew && !c.makeRoom() {
			time.Sleep(time.Millisecond)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.removeLocked(conn)
		if state == http.StateNew || state == http.StateIdle {
			c.places[conn] = c.order.PushBack(idleConnection{conn, time.Now()})
		}
	}
}

func (c *idleConnections) makeRoom() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.order.Len() >= max(c.limit, 1) {
		oldest := c.order.Front().Value.(idleConnection)
		if time.Since(oldest.since) < idleGrace {
			return false
		}
		c.removeLocked(oldest.Conn)
		_ = oldest.Close()
	}
	return true
}

func (c *idleConnections) removeLocked(conn net.Conn) {
	if place := c.places[conn]; place != nil {
		c.order.Remove(place)
		delete(c.places, conn)
	}
}
