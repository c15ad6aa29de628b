package protocol

import (
	"bytes"
	"encoding/json"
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

// AppendRanges appends events, which are lines that each end in a newline, with
// adjacent deltas of one type and message joined into ranges.
func AppendRanges(dst, events []byte) []byte {
	var first, last Delta
	var text []byte
	flush := func() {
		if first.Kind == nil {
			return
		}
		dst = append(dst, first.Head...)
		if !bytes.Equal(first.Seq, last.Seq) {
			dst = append(append(append(dst, `"from":`...), first.Seq...), ',')
		}
		dst = append(append(dst, `"seq":`...), last.Seq...)
		dst = append(append(dst, `,"time":`...), last.Time...)
		dst = append(append(dst, `,"type":"`...), last.Kind...)
		dst = append(append(append(dst, `,"text":"`...), text...), "\"}}\n"...)
		first, text = Delta{}, text[:0]
	}
	for line := range bytes.Lines(events) {
		d, ok := CutDelta(line[:len(line)-1])
		if !ok || !bytes.Equal(d.Kind, first.Kind) {
			flush()
		}
		if !ok {
			dst = append(dst, line...)
			continue
		}
		if first.Kind == nil {
			first = d
		}
		last, text = d, append(text, d.Text...)
	}
	flush()
	return dst
}
