package logread

import (
	"context"
	"errors"
	"iter"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// entriesPerRead bounds a read of entries that are too small to reach [ReadBytes].
const entriesPerRead = 256

// Entries reads a range of the view's entries.
func (v View) Entries(ctx context.Context, r store.EntryRange) ([]store.Entry, error) {
	r.Log = v.Log
	return ask(ctx, v, func(ctx context.Context) ([]store.Entry, error) { return v.Reader.Entries(ctx, r) })
}

// Entry gives the value of one entry, or nil if there is none.
func (v View) Entry(ctx context.Context, name string) ([]byte, error) {
	entries, err := v.Entries(ctx, store.EntryRange{From: name, To: name + " ", Limit: 1})
	if len(entries) == 0 {
		return nil, err
	}
	return entries[0].Value, err
}

// EachEntry gives the entries with from <= Name < to, and holds one read of them at a time. An error is the last thing that it gives.
func (v View) EachEntry(ctx context.Context, from, to string) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		for r := (store.EntryRange{From: from, To: to}); r.From < r.To; {
			page, rest, err := v.entryPage(ctx, r)
			if err != nil {
				yield(store.Entry{}, err)
				return
			}
			for _, entry := range page {
				if !yield(entry, nil) {
					return
				}
			}
			r = rest
		}
	}
}

// entryPage gives one read's worth of a range, and the range that is left. That is empty after the last.
func (v View) entryPage(ctx context.Context, r store.EntryRange) (page []store.Entry, rest store.EntryRange, err error) {
	r.Limit, r.MaxBytes = entriesPerRead, ReadBytes
	page, err = v.Entries(ctx, r)
	size := 0
	for _, entry := range page {
		size += len(entry.Value)
	}
	switch {
	case len(page) < r.Limit && size < r.MaxBytes:
		r.To = r.From
	case r.Reverse:
		r.To = page[len(page)-1].Name
	default:
		r.From = page[len(page)-1].Name + " "
	}
	return page, r, errors.Join(err, ctx.Err()) // a local store does not look at ctx
}
