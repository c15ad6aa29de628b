package runtime

import (
	"context"
	"sync"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// admission counts the runs that execute on this instance. A decision asks it before
// it sets a run going, for whatever reason, so no path leads round the limits.
type admission struct {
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
	lines  map[string][]Key
	inLine map[place]bool
	exempt map[string]bool
}

// place is a user's run in a session. Their next run there takes it over.
type place struct {
	key  Key
	user string
}

func newAdmission(cfg *Config) *admission {
	return &admission{
		maxRuns: cfg.MaxRuns, maxRunsPerUser: cfg.MaxRunsPerUser, freed: make(chan struct{}, 1),
		holders: map[place]int{}, byUser: map[string]int{},
		lines: map[string][]Key{}, inLine: map[place]bool{}, exempt: map[string]bool{},
	}
}

// Exempt frees a user from the limits for each user. A gateway with no Auth does this for its one user.
func (rt *Runtime) Exempt(user string) {
	a := rt.admission
	a.mu.Lock()
	defer a.mu.Unlock()
	a.exempt[user] = true
	a.signalLocked()
}

func (a *admission) isExempt(user string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.exempt[user]
}

// promise keeps a place until endCommit, unless that would pass a limit.
func (a *admission) promise(key Key, user string) *protocol.Error {
	a.mu.Lock()
	defer a.mu.Unlock()
	p := place{key, user}
	switch {
	case a.holders[p] > 0:
	case a.roomLocked(user) <= 0:
		return protocol.Errorf(protocol.RateLimited, "you have %d active runs, which is the limit; wait for one to end", a.maxRunsPerUser)
	case len(a.holders) >= a.maxRuns:
		return protocol.Errorf(protocol.RateLimited, "the server has %d active runs, which is its limit; try again", a.maxRuns)
	}
	a.promised = append(a.promised, p)
	a.takeLocked(p)
	return nil
}

// endCommit ends the promises. The executions that came of them hold their places by now.
func (a *admission) endCommit() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range a.promised {
		a.releaseLocked(p)
	}
	a.promised = nil
}

func (a *admission) take(p place) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.takeLocked(p)
}

func (a *admission) release(p place) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.releaseLocked(p)
}

func (a *admission) takeLocked(p place) {
	a.holders[p]++
	if a.holders[p] == 1 {
		a.byUser[p.user]++
	}
}

func (a *admission) releaseLocked(p place) {
	a.holders[p]--
	if a.holders[p] > 0 {
		return
	}
	delete(a.holders, p)
	a.byUser[p.user]--
	if a.byUser[p.user] == 0 {
		delete(a.byUser, p.user)
	}
	a.signalLocked()
}

// roomLocked gives how many more runs the limit for each user allows.
func (a *admission) roomLocked(user string) int {
	if a.exempt[user] {
		return a.maxRuns
	}
	return a.maxRunsPerUser - a.byUser[user]
}

func (a *admission) count() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.holders)
}

// wait puts a session in its user's line.
func (a *admission) wait(p place) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.inLine[p] {
		a.inLine[p], a.lines[p.user] = true, append(a.lines[p.user], p.key)
		a.signalLocked()
	}
}

func (a *admission) signalLocked() {
	if len(a.lines) > 0 {
		select {
		case a.freed <- struct{}{}:
		default:
		}
	}
}

// next takes from the lines as many sessions as there are places for.
func (a *admission) next() (keys []Key) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for user, line := range a.lines {
		left := a.maxRuns - len(a.holders) - len(keys)
		if left <= 0 {
			break
		}
		n := max(min(len(line), a.roomLocked(user), left), 0)
		for _, key := range line[:n] {
			keys = append(keys, key)
			delete(a.inLine, place{key, user})
		}
		a.lines[user] = line[n:]
		if n == len(line) {
			delete(a.lines, user)
		}
	}
	return keys
}

// admitWaiting has the sessions that wait ask again as places come free, until ctx ends.
func (rt *Runtime) admitWaiting(ctx context.Context) {
	for ctx.Err() == nil && !rt.draining.Load() {
		if keys := rt.admission.next(); len(keys) > 0 {
			rt.tickAll(keys)
			continue // some may have been cancelled meanwhile, and left their places free
		}
		select {
		case <-ctx.Done():
		case <-rt.admission.freed:
		}
	}
}
