package runtime

import (
	"context"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/archive"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Fork makes the session newID, in the same space, of the conversation as it was when a run
// had ended. The run may have been replaced since. The fork appears whole or not at all, and
// the same call is safe to make again. A run that has not ended gives "busy", and another
// session of that id "conflict".
func (rt *Runtime) Fork(ctx context.Context, from Key, newID string, at protocol.ForkPoint) *protocol.Error {
	if from.Space == "" || !protocol.ValidID(from.ID) || !protocol.ValidID(newID) {
		return protocol.Errorf(protocol.BadFrame, "a fork needs a space and two valid session ids")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	checkRoom := func(fileBytes int64) error { return rt.files.CheckRoom(ctx, from.Space, fileBytes) }
	return rt.do(ctx, Key{Space: from.Space, ID: newID}, &machine.Fork{
		Origin: machine.Origin{SessionID: from.ID, ForkPoint: at},
		Copy: func() error {
			refused := rt.withView(ctx, from, func(view logread.View, _ int) error {
				return archive.Fork(ctx, besideCommitter{rt.cfg.Store, rt}, view, newID, at, checkRoom)
			})
			if refused != nil {
				return refused
			}
			return nil
		},
	}).Error
}

// besideCommitter is the store for a writer that takes turns with the committer.
type besideCommitter struct {
	store.Store
	rt *Runtime
}

func (b besideCommitter) Update(_ context.Context, changes []*store.Change, decide func(store.Tx) error) error {
	b.rt.writing.Lock()
	defer b.rt.writing.Unlock()
	if b.rt.closed.Load() {
		return errStopped
	}
	ctx, cancel := b.rt.storeContext()
	defer cancel()
	return b.Store.Update(ctx, changes, decide)
}
