package files

import (
	"context"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Copy is the room for files that are written past the state machine, and so show in the store only at the end.
type Copy struct {
	w     *Writer
	space string
	bytes int64
}

// ForCopy gives a Copy that holds no room yet. Release it once the files are stored, or given up.
func (w *Writer) ForCopy(space string) *Copy { return &Copy{w: w, space: space} }

// Take holds room for that many bytes, or refuses them. It waits for no turn,
// which an upload may hold while it waits for the very session that is being written.
func (c *Copy) Take(ctx context.Context, bytes int64) error {
	c.bytes += bytes
	_, err := c.w.roomBeside(ctx, c.space, c.w.addCopying(c.space, bytes), 0)
	return err
}

// Release gives back the room.
func (c *Copy) Release() { c.w.addCopying(c.space, -c.bytes) }

// addCopying changes the bytes that a space's copies hold, and gives their sum.
func (w *Writer) addCopying(space string, bytes int64) int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	sum := w.copying[space] + bytes
	if w.copying[space] = sum; sum == 0 {
		delete(w.copying, space)
	}
	return sum
}

func (w *Writer) spaceFull() error {
	return protocol.Errorf(protocol.TooLarge, "the space's files would pass their limit of %d bytes; delete sessions that hold files", w.SpaceBytes)
}

// withRoom calls take if a space has room for that many bytes, and gives the room that it had.
// A space's calls take turns, so that no two count on the same room.
func (w *Writer) withRoom(ctx context.Context, space string, bytes int64, take func() error) (room int64, err error) {
	done, err := w.awaitTurn(ctx, space)
	if err != nil {
		return 0, err
	}
	defer done()
	if room, err = w.room(ctx, space, bytes); err == nil {
		err = take()
	}
	if _, shared := w.Store.(store.SharedStore); err == nil && (shared || w.addCopying(space, 0) > 0) {
		_, err = w.room(ctx, space, 0) // Another instance or a copy may have taken it too.
	}
	return room, err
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
	return w.roomBeside(ctx, space, w.addCopying(space, 0), needed)
}

// roomBeside is room, given what the space's copies hold.
func (w *Writer) roomBeside(ctx context.Context, space string, copying, needed int64) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
	defer cancel()
	room := w.SpaceBytes - copying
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
