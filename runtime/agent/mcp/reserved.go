package mcp

import (
	"slices"
	"sync"

	"github.com/holdfast-gateway/holdfast/runtime"
)

// reservedNames remembers the names under which a PerUser server's tools have been offered, to
// anybody. A browser's tool must not take one while the server is down, or closed to its user.
type reservedNames struct {
	mu sync.Mutex
	// offered has up to maxTools names for each server that has given a list.
	offered map[string]map[string]bool
	failed  map[string]bool
}

func (r *reservedNames) add(server string, tools []runtime.Tool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.offered[server] == nil {
		r.offered[server] = map[string]bool{}
	}
	for _, tool := range tools {
		if len(r.offered[server]) < maxTools {
			r.offered[server][tool.Name] = true
		}
	}
}

func (r *reservedNames) noteFailure(server string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failed[server] = true
}

// has reports whether one of the servers has had the name. One that has only ever failed may have any.
func (r *reservedNames) has(servers []string, name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(servers, func(server string) bool {
		return r.offered[server][name] || r.offered[server] == nil && r.failed[server]
	})
}
