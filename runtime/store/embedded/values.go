package embedded

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// A value is some varints and then opaque bytes:
//
//	record: log (16 bytes), progress, updated, times, state
//	block:  last-first, 0, data   or   last-first, 1, progress, data
//	entry:  seq, value
//
// A delta would cost two writes if its record were stored each time. So the
// block carries the progress, and a record catches up with it when it is read.

func appendVarints(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.AppendVarint(b, n)
	}
	return b
}

func appendProgress(b []byte, p *store.Progress) []byte {
	return appendVarints(b, p.Next, p.Time, p.Outputs, p.Streamed)
}

func appendRecordHeader(b []byte, r *store.Record) []byte {
	b = appendProgress(append(b, r.Log[:]...), &r.Progress)
	return appendVarints(appendVarints(b, r.Updated), r.Times[:]...)
}

func appendBlockHeader(b []byte, block *store.Block, p *store.Progress) []byte {
	if p == nil {
		return appendVarints(b, block.Last-block.First, 0)
	}
	return appendProgress(appendVarints(b, block.Last-block.First, 1), p)
}

// decoder takes a value apart. Its first error sticks.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) varint() int64 {
	v, n := binary.Varint(d.rest)
	if n <= 0 {
		d.rest, d.err = nil, fmt.Errorf("%w: a value is cut short", store.ErrDamaged)
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

func (d *decoder) progress() store.Progress {
	return store.Progress{Next: d.varint(), Time: d.varint(), Outputs: d.varint(), Streamed: d.varint()}
}

func decodeRecord(value []byte) (r store.Record, err error) {
	d := decoder{rest: value[copy(r.Log[:], value):]}
	r.Progress, r.Updated = d.progress(), d.varint()
	for i := range r.Times {
		r.Times[i] = d.varint()
	}
	if len(d.rest) > 0 {
		r.State = bytes.Clone(d.rest)
	}
	if d.err != nil {
		return store.Record{}, d.err
	}
	return r, nil
}

// decodeBlock gives a block whose Data is part of value.
func decodeBlock(key, value []byte) (b store.Block, p store.Progress, err error) {
	d := decoder{rest: value}
	b.Last = number(key[logKeyBytes+1:])
	b.First = b.Last - d.varint()
	if d.varint() != 0 {
		p = d.progress()
	}
	b.Data = d.rest
	return b, p, d.err
}

// decodeEntry gives a value that is part of stored.
func decodeEntry(stored []byte) (seq int64, value []byte, err error) {
	d := decoder{rest: stored}
	seq = d.varint()
	return seq, d.rest, d.err
}
