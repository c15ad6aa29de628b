package embedded

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

func readError(err error) error {
	if pebble.IsCorruptionError(err) && !errors.Is(err, store.ErrDamaged) {
		return fmt.Errorf("%w: %w", store.ErrDamaged, oneLine{err})
	}
	return err
}

// get hands the value of a key to use, if there is one.
func (v *view) get(key []byte, use func(value []byte) error) error {
	value, closer, err := v.snapshot.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil
	} else if err != nil {
		return readError(err)
	}
	return errors.Join(use(value), closer.Close())
}

// visitor is given a key and its value, which it must not keep, and says whether to go on.
type visitor func(key, value []byte) (more bool, err error)

// walk visits the keys with from <= key < to.
func (v *view) walk(from, to []byte, reverse bool, visit visitor) error {
	if bytes.Compare(from, to) >= 0 {
		return nil
	}
	it, err := v.snapshot.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	if err != nil {
		return readError(err)
	}
	first, next := it.First, it.Next
	if reverse {
		first, next = it.Last, it.Prev
	}
	for more := first(); more; more = more && err == nil && next() {
		var value []byte
		if value, err = it.ValueAndErr(); err == nil {
			more, err = visit(it.Key(), value)
		}
	}
	if closeErr := it.Close(); err == nil {
		err = closeErr
	}
	return readError(err)
}

// record gives the record as it was stored, beside the error, if only its last block is damaged.
func (v *view) record(key store.Key) (r store.Record, err error) {
	err = v.get(recordKey(nil, key), func(value []byte) (err error) {
		r, err = v.catchUp(value)
		return err
	})
	if err != nil {
		return r, fmt.Errorf("read session %q: %w", key.ID, err)
	}
	return r, nil
}

// catchUp decodes a record, with the progress of the blocks that were added since it was stored.
func (v *view) catchUp(stored []byte) (store.Record, error) {
	r, err := decodeRecord(stored)
	if err != nil || r.Times[store.Due] == 0 {
		return r, err
	}
	err = v.walk(blockKey(nil, r.Log, r.Next), logKey(nil, r.Log, tagBlock+1), true, func(key, value []byte) (bool, error) {
		_, progress, err := decodeBlock(key, value)
		if progress.Next > r.Next {
			r.Progress = progress
		}
		return false, err
	})
	return r, err
}

func (v *view) Records(_ context.Context, keys []store.Key) (records []store.Record, err error) {
	records = make([]store.Record, len(keys))
	for i, key := range keys {
		if records[i], err = v.record(key); err != nil {
			return nil, err
		}
	}
	return records, nil
}

func (v *view) Blocks(_ context.Context, spans []store.Span) (lists [][]store.Block, err error) {
	lists = make([][]store.Block, len(spans))
	for i, span := range spans {
		if lists[i], err = v.blocks(span); err != nil {
			return nil, err
		}
	}
	return lists, nil
}

func (v *view) blocks(span store.Span) (blocks []store.Block, err error) {
	if span.From > span.To {
		return nil, nil
	}
	size, more := 0, true
	blocks = make([]store.Block, 0, min(span.To-span.From, 31)+1)
	take := func(key, value []byte) (bool, error) {
		b, _, err := decodeBlock(key, value)
		if err != nil || b.First > span.To {
			return false, err
		}
		b.Data = bytes.Clone(b.Data)
		blocks = append(blocks, b)
		size += len(b.Data)
		more = size < span.MaxBytes && (span.Reverse && b.First > span.From || !span.Reverse && b.Last < span.To)
		return more, nil
	}
	from, end := blockKey(nil, span.Log, span.From), logKey(nil, span.Log, tagBlock+1)
	if !span.Reverse {
		err = v.walk(from, end, false, take)
		return blocks, err
	}
	// The block that holds To is filed under its Last, which may lie beyond.
	to := blockKey(nil, span.Log, span.To)
	err = v.walk(to, end, false, func(key, value []byte) (bool, error) {
		_, err := take(key, value)
		return false, err
	})
	if err == nil && more {
		err = v.walk(from, to, true, take)
	}
	return blocks, err
}

