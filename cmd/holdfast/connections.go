package main

import (
	"container/list"
	"net"
	"net/http"
	"sync"
)

// boundIdle gives an [http.Server].ConnState that keeps at most limit connections which are
// between requests, or have yet to finish their headers. The gateway never sees these.
// The oldest makes way, so that connections which send nothing cannot keep users out.
func boundIdle(limit int) func(net.Conn, http.ConnState) {
	var mu sync.Mutex
	var idle list.List
	places := map[net.Conn]*list.Element{}
	return func(conn net.Conn, state http.ConnState) {
		mu.Lock()
		defer mu.Unlock()
		if place := places[conn]; place != nil {
			idle.Remove(place)
			delete(places, conn)
		}
		if state == http.StateNew || state == http.StateIdle {
			places[conn] = idle.PushBack(conn)
		}
		if idle.Len() > limit {
			oldest := idle.Remove(idle.Front()).(net.Conn)
			delete(places, oldest)
			_ = oldest.Close()
		}
	}
}
