package runtime

import "context"

// PlanCompaction reads and packs what is loose now, as another instance might, and commits it only when told.
func (rt *Runtime) PlanCompaction(ctx context.Context) (commit func()) {
	h := &housekeeper{Runtime: rt, damaged: map[Key]bool{}}
	h.compact(ctx, h.due(ctx, Loose, Never))
	return func() {
		for _, c := range h.chores {
			rt.do(ctx, c.key, c.action)
		}
	}
}
