package runtime

import (
	"context"

	"github.com/holdfast-gateway/holdfast/runtime/internal/budget"
)

// Hold is memory that counts against a user's budget, [Config].MaxMemoryPerUser.
// Resize it to what a read gave, and Release it once that has been sent. The nil Hold counts nothing.
type Hold = budget.Hold

// Reserve waits until the user has room for one more read of a log or of the session
// list, or ctx ends. [Turn.History] reserves by itself; for others, a transport does.
func (rt *Runtime) Reserve(ctx context.Context, user string) (*Hold, error) {
	if rt.admission.IsExempt(user) {
		return nil, nil
	}
	return rt.memory.Reserve(ctx, user)
}

// Exempt frees a user from the limits for each user. A gateway with no Auth does this for its one user.
func (rt *Runtime) Exempt(user string) { rt.admission.Exempt(user) }

// admitWaiting has the sessions that wait ask again as places come free, until ctx ends.
func (rt *Runtime) admitWaiting(ctx context.Context) {
	for ctx.Err() == nil && !rt.draining.Load() {
		if keys := rt.admission.Next(); len(keys) > 0 {
			rt.tickAll(keys)
			continue // some may have been cancelled meanwhile, and left their places free
		}
		select {
		case <-ctx.Done():
		case <-rt.admission.Freed():
		}
	}
}
