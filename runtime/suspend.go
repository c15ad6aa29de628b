package runtime

import (
	"context"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// suspendLocked puts back the inputs that a decision did not get to, and holds the session's
// commits while a goroutine does the work that the first of them needs.
func (rt *Runtime) suspendLocked(s *session, rest []pendingInput, work machine.Work) {
	for i := range rest {
		s.size += rest[i].Weight()
	}
	s.pending, s.suspended = slices.Concat(rest, s.pending), true
	view := rt.viewLocked(s)
	rt.working.Go(func() {
		err := work(func(r store.EntryRange) ([]store.Entry, error) { return view.Entries(context.Background(), r) })
		s.mu.Lock()
		defer rt.unlock(s)
		s.suspended = false
		if err != nil && len(s.pending) > 0 { // unless Close has refused them all
			first := s.pending[0]
			s.pending, s.size = s.pending[1:], s.size-first.Weight()
			if first.done != nil {
				first.done(protocol.Refusal(rt.refusal(s.key, err)))
			}
		}
		rt.schedule.CommitNow(&s.slot)
	})
}
