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
	if rt.admission.isExempt(user) {
		return nil, nil
	}
	return rt.memory.Reserve(ctx, user)
}
