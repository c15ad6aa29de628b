package maintenance

import (
	"cmp"
	"context"
	"fmt"
	goruntime "runtime"
	"slices"

	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

const (
	// packReadBytes bounds what is read of one session at a time, and packReadEvents of all together.
	packReadBytes  = 2 * eventlog.BlockBytes
	packReadEvents = 8192
	// finalBytes of events make a packed block final. A smaller last one is packed
	// again with what follows it, so short runs compress well, each at a bounded cost.
	finalBytes = eventlog.BlockBytes / 2
)

// Compact takes the first sessions whose time in the index has come, by the store's clock plus
// offset. It drops the uploads whose time is over. It packs the next stretch of each one's log, or of as many as one read should hold.
func (h *Housekeeper) Compact(ctx context.Context, offset int64) {
	defer h.flush(ctx)
	var taken []logread.Snapshot
	var spans []store.Span
	var events int64
	for _, s := range h.due(ctx, store.NeedsCompaction, offset) {
		if s.Key.Space == machine.StagingSpace {
			h.add(ctx, s.Key, machine.DropStaged{}, choreBytes)
			continue
		}
		if events >= packReadEvents {
			break
		}
		if len(s.State.Uploads) > 0 {
			h.add(ctx, s.Key, machine.DropUploads{}, removalBytes)
		}
		from := max(s.State.Packed, s.State.Floor)
		if _, shared := h.opts.Store.(store.SharedStore); shared && s.State.Run != nil {
			s.Next = max(from, s.State.Run.Seq) // see [machine.Basis]
		}
		events += s.Next - from
		taken = append(taken, s)
		spans = append(spans,
			store.Span{Log: s.Log, From: max(from-1, s.State.Floor), To: from - 1}, // the last packed block, if any
			store.Span{Log: s.Log, From: from, To: s.Next - 1, MaxBytes: packReadBytes})
	}
	if len(taken) == 0 {
		return
	}
	lists, errs := logread.Isolate(spans, func(spans []store.Span) ([][]store.Block, error) {
		ctx, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
		defer cancel()
		return h.opts.Store.Blocks(ctx, spans)
	})
	for i, s := range taken {
		if err := cmp.Or(errs[2*i], errs[2*i+1], ctx.Err()); err != nil {
			h.setAside(s.Key, err)
			continue
		}
		p := h.pack(s, lists[2*i], lists[2*i+1])
		size := len(p.Remove) * removalBytes
		for _, b := range p.Blocks {
			size += len(b.Data)
		}
		h.add(ctx, s.Key, p, size)
	}
}

// pack joins unpacked blocks, and the packed one before them if that is small. A
// damaged block is left as it is, and those around it are packed all the same.
func (h *Housekeeper) pack(s logread.Snapshot, packed, unpacked []store.Block) *machine.Pack {
	p := &machine.Pack{Basis: basisOf(s), Watermark: s.Next}
	if len(unpacked) == 0 {
		return p
	}
	p.Watermark = unpacked[len(unpacked)-1].Last + 1
	var group []store.Block
	var events []byte
	finishBlock := func() {
		if len(group) > 1 || len(group) == 1 && !eventlog.Compressed(group[0]) {
			for _, b := range group[:len(group)-1] {
				p.Remove = append(p.Remove, b.Last)
			}
			p.Blocks = append(p.Blocks, h.packer.Block(group[0].First, events))
			goruntime.Gosched() // on one core, the committer may be waiting
		}
		group, events = group[:0], events[:0]
	}
	for i, b := range slices.Concat(packed, unpacked) {
		part, err := eventlog.Unpack(b)
		if err != nil {
			h.opts.LogDamage(s.Key, fmt.Errorf("compacting: %w", err))
		}
		if err != nil || i < len(packed) && len(part) >= finalBytes {
			continue
		}
		if n := len(group); n > 0 && (group[n-1].Last+1 != b.First || len(events)+len(part) > eventlog.BlockBytes) {
			finishBlock()
		}
		group, events = append(group, b), append(events, part...)
	}
	finishBlock()
	return p
}
