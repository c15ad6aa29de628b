package runtime

import (
	"context"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/internal/maintenance"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// PlanCompaction reads and packs what is loose now, as another instance might, and commits it only when told.
func (rt *Runtime) PlanCompaction(ctx context.Context) (commit func()) {
	var planned []func()
	opts := rt.maintenanceOptions()
	opts.Submit = func(key Key, a machine.Action, done func(protocol.Answer)) {
		planned = append(planned, func() { rt.do(ctx, key, a) })
		done(protocol.Answer{})
	}
	opts.Loaded = func() bool { return false }
	maintenance.New(opts).Compact(ctx, store.Never)
	return func() {
		for _, do := range planned {
			do()
		}
	}
}
