package runtime

import (
	"context"
	"errors"
	"fmt"
	goruntime "runtime"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/klauspost/compress/zstd"
)

const (
	// packReadBytes bounds what is read of one session at a time, and packReadEvents of all together.
	packReadBytes  = 2 * blockBytes
	packReadEvents = 8192
	// sealedBytes of events make a packed block final. A smaller last one is packed
	// again with what follows it, so short runs compress well, each at a bounded cost.
	sealedBytes = blockBytes / 2
)

// packer makes compressed blocks. The zero packer is ready, and serves one goroutine.
type packer struct {
	encoder *zstd.Encoder
}

// block makes one block of events, which start at seq first.
func (p *packer) block(first int64, events []byte) Block {
	if p.encoder == nil {
		// Fails only for a bad option. The block has a checksum of its own.
		p.encoder, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(256<<10), zstd.WithEncoderLevel(zstd.SpeedDefault))
	}
	codec, payload := byte(codecZstd), p.encoder.EncodeAll(fold(nil, events), nil)
	if len(payload) >= len(events) || len(events) > maxUnpacked {
		codec, payload = codecPlain, events
	}
	return Block{First: first, Last: first + countLines(events) - 1, Data: appendBlockData(nil, codec, first, payload)}
}

// compact packs the next stretch of each session's log, or of as many as one read should hold.
func (h *housekeeper) compact(ctx context.Context, sessions []found) {
	var taken []found
	var spans []Span
	var events int64
	for _, s := range sessions {
		if s.key.Space == stagingSpace {
			h.add(ctx, s.key, abandoned{}, choreBytes)
			continue
		}
		if events >= packReadEvents {
			break
		}
		from := max(s.state.Packed, s.state.Floor)
		events += s.next - from
		taken = append(taken, s)
		spans = append(spans,
			Span{Log: s.log, From: max(from-1, s.state.Floor), To: from - 1}, // the last packed block, if any
			Span{Log: s.log, From: from, To: s.next - 1, MaxBytes: packReadBytes})
	}
	if len(taken) == 0 {
		return
	}
	lists, err := ask(ctx, logView{}, func(ctx context.Context) ([][]Block, error) { return h.cfg.Store.Blocks(ctx, spans) })
	for i, s := range taken {
		switch {
		case errors.Is(err, ErrDamaged) && len(taken) > 1:
			h.compact(ctx, taken[i:i+1])
		case !h.failed(s.key, err) && ctx.Err() == nil:
			p := h.pack(s, lists[2*i], lists[2*i+1])
			size := len(p.remove) * removalBytes
			for _, b := range p.blocks {
				size += len(b.Data)
			}
			h.add(ctx, s.key, p, size)
		}
	}
}

// pack joins loose blocks, and the packed one before them if that is small. A
// damaged block is left as it is, and those around it are packed all the same.
func (h *housekeeper) pack(s found, packed, loose []Block) *pack {
	p := &pack{found: s, watermark: s.next}
	if len(loose) == 0 {
		return p
	}
	p.watermark = loose[len(loose)-1].Last + 1
	var group []Block
	var events []byte
	seal := func() {
		if len(group) > 1 || len(group) == 1 && group[0].Data[0] == codecPlain {
			for _, b := range group[:len(group)-1] {
				p.remove = append(p.remove, b.Last)
			}
			p.blocks = append(p.blocks, h.packer.block(group[0].First, events))
			goruntime.Gosched() // on one core, the committer may be waiting
		}
		group, events = group[:0], events[:0]
	}
	for i, b := range slices.Concat(packed, loose) {
		part, err := unpack(b)
		if err != nil {
			h.logDamage(s.key, fmt.Errorf("compacting: %w", err))
		}
		if err != nil || i < len(packed) && len(part) >= sealedBytes {
			continue
		}
		if n := len(group); n > 0 && (group[n-1].Last+1 != b.First || len(events)+len(part) > blockBytes) {
			seal()
		}
		group, events = append(group, b), append(events, part...)
	}
	seal()
	return p
}

// pack replaces blocks with others that hold the same bytes.
type pack struct {
	found
	remove    []int64
	blocks    []Block
	watermark int64
}

func (p *pack) apply(d *decision) protocol.Answer {
	if p.rewritten(d) {
		return protocol.Refusal(errOvertaken)
	}
	d.Write, d.Remove, d.Blocks = WriteAll, append(d.Remove, p.remove...), append(d.Blocks, p.blocks...)
	d.state.Packed = p.watermark
	switch loose := &d.Record.Times[Loose]; {
	case p.watermark < p.next:
		*loose = d.now // behind the others that wait
	case p.watermark < d.Record.Next && d.state.Run == nil:
		*loose = d.now + packAfter.Milliseconds()
	default:
		*loose = 0 // until the end of a run
	}
	return ack()
}
