package logread

import (
	"context"
	"errors"
	"slices"

	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Snapshot is a session as it was read outside the committer.
type Snapshot struct {
	View
	Record store.Record
}

// NewSnapshot makes the snapshot of a session whose record has been read.
func NewSnapshot(reader store.Reader, l store.Listed) (Snapshot, error) {
	st, err := machine.DecodeState(&l.Record)
	return Snapshot{View{Reader: reader, Key: l.Key, Log: l.Record.Log, Next: l.Record.Next, Time: l.Record.Time, State: st}, l.Record}, err
}

// ReadRecords gives a record or an error for each key.
func ReadRecords(ctx context.Context, reader store.Reader, keys []store.Key) ([]store.Record, []error) {
	return Isolate(keys, func(keys []store.Key) ([]store.Record, error) { return reader.Records(ctx, keys) })
}

// Isolate reads many items in one call, and gives a value or an error for each. If the call
// meets damage it reads each half again, so that only the damaged items fail.
func Isolate[Item, Value any](items []Item, read func([]Item) ([]Value, error)) ([]Value, []error) {
	values, err := read(items)
	switch {
	case err == nil:
		return values, make([]error, len(items))
	case errors.Is(err, store.ErrDamaged) && len(items) > 1:
		first, firstErrs := Isolate(items[:len(items)/2], read)
		second, secondErrs := Isolate(items[len(items)/2:], read)
		return slices.Concat(first, second), slices.Concat(firstErrs, secondErrs)
	}
	return make([]Value, len(items)), slices.Repeat([]error{err}, len(items))
}
