package embedded

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/holdfast-gateway/holdfast/runtime"
)

func readError(err error) error {
	if pebble.IsCorruptionError(err) && !errors.Is(err, runtime.ErrDamaged) {
		return fmt.Errorf("%w: %w", runtime.ErrDamaged, oneLine{err})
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
func (v *view) record(key runtime.Key) (r runtime.Record, err error) {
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
func (v *view) catchUp(stored []byte) (runtime.Record, error) {
	r, err := decodeRecord(stored)
	if err != nil || r.Times[runtime.Due] == 0 {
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

func (v *view) Records(_ context.Context, keys []runtime.Key) (records []runtime.Record, err error) {
	records = make([]runtime.Record, len(keys))
	for i, key := range keys {
		if records[i], err = v.record(key); err != nil {
			return nil, err
		}
	}
	return records, nil
}

func (v *view) Blocks(_ context.Context, spans []runtime.Span) (lists [][]runtime.Block, err error) {
	lists = make([][]runtime.Block, len(spans))
	for i, span := range spans {
		if lists[i], err = v.blocks(span); err != nil {
			return nil, err
		}
	}
	return lists, nil
}

func (v *view) blocks(span runtime.Span) (blocks []runtime.Block, err error) {
	if span.From > span.To {
		return nil, nil
	}
	size, more := 0, true
	blocks = make([]runtime.Block, 0, min(span.To-span.From, 31)+1)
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

func (v *view) Entries(_ context.Context, r runtime.EntryRange) (entries []runtime.Entry, err error) {
	if r.Limit <= 0 {
		return nil, nil
	}
	err = v.walk(entryKey(nil, r.Log, r.From), entryKey(nil, r.Log, r.To), r.Reverse, func(key, stored []byte) (bool, error) {
		seq, value, err := decodeEntry(stored)
		entries = append(entries, runtime.Entry{Name: string(key[logKeyBytes+1:]), Seq: seq, Value: bytes.Clone(value)})
		return len(entries) < r.Limit, err
	})
	return entries, err
}

func (v *view) List(_ context.Context, space string, after runtime.Position, limit int) (page []runtime.Listed, err error) {
	if limit <= 0 {
		return nil, nil
	}
	prefix := listPrefix(nil, space)
	end := successor(prefix)
	if after != (runtime.Position{}) {
		end = listKey(nil, runtime.Key{Space: space, ID: after.ID}, after.Updated)
	}
	err = v.walk(prefix, end, true, func(key, _ []byte) (bool, error) {
		id, _ := cutName(string(key[len(prefix)+numberBytes:]))
		k := runtime.Key{Space: space, ID: id}
		r, err := v.record(k)
		if r.Exists() && errors.Is(err, runtime.ErrDamaged) {
			err = nil // one session's damaged log must not take the list with it
		}
		page = append(page, runtime.Listed{Key: k, Record: r})
		return len(page) < limit, err
	})
	return page, err
}

func (v *view) All(_ context.Context, after runtime.Key, limit int) (page []runtime.Listed, err error) {
	if limit <= 0 {
		return nil, nil
	}
	err = v.walk(successor(recordKey(nil, after)), []byte{tagRecord + 1}, false, func(key, value []byte) (bool, error) {
		r, err := v.catchUp(value)
		page = append(page, runtime.Listed{Key: session(key[1:]), Record: r})
		return len(page) < limit, err
	})
	return page, err
}

// scan also gives the first time that it found, or until if there was none.
func (v *view) scan(index runtime.Index, from, until int64, limit int) (keys []runtime.Key, first int64, err error) {
	end := []byte{tagIndex, byte(index) + 1}
	if until < runtime.Never {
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
