package admission

import (
	"sync"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Counter counts the runs that execute on this instance. A decision asks it before
// it sets a run going, for whatever reason, so no path leads round the limits.
type Counter struct {
	maxRuns, maxRunsPerUser int
	// freed says that a session which waits may now have room.
	freed chan struct{}

	mu sync.Mutex
	// holders counts, for each place that is taken, its execution and its promises.
	holders map[place]int
	byUser  map[string]int
	// promised holds the places of the commit under way, whose executions have yet to begin.
	promised []place
	// lines holds each user's sessions that wait for a place, oldest first, and inLine the same as a set.
	lines  map[string][]store.Key
	inLine map[place]bool
	exempt map[string]bool
}

// place is a user's run in a session. Their next run there takes it over.
type place struct {
	key  store.Key
	user string
}

// New makes a counter with limits for the instance and for each user.
func New(maxRuns, maxRunsPerUser int) *Counter {
	return &Counter{
		maxRuns: maxRuns, maxRunsPerUser: maxRunsPerUser, freed: make(chan struct{}, 1),
		holders: map[place]int{}, byUser: map[string]int{},
		lines: map[string][]store.Key{}, inLine: map[place]bool{}, exempt: map[string]bool{},
	}
}

// Exempt frees a user from the limit for each user.
func (c *Counter) Exempt(user string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.exempt[user] = true
	c.signalLocked()
}

// IsExempt reports whether Exempt was called for a user.
func (c *Counter) IsExempt(user string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.exempt[user]
}

// Promise keeps a place until EndCommit, unless that would pass a limit.
func (c *Counter) Promise(key store.Key, user string) *protocol.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := place{key, user}
	switch {
	case c.holders[p] > 0:
	case c.roomLocked(user) <= 0:
		return protocol.Errorf(protocol.RateLimited, "you have %d active runs, which is the limit; wait for one to end", c.maxRunsPerUser)
	case len(c.holders) >= c.maxRuns:
		return protocol.Errorf(protocol.RateLimited, "the server has %d active runs, which is its limit; try again", c.maxRuns)
	}
	c.promised = append(c.promised, p)
	c.takeLocked(p)
	return nil
}

// EndCommit ends the promises. The executions that came of them hold their places by now.
func (c *Counter) EndCommit() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.promised {
		c.releaseLocked(p)
	}
	c.promised = nil
}

// Take holds a place for an execution, until Release.
func (c *Counter) Take(key store.Key, user string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.takeLocked(place{key, user})
}

// Release ends a Take.
func (c *Counter) Release(key store.Key, user string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.releaseLocked(place{key, user})
}

func (c *Counter) takeLocked(p place) {
	c.holders[p]++
	if c.holders[p] == 1 {
		c.byUser[p.user]++
	}
}

func (c *Counter) releaseLocked(p place) {
	c.holders[p]--
	if c.holders[p] > 0 {
		return
	}
	delete(c.holders, p)
	c.byUser[p.user]--
	if c.byUser[p.user] == 0 {
		delete(c.byUser, p.user)
	}
	c.signalLocked()
}

// roomLocked gives how many more runs the limit for each user allows.
func (c *Counter) roomLocked(user string) int {
	if c.exempt[user] {
		return c.maxRuns
	}
	return c.maxRunsPerUser - c.byUser[user]
}

// Count gives the places that are taken.
func (c *Counter) Count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.holders)
}

// Wait puts a session in its user's line.
func (c *Counter) Wait(key store.Key, user string) {
	p := place{key, user}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.inLine[p] {
		c.inLine[p], c.lines[p.user] = true, append(c.lines[p.user], p.key)
		c.signalLocked()
	}
}

func (c *Counter) signalLocked() {
	if len(c.lines) > 0 {
		select {
		case c.freed <- struct{}{}:
		default:
		}
	}
}

// Freed receives when Next may have something new.
func (c *Counter) Freed() <-chan struct{} { return c.freed }

// Next takes from the lines as many sessions as there are places for.
func (c *Counter) Next() (keys []store.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for user, line := range c.lines {
		left := c.maxRuns - len(c.holders) - len(keys)
		if left <= 0 {
			break
		}
		n := max(min(len(line), c.roomLocked(user), left), 0)
		for _, key := range line[:n] {
			keys = append(keys, key)
			delete(c.inLine, place{key, user})
		}
		c.lines[user] = line[n:]
		if n == len(line) {
			delete(c.lines, user)
		}
	}
	return keys
}
