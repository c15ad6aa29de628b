package eventlog

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/segmentio/encoding/json"
)

// Events travel as lines of JSON, each with its newline, and are cut without being decoded.

var newline = []byte{'\n'}

// CountLines gives the number of events.
func CountLines(events []byte) int64 { return int64(bytes.Count(events, newline)) }

// skipLines drops the first n lines.
func skipLines(events []byte, n int64) []byte {
	for ; n > 0; n-- {
		events = events[bytes.IndexByte(events, '\n')+1:]
	}
	return events
}

// LastLine gives the offset at which the last line starts.
func LastLine(events []byte) int { return bytes.LastIndexByte(events[:len(events)-1], '\n') + 1 }

// FitLines gives the size and the number of the first lines that fit in limit, or of the first alone.
func FitLines(events []byte, limit int) (size int, n int64) {
	size = bytes.LastIndexByte(events[:min(len(events), limit)], '\n') + 1
	if size == 0 {
		size = bytes.IndexByte(events, '\n') + 1
	}
	return size, CountLines(events[:size])
}

// clipLines takes the events from seq first on and below next, and gives those from seq from on and below to.
func clipLines(events []byte, first, next, from, to int64) []byte {
	events = skipLines(events, from-first)
	if to < next {
		events = events[:len(events)-len(skipLines(events, to-max(from, first)))]
	}
	return events
}

// Decode gives what [protocol.DecodeEvent] gives, several times as fast. It does not bound the
// depth of JSON, so it is only for events that are stored. Its error wraps [store.ErrDamaged].
func Decode(line []byte) (protocol.Event, error) {
	event := protocol.Event{Seq: -1, Time: -1}
	err := json.Unmarshal(line, &event)
	if err = cmp.Or(err, event.CheckEnvelope()); err != nil {
		err = fmt.Errorf("%w: not an event: %w", store.ErrDamaged, err)
	}
	return event, err
}
