package protocol

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"unicode/utf8"
)

// AppendJSON appends v as one line of JSON, with no newline and no HTML
// escapes. It panics if v cannot be encoded, so raw fields must be valid JSON.
func AppendJSON(dst []byte, v any) []byte {
	buf := bytes.NewBuffer(dst)
	enc := json.NewEncoder(buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		panic(err)
	}
	return buf.Bytes()[:buf.Len()-1]
}

// AppendDelta appends a delta event: the bytes that [AppendJSON] gives, without
// its cost. The ids must be valid ones; subagentID may be empty.
func AppendDelta(dst []byte, sessionID string, seq, time int64, eventType, messageID, subagentID string, text []byte) []byte {
	dst = append(append(dst, `{"sessionId":"`...), sessionID...)
	dst = strconv.AppendInt(append(dst, `","seq":`...), seq, 10)
	dst = strconv.AppendInt(append(dst, `,"time":`...), time, 10)
	dst = append(append(dst, `,"type":"`...), eventType...)
	dst = append(append(dst, `","data":{"messageId":"`...), messageID...)
	if subagentID != "" {
		dst = append(append(dst, `","subagentId":"`...), subagentID...)
	}
	dst = append(dst, `","text":`...)
	if plain(text) {
		dst = append(append(append(dst, '"'), text...), '"')
	} else {
		dst = AppendJSON(dst, string(text))
	}
	return append(dst, "}}"...)
}

// plain reports whether text stands in a JSON string as it is.
func plain(text []byte) bool {
	for _, c := range text {
		if c < ' ' || c == '"' || c == '\\' || c >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// Delta is a delta event taken apart, without decoding. Its fields point into the event.
type Delta struct {
	Head []byte // up to the "seq" field
	Seq  []byte // its digits
	Time []byte // its digits
	Kind []byte // from the type's name to the ids' end; equal for deltas that may be joined
	Text []byte // still escaped, without its quotes
}

// CutDelta takes apart an event that [AppendDelta] wrote. It reports false for any other.
func CutDelta(event []byte) (d Delta, ok bool) {
	var rest []byte
	d.Head, rest, _ = bytes.Cut(event, []byte(`"seq":`))
	d.Seq, rest, _ = bytes.Cut(rest, []byte(`,"time":`))
	d.Time, rest, _ = bytes.Cut(rest, []byte(`,"type":"`))
	if !bytes.HasPrefix(rest, []byte(MessageDelta+`","data":{"messageId":"`)) &&
		!bytes.HasPrefix(rest, []byte(ReasoningDelta+`","data":{"messageId":"`)) {
		return d, false
	}
	d.Kind, rest, _ = bytes.Cut(rest, []byte(`,"text":"`))
	d.Text, ok = bytes.CutSuffix(rest, []byte(`"}}`))
	return d, ok
}

// cutLike is CutDelta for an event of d's session and Kind, which it tells without a search.
func (d *Delta) cutLike(event []byte) (seq, time, text []byte, ok bool) {
	rest, ok := event, d.Kind != nil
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
	skip(d.Head)
	skip([]byte(`"seq":`))
	seq = digits()
	skip([]byte(`,"time":`))
	time = digits()
	skip([]byte(`,"type":"`))
	skip(d.Kind)
	skip([]byte(`,"text":"`))
	text, whole := bytes.CutSuffix(rest, []byte(`"}}`))
	return seq, time, text, ok && whole
}

// AppendRanges appends events, which are lines that each end in a newline, with
// adjacent deltas of one type and message joined into ranges.
func AppendRanges(dst, events []byte) []byte {
	var first, last Delta
	// A range's text goes to dst at once, from start on. What comes before it is known only at its end.
	var start int
	flush := func() {
		if first.Kind == nil {
			return
		}
		head := append(make([]byte, 0, 512), first.Head...)
		if !bytes.Equal(first.Seq, last.Seq) {
			head = append(append(append(head, `"from":`...), first.Seq...), ',')
		}
		head = append(append(head, `"seq":`...), last.Seq...)
		head = append(append(head, `,"time":`...), last.Time...)
		head = append(append(append(head, `,"type":"`...), last.Kind...), `,"text":"`...)
		dst, first = append(slices.Insert(dst, start, head...), "\"}}\n"...), Delta{}
	}
	for line := range bytes.Lines(events) {
		event := line[:len(line)-1]
		if seq, time, text, ok := first.cutLike(event); ok {
			last.Seq, last.Time, dst = seq, time, append(dst, text...)
			continue
		}
		flush()
		if d, ok := CutDelta(event); ok {
			first, last, start, dst = d, d, len(dst), append(dst, d.Text...)
		} else {
			dst = append(dst, line...)
		}
	}
	flush()
	return dst
}
