package runtime

import (
	"sync"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
)

// admission counts the runs that execute on this instance, with the prompts that are about to.
type admission struct {
	mu     sync.Mutex
	total  int
	byUser map[string]int
}

// admit holds a place among the runs for a command, until done has its answer.
func (rt *Runtime) admit(user string, a machine.Starter, done func(protocol.Answer)) func(protocol.Answer) {
	if overLimit := rt.admission.reserve(user, &rt.cfg); overLimit != nil {
		a.SetOverLimit(overLimit)
		return done
	}
	return func(answer protocol.Answer) {
		rt.admission.add(user, -1)
		done(answer)
	}
}

func (a *admission) add(user string, n int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.addLocked(user, n)
}

func (a *admission) addLocked(user string, n int) {
	a.total += n
	a.byUser[user] += n
	if a.byUser[user] == 0 {
		delete(a.byUser, user)
	}
}

// reserve counts one more for the user, unless that would pass a limit.
func (a *admission) reserve(user string, cfg *Config) *protocol.Error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case cfg.MaxRunsPerUser > 0 && a.byUser[user] >= cfg.MaxRunsPerUser:
		return protocol.Errorf(protocol.RateLimited, "you have %d active runs, which is the limit; wait for one to end", cfg.MaxRunsPerUser)
	case cfg.MaxRuns > 0 && a.total >= cfg.MaxRuns:
		return protocol.Errorf(protocol.RateLimited, "the server has %d active runs, which is its limit; try again", cfg.MaxRuns)
	}
	a.addLocked(user, 1)
	return nil
}

func (a *admission) count() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.total
}
