package eventlog

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// The layout of a delta, which only this file knows:
//
//	{"sessionId":"a","seq":3,"time":9,"type":"message.assistant.delta","data":{"messageId":"m2","text":"Hi"}}
//	|---- head -----|                         |---------------------- kind -------------------|         text
const (
	sessionField  = `{"sessionId":"`
	fromField     = `"from":` // only in a range, before seq
	seqField      = `"seq":`
	timeField     = `,"time":`
	typeField     = `,"type":"`
	messageField  = `","data":{"messageId":"`
	subagentField = `","subagentId":"`
	textName      = `,"text":`
	textField     = textName + `"`
	eventEnd      = `}}`
	textEnd       = `"` + eventEnd
)

// AppendDelta appends a delta event: the bytes that [protocol.AppendJSON] gives,
// without its cost. The ids must be valid ones; subagentID may be empty.
func AppendDelta(dst []byte, sessionID string, seq, time int64, eventType, messageID, subagentID string, text []byte) []byte {
	dst = append(append(append(dst, sessionField...), sessionID...), `",`...)
	dst = append(appendNumbers(dst, seq, time), eventType...)
	dst = append(append(dst, messageField...), messageID...)
	if subagentID != "" {
		dst = append(append(dst, subagentField...), subagentID...)
	}
	return append(protocol.AppendString(append(dst, `"`+textName...), text), eventEnd...)
}

// appendNumbers appends what stands between a delta's head and its kind.
func appendNumbers(dst []byte, seq, time int64) []byte {
	dst = strconv.AppendInt(append(dst, seqField...), seq, 10)
	dst = strconv.AppendInt(append(dst, timeField...), time, 10)
	return append(dst, typeField...)
}

// deltaParts is a delta event taken apart, without decoding. Its fields point into the event.
type deltaParts struct {
	head      []byte
	seq, time []byte // their digits
	kind      []byte // equal for deltas that may be joined
	text      []byte // still escaped, without its quotes
}

// cutDelta takes apart an event that [AppendDelta] wrote. It reports false for any other.
func cutDelta(event []byte) (d deltaParts, ok bool) {
	var rest []byte
	d.head, rest, _ = bytes.Cut(event, []byte(seqField))
	d.seq, rest, _ = bytes.Cut(rest, []byte(timeField))
	d.time, rest, _ = bytes.Cut(rest, []byte(typeField))
	if !bytes.HasPrefix(rest, []byte(protocol.MessageDelta+messageField)) &&
		!bytes.HasPrefix(rest, []byte(protocol.ReasoningDelta+messageField)) {
		return d, false
	}
	d.kind, rest, _ = bytes.Cut(rest, []byte(textField))
	d.text, ok = bytes.CutSuffix(rest, []byte(textEnd))
	return d, ok
}

// cutLike is cutDelta for an event with d's head and kind, which it tells without a search.
func (d *deltaParts) cutLike(event []byte) (seq, time, text []byte, ok bool) {
	rest, ok := event, d.kind != nil
	skip := func(part []byte) {
		if ok {
			rest, ok = bytes.CutPrefix(rest, part)
		}
	}
	digits := func() (number []byte) {
		n := max(bytes.IndexByte(rest, ','), 0)
		number, rest = rest[:n], rest[n:]
		return number
	}
	skip(d.head)
	skip([]byte(seqField))
	seq = digits()
	skip([]byte(timeField))
	time = digits()
	skip([]byte(typeField))
	skip(d.kind)
	skip([]byte(textField))
	text, whole := bytes.CutSuffix(rest, []byte(textEnd))
	return seq, time, text, ok && whole
}

// appendLike appends the line of a delta with d's head and kind. The text is escaped already.
func (d *deltaParts) appendLike(dst []byte, seq, time int64, text []byte) []byte {
	dst = append(appendNumbers(append(dst, d.head...), seq, time), d.kind...)
	return append(append(append(dst, textField...), text...), textEnd+"\n"...)
}

// AppendRanges appends events, which are lines that each end in a newline, with
// adjacent deltas of one type and message joined into ranges.
func AppendRanges(dst, events []byte) []byte {
	var first, last deltaParts
	// A range's text goes to dst at once, from start on. What comes before it is known only at its end.
	var start int
	finishRange := func() {
		if first.kind == nil {
			return
		}
		front := append(make([]byte, 0, 512), first.head...)
		if !bytes.Equal(first.seq, last.seq) {
			front = append(append(append(front, fromField...), first.seq...), ',')
		}
		front = append(append(front, seqField...), last.seq...)
		front = append(append(front, timeField...), last.time...)
		front = append(append(append(front, typeField...), last.kind...), textField...)
		dst, first = append(slices.Insert(dst, start, front...), textEnd+"\n"...), deltaParts{}
	}
	for line := range bytes.Lines(events) {
		event := line[:len(line)-1]
		if seq, time, text, ok := first.cutLike(event); ok {
			last.seq, last.time, dst = seq, time, append(dst, text...)
			continue
		}
		finishRange()
		if d, ok := cutDelta(event); ok {
			first, last, start, dst = d, d, len(dst), append(dst, d.text...)
		} else {
			dst = append(dst, line...)
		}
	}
	finishRange()
	return dst
}
