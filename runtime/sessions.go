package runtime

import (
	"cmp"
	"context"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/archive"
	"github.com/holdfast-gateway/holdfast/runtime/internal/listing"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

type (
	// ListQuery asks for a page of sessions.
	ListQuery = listing.Query
	// Watcher collects the changes of one space's list.
	Watcher = listing.Watcher
)

// List gives a page of sessions, newest first. A session moves up when it gets a prompt, and when its
// status changes. A filter that no index serves looks at a bounded stretch, so a short page may have a Next.
func (rt *Runtime) List(ctx context.Context, q ListQuery) (protocol.SessionPage, *protocol.Error) {
	ctx, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
	defer cancel()
	page, err := listing.List(ctx, rt.cfg.Store, q)
	if err != nil {
		return page, rt.refusal(Key{Space: q.Space}, err)
	}
	return page, nil
}

// Watch follows the rows of a space, whichever instance changes them. Close the watcher after
// use. wake is called when it has something to take, and must not block.
func (rt *Runtime) Watch(space string, wake func()) *Watcher { return rt.lists.Watch(space, wake) }

// Session gives a session's row of the list, or "not_found".
func (rt *Runtime) Session(ctx context.Context, key Key) (protocol.Session, *protocol.Error) {
	row, err := rt.SessionForAdmin(ctx, key)
	row.ThreadIDs = nil
	return row, err
}

// SessionForAdmin is like [Runtime.Session], but the row has its ThreadIDs.
func (rt *Runtime) SessionForAdmin(ctx context.Context, key Key) (protocol.Session, *protocol.Error) {
	ctx, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
	defer cancel()
	records, err := rt.cfg.Store.Records(ctx, []Key{key})
	if err != nil {
		return protocol.Session{}, rt.refusal(key, err)
	}
	if !records[0].Exists() {
		return protocol.Session{}, protocol.Errorf(protocol.NotFound, "there is no session %s", key.ID)
	}
	return listing.Row(store.Listed{Key: key, Record: records[0]}, true), nil
}

// Edit changes a session's title and metadata. One that does not exist is made if create is set, and is else "not_found".
func (rt *Runtime) Edit(ctx context.Context, key Key, edit protocol.SessionEdit, create bool) *protocol.Error {
	if key.Space == "" || !protocol.ValidID(key.ID) {
		return protocol.Errorf(protocol.BadFrame, "a session needs a space and a valid sessionId")
	}
	return rt.do(ctx, key, machine.Edit{SessionEdit: edit, Create: create}).Error
}

// Rename sets a session's title, and gives its row.
func (rt *Runtime) Rename(ctx context.Context, key Key, title string) (protocol.Session, *protocol.Error) {
	if err := rt.Edit(ctx, key, protocol.SessionEdit{Title: &title}, false); err != nil {
		return protocol.Session{}, err
	}
	return rt.Session(ctx, key)
}

// Delete cancels a session's runs, and erases its events and its private data.
// Its readers get a reset. Deleting a session that does not exist is no error.
func (rt *Runtime) Delete(ctx context.Context, key Key) *protocol.Error {
	return rt.do(ctx, key, machine.Erase{}).Error
}

// eraseBatch bounds the deletes in one commit, which other sessions' tokens wait for.
const eraseBatch = 64

// DeleteSpace deletes each session that a space has when it is called. It goes on past
// one that it cannot delete, and gives the first such error. It is safe to repeat.
func (rt *Runtime) DeleteSpace(ctx context.Context, space string) (failed *protocol.Error) {
	for after := (Key{Space: space}); space != machine.StagingSpace; {
		limited, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
		page, err := rt.cfg.Store.All(limited, after, eraseBatch)
		cancel()
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return rt.refusal(after, err)
		}
		answers, n := make(chan protocol.Answer, len(page)), 0
		for ; n < len(page) && page[n].Key.Space == space; n++ {
			after = page[n].Key
			rt.submit(after, machine.Erase{}, func(answer protocol.Answer) { answers <- answer })
		}
		for range n {
			failed = cmp.Or(failed, (<-answers).Error)
		}
		if n < eraseBatch {
			break
		}
	}
	return failed
}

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
	return rt.do(ctx, Key{Space: from.Space, ID: newID}, &machine.Fork{
		Origin: machine.Origin{SessionID: from.ID, ForkPoint: at},
		Copy: func() error {
			refused := rt.withView(ctx, from, func(view logread.View, _ int) error {
				room := rt.files.ForCopy(from)
				defer room.Release(ctx)
				return archive.Fork(ctx, besideCommitter{rt.cfg.Store, rt}, view, newID, at, room.Take)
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
	defer b.rt.lists.Hint()
	return b.Store.Update(ctx, changes, decide)
}