func (v *view) Entries(_ context.Context, r store.EntryRange) (entries []store.Entry, err error) {
	if r.Limit <= 0 {
		return nil, nil
	}
	size := 0
	err = v.walk(entryKey(nil, r.Log, r.From), entryKey(nil, r.Log, r.To), r.Reverse, func(key, stored []byte) (bool, error) {
		seq, value, err := decodeEntry(stored)
		entries = append(entries, store.Entry{Name: string(key[logKeyBytes+1:]), Seq: seq, Value: bytes.Clone(value)})
		size += len(value)
		return len(entries) < r.Limit && (r.MaxBytes == 0 || size < r.MaxBytes), err
	})
	return entries, err
}

func (v *view) List(_ context.Context, space string, after store.Position, limit int) (page []store.Listed, err error) {
	if limit <= 0 {
		return nil, nil
	}
	prefix := listPrefix(nil, space)
	end := successor(prefix)
	if after != (store.Position{}) {
		end = listKey(nil, store.Key{Space: space, ID: after.ID}, after.Updated)
	}
	err = v.walk(prefix, end, true, func(key, _ []byte) (bool, error) {
		id, _ := cutName(string(key[len(prefix)+numberBytes:]))
		k := store.Key{Space: space, ID: id}
		r, err := v.record(k)
		page = append(page, store.Listed{Key: k, Record: r})
		return len(page) < limit, listError(r, err)
	})
	return page, err
}

func (v *view) All(_ context.Context, after store.Key, limit int) (page []store.Listed, err error) {
	if limit <= 0 {
		return nil, nil
	}
	err = v.walk(successor(recordKey(nil, after)), []byte{tagRecord + 1}, false, func(key, value []byte) (bool, error) {
		r, err := v.catchUp(value)
		page = append(page, store.Listed{Key: session(key[1:]), Record: r})
		return len(page) < limit, listError(r, err)
	})
	if errors.Is(err, store.ErrDamaged) {
		return v.allPastDamage(after, limit)
	}
	return page, err
}

// allPastDamage takes the keys from the session list, since a walk of the records cannot pass a damaged page.
func (v *view) allPastDamage(after store.Key, limit int) (page []store.Listed, err error) {
	order := func(a, b store.Key) int { return cmp.Or(cmp.Compare(a.Space, b.Space), cmp.Compare(a.ID, b.ID)) }
	var keys []store.Key
	err = v.walk(listPrefix(nil, after.Space), []byte{tagList + 1}, false, func(key, _ []byte) (bool, error) {
		space, rest := cutName(string(key[1:]))
		id, _ := cutName(rest[numberBytes:])
		if k := (store.Key{Space: space, ID: id}); order(k, after) > 0 {
			keys = append(keys, k)
		}
		return true, nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(keys, order)
	for _, key := range keys[:min(len(keys), limit)] {
		r, err := v.record(key)
		if err != nil && !errors.Is(err, store.ErrDamaged) {
			return nil, err
		}
		page = append(page, store.Listed{Key: key, Record: r})
	}
	return page, nil
}

// listError keeps one session's damaged log from failing a list. Its record stands there as it was stored.
func listError(r store.Record, err error) error {
	if r.Exists() && errors.Is(err, store.ErrDamaged) {
		return nil
	}
	return err
}

// scan also gives the first time that it found, or until if there was none.
func (v *view) scan(index store.Index, from, until int64, limit int) (keys []store.Key, first int64, err error) {
	end := []byte{tagIndex, byte(index) + 1}
	if until < store.Never {
		end = indexPrefix(nil, index, until+1)
	}
	first = until
	err = v.walk(indexPrefix(nil, index, from), end, false, func(key, _ []byte) (bool, error) {
		first = min(first, number(key[2:]))
		keys = append(keys, session(key[2+numberBytes:]))
		return len(keys) < limit, nil
	})
	return keys, first, err
}
