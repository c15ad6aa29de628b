package runtime

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/klauspost/compress/zstd"
)

// A block's Data is a codec byte, a checksum of four bytes, and a payload. The
// payload is the events, each as a line of JSON, as they are, or folded and compressed. The
// checksum is the payload's CRC-32C, started from the low 32 bits of the first
// seq, so that a block in the wrong place fails it too.
const (
	codecPlain  = 0
	codecZstd   = 1
	blockHeader = 5
	// maxUnpacked stops a damaged block from asking for all memory.
	maxUnpacked = 256 << 20
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	unzstd, _  = zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxUnpacked)) // fails only for a bad option
)

// appendBlockData appends the Data of a block that starts at seq first.
func appendBlockData(dst []byte, codec byte, first int64, payload []byte) []byte {
	sum := crc32.Update(uint32(first), castagnoli, payload)
	return append(binary.BigEndian.AppendUint32(append(dst, codec), sum), payload...)
}

// appendPlainBlocks cuts events, which start at seq first, into blocks whose Data is appended to buf.
func appendPlainBlocks(blocks []Block, buf []byte, first int64, events []byte) ([]Block, []byte) {
	for len(events) > 0 {
		size, n := fitLines(events, blockBytes)
		start := len(buf)
		buf = appendBlockData(buf, codecPlain, first, events[:size])
		blocks = append(blocks, Block{First: first, Last: first + n - 1, Data: buf[start:]})
		first, events = first+n, events[size:]
	}
	return blocks, buf
}

// unpack gives a block's events, or an error that wraps ErrDamaged.
func unpack(b Block) ([]byte, error) {
	damaged := func(why string) error {
		return fmt.Errorf("%w: the block of seq %d to %d %s", ErrDamaged, b.First, b.Last, why)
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
		if events, err = unfold(unzstd.DecodeAll(events, nil)); err != nil {
			return nil, damaged("cannot be decompressed")
		}
	default:
		return nil, damaged("has an unknown codec")
	}
	if !bytes.HasPrefix(events, []byte("{")) || !bytes.HasSuffix(events, newline) || countLines(events) != b.Last-b.First+1 {
		return nil, damaged("holds another number of events")
	}
	return events, nil
}
