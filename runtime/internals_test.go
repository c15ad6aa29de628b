package runtime

import (
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
)

// SessionsInMemory lets tests see that a session has left.
func (rt *Runtime) SessionsInMemory() (n int) {
	rt.eachSession(func(*session) { n++ })
	return n
}

// AwaitCommit lets a test's agent give each output a commit of its own.
func (t *Turn) AwaitCommit() { _ = t.exec.awaitCommit(t.exec.ctx) }

// RecentFor is how long events stay in memory.
const RecentFor = eventlog.RecentFor

// ForgetRecent makes the next reads ask the store.
func (rt *Runtime) ForgetRecent() {
	rt.recent.Expire(time.Now())
	rt.recent.Expire(time.Now().Add(eventlog.RecentFor))
	rt.forget()
}

// SetBudget makes a few sessions a heavy load.
func (rt *Runtime) SetBudget(units float64) { rt.schedule.SetBudget(units) }
