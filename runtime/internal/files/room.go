package files

import (
	"context"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Copy is the room for files that are written past the state machine, and so show in the store only at
// the end. Until then it is an upload to their original that gets no piece, which every instance counts.
type Copy struct{ upload *upload }

// ForCopy gives a Copy that holds no room yet. Release it once the files are stored, or given up.
func (w *Writer) ForCopy(original store.Key) Copy {
	return Copy{w.newUpload(original, protocol.File{})}
}

// Take holds room for that many bytes, or refuses them. It waits for no turn,
// which an upload may hold while it waits for the very session that is being written.
func (c Copy) Take(ctx context.Context, bytes int64) error { return c.upload.begin(ctx, bytes) }

// Release gives back the room.
func (c Copy) Release(ctx context.Context) { c.upload.abandon(ctx) }

func (w *Writer) spaceFull() error {
	return protocol.Errorf(protocol.TooLarge, "the space's files would pass their limit of %d bytes; delete sessions that hold files", w.SpaceBytes)
}

// beginInTurn is like begin, but writes nothing if the space is full already, and gives the room that it
// had. A space's uploads take turns, so that of two which do not both fit, one is stored.
func (u *upload) beginInTurn(ctx context.Context, bytes int64) (room int64, err error) {
	done, err := u.awaitTurn(ctx, u.session.Space)
	if err != nil {
		return 0, err
	}
	defer done()
	if room, err = u.room(ctx, u.session.Space, bytes); err != nil {
		return 0, err
	}
	return room, u.begin(ctx, bytes)
}

// begin takes room, and counts afterwards, since another instance or a copy may have taken the same.
func (u *upload) begin(ctx context.Context, bytes int64) error {
	if err := u.do(ctx, machine.BeginUpload{Key: u.Upload, Bytes: bytes}); err != nil {
		return err
	}
	_, err := u.room(ctx, u.session.Space, 0)
	return err
}

func (w *Writer) awaitTurn(ctx context.Context, space string) (done func(), err error) {
	for {
		w.mu.Lock()
		turn, taken := w.turns[space]
		if !taken {
			turn = make(chan struct{})
			w.turns[space] = turn
		}
		w.mu.Unlock()
		if !taken {
			return func() {
				w.mu.Lock()
				defer w.mu.Unlock()
				delete(w.turns, space)
				close(turn)
			}, nil
		}
		select {
		case <-turn:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// room gives what a space has left, and fails if that is less than needed. It reads only the sessions that hold files.
func (w *Writer) room(ctx context.Context, space string, needed int64) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
	defer cancel()
	room := w.SpaceBytes
	for search := (store.Search{Label: machine.FilesLabel(), Space: space, Limit: 1000}); ; {
		page, err := w.Store.Find(ctx, search)
		if err != nil {
			return 0, err
		}
		for _, l := range page {
			if st, err := machine.DecodeState(&l.Record); err == nil { // A damaged session must not stop the others' uploads.
				room -= st.FileBytes
			}
			search.After = store.Position{Updated: l.Record.Updated, ID: l.Key.ID}
		}
		if room < needed {
			return 0, w.spaceFull()
		}
		if len(page) < search.Limit {
			return room, nil
		}
	}
}
