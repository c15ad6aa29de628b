package eventlog

import (
	"bytes"
	"errors"
	"strconv"

	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/klauspost/compress/zstd"
)

// Packer makes compressed blocks. The zero Packer is ready, and serves one goroutine.
type Packer struct {
	encoder *zstd.Encoder
}

// Block makes one block of events, which start at seq first.
func (p *Packer) Block(first int64, events []byte) store.Block {
	if p.encoder == nil {
		// Fails only for a bad option. The block has a checksum of its own.
		p.encoder, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(256<<10), zstd.WithEncoderLevel(zstd.SpeedDefault))
	}
	codec, payload := byte(codecZstd), p.encoder.EncodeAll(encodeDeltas(nil, events), nil)
	if len(payload) >= len(events) || len(events) > MaxUnpacked {
		codec, payload = codecPlain, events
	}
	return store.Block{First: first, Last: first + CountLines(events) - 1, Data: appendBlockData(nil, codec, first, payload)}
}

// Most of a delta repeats the one before it, but its seq and its time never do,
// and in zstd alone they cost more than its text. So before a block is compressed,
// a delta that continues another is encoded as a short line: the milliseconds since
// that one, a quote, and its text, still escaped. Any other line stays as it is.

// chain is the last line, if that was a delta.
type chain struct {
	deltaParts
	seq, time int64
}

func chainOf(line []byte) (c chain, ok bool) {
	c.deltaParts, ok = cutDelta(bytes.TrimSuffix(line, newline))
	if ok {
		// A wrong number does no harm, since encodeDeltas compares each line with what it would decode to.
		c.seq, _ = strconv.ParseInt(string(c.deltaParts.seq), 10, 64)
		c.time, _ = strconv.ParseInt(string(c.deltaParts.time), 10, 64)
	}
	return c, ok
}

// appendNext appends the line of the delta that comes gap milliseconds later, and moves on to it.
func (c *chain) appendNext(dst []byte, gap int64, text []byte) []byte {
	c.seq, c.time = c.seq+1, c.time+gap
	return c.appendLike(dst, c.seq, c.time, text)
}

// encodeDeltas appends events in the form from which decompress gives the same bytes.
func encodeDeltas(dst, events []byte) []byte {
	var last chain
	var chained bool
	var again []byte
	for line := range bytes.Lines(events) {
		next, ok := chainOf(line)
		gap := next.time - last.time
		again = again[:0]
		if ok && chained {
			again = last.appendNext(again, gap, next.text)
		}
		if bytes.Equal(again, line) {
			dst = append(append(append(strconv.AppendInt(dst, gap, 10), '"'), next.text...), '\n')
		} else {
			dst = append(dst, line...)
		}
		last, chained = next, ok
	}
	return dst
}

// decompress gives the events of a compressed block's payload.
func decompress(payload []byte) ([]byte, error) {
	encoded, err := unzstd.DecodeAll(payload, nil)
	if err != nil {
		return nil, err
	}
	const typicalDelta = 128
	events := make([]byte, 0, len(encoded)+min(typicalDelta*int(CountLines(encoded)), BlockBytes))
	var last chain
	var chained bool
	for line := range bytes.Lines(encoded) {
		if line[0] == '{' {
			events = append(events, line...)
			last, chained = chainOf(line)
			continue
		}
		digits, text, _ := bytes.Cut(bytes.TrimSuffix(line, newline), []byte{'"'})
		gap, err := strconv.ParseInt(string(digits), 10, 64)
		if err != nil || !chained || len(events) > MaxUnpacked {
			return nil, errors.New("an encoded line continues no delta")
		}
		events = last.appendNext(events, gap, text)
	}
	return events, nil
}
