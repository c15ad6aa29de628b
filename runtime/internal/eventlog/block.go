package eventlog

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/klauspost/compress/zstd"
)

// A block's Data is a codec byte, a checksum of four bytes, and a payload. The
// payload is the events, each as a line of JSON, as they are or compressed. The
// checksum is the payload's CRC-32C, started from the low 32 bits of the first
// seq, so that a block in the wrong place fails it too.
const (
	codecPlain  = 0
	codecZstd   = 1
	blockHeader = 5
	// MaxUnpacked stops a damaged block from asking for all memory.
	MaxUnpacked = 256 << 20
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	unzstd, _  = zstd.NewReader(nil, zstd.WithDecoderMaxMemory(MaxUnpacked)) // fails only for a bad option
)

// appendBlockData appends the Data of a block that starts at seq first.
func appendBlockData(dst []byte, codec byte, first int64, payload []byte) []byte {
	sum := crc32.Update(uint32(first), castagnoli, payload)
	return append(binary.BigEndian.AppendUint32(append(dst, codec), sum), payload...)
}

// AppendPlainBlocks cuts events, which start at seq first, into blocks whose Data is appended to buf.
func AppendPlainBlocks(blocks []store.Block, buf []byte, first int64, events []byte) ([]store.Block, []byte) {
	buf = slices.Grow(buf, len(events)+blockHeader)
	for len(events) > 0 {
		size, n := FitLines(events, BlockBytes)
		start := len(buf)
		buf = appendBlockData(buf, codecPlain, first, events[:size])
		blocks = append(blocks, store.Block{First: first, Last: first + n - 1, Data: buf[start:]})
		first, events = first+n, events[size:]
	}
	return blocks, buf
}

// Unpack gives a block's events, or an error that wraps ErrDamaged.
func Unpack(b store.Block) ([]byte, error) {
	damaged := func(why string) error {
		return fmt.Errorf("%w: the block of seq %d to %d %s", store.ErrDamaged, b.First, b.Last, why)
	}
	if len(b.Data) <= blockHeader {
		return nil, damaged("is cut short")
	}
	events := b.Data[blockHeader:]
	if crc32.Update(uint32(b.First), castagnoli, events) != binary.BigEndian.Uint32(b.Data[1:]) {
		return nil, damaged("fails its checksum")
	}
	switch b.Data[0] {
	case codecPlain:
	case codecZstd:
		var err error
		if events, err = decompress(events); err != nil {
			return nil, damaged("cannot be decompressed")
		}
	default:
		return nil, damaged("has an unknown codec")
	}
	if !bytes.HasPrefix(events, []byte("{")) || !bytes.HasSuffix(events, newline) || CountLines(events) != b.Last-b.First+1 {
		return nil, damaged("holds another number of events")
	}
	return events, nil
}

// Compressed reports whether a [Packer] made the block smaller. Its Data must not be empty.
func Compressed(b store.Block) bool { return b.Data[0] != codecPlain }

// Clip gives a block's events from seq from on and below to.
func Clip(b store.Block, from, to int64) ([]byte, error) {
	events, err := Unpack(b)
	if err != nil {
		return nil, err
	}
	return clipLines(events, b.First, b.Last+1, from, to), nil
}

// JoinBlocks appends what blocks hold of the events from seq from on and below to,
// up to a hole or damage. Damage is an error only if nothing comes before it.
func JoinBlocks(buf []byte, blocks []store.Block, from, to int64) ([]byte, error) {
	start := len(buf)
	for _, b := range blocks {
		if b.First > from || b.Last < from || len(buf)-start >= BlockBytes/2 {
			break
		}
		part, err := Clip(b, from, to)
		if err != nil && len(buf) == start {
			return nil, err
		} else if err != nil {
			break
		}
		buf, from = append(buf, part...), b.Last+1
	}
	return buf, nil
}
