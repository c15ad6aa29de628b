package runtime

import (
	"bytes"
	"errors"
	"strconv"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// Most of a delta repeats the one before it, but its seq and its time never do,
// and in zstd alone they cost more than its text. So before a block is compressed,
// a delta that continues another is folded to a short line: the milliseconds since
// that one, a quote, and its text, still escaped. Any other line stays as it is.

// chain is the last line, if that was a delta.
type chain struct {
	protocol.Delta
	seq, time int64
}

func chainOf(line []byte) (c chain, ok bool) {
	if c.Delta, ok = protocol.CutDelta(bytes.TrimSuffix(line, newline)); ok {
		// A wrong number does no harm, since fold compares each line with what it would unfold to.
		c.seq, _ = strconv.ParseInt(string(c.Seq), 10, 64)
		c.time, _ = strconv.ParseInt(string(c.Time), 10, 64)
	}
	return c, ok
}

// appendNext appends the line of the delta that comes gap milliseconds later, and moves on to it.
func (c *chain) appendNext(dst []byte, gap int64, text []byte) []byte {
	c.seq, c.time = c.seq+1, c.time+gap
	dst = strconv.AppendInt(append(append(dst, c.Head...), `"seq":`...), c.seq, 10)
	dst = strconv.AppendInt(append(dst, `,"time":`...), c.time, 10)
	dst = append(append(dst, `,"type":"`...), c.Kind...)
	return append(append(append(dst, `,"text":"`...), text...), "\"}}\n"...)
}

// fold appends events in the form from which unfold gives the same bytes.
func fold(dst, events []byte) []byte {
	var last chain
	var chained bool
	var again []byte
	for line := range bytes.Lines(events) {
		next, ok := chainOf(line)
		gap := next.time - last.time
		if again = again[:0]; ok && chained {
			again = last.appendNext(again, gap, next.Text)
		}
		if bytes.Equal(again, line) {
			dst = append(append(append(strconv.AppendInt(dst, gap, 10), '"'), next.Text...), '\n')
		} else {
			dst = append(dst, line...)
		}
		last, chained = next, ok
	}
	return dst
}

// unfold takes what the decompressor returned, and gives the events.
func unfold(folded []byte, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	const typicalDelta = 128
	events := make([]byte, 0, len(folded)+min(typicalDelta*int(countLines(folded)), blockBytes))
	var last chain
	var chained bool
	for line := range bytes.Lines(folded) {
		if line[0] == '{' {
			events = append(events, line...)
			last, chained = chainOf(line)
			continue
		}
		digits, text, _ := bytes.Cut(bytes.TrimSuffix(line, newline), []byte{'"'})
		gap, err := strconv.ParseInt(string(digits), 10, 64)
		if err != nil || !chained || len(events) > maxUnpacked {
			return nil, errors.New("a folded line continues no delta")
		}
		events = last.appendNext(events, gap, text)
	}
	return events, nil
}
