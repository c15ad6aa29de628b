package machine

import (
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

const (
	// CodeOutputLimit fails a run whose agent has put out too much.
	CodeOutputLimit = "output_limit"
	// MaxOpen bounds a run's open calls, its open sub-agents, and a step's questions. Each is part of the state.
	MaxOpen = 1000
)

// applyWithinBounds applies an output, and fails the run if that is more than it may put out.
func (d *Decision) applyWithinBounds(out *Output) {
	if out.EventType != "" {
		// A run that began in format 1 has no TextEnd.
		if end := d.State.Run.TextEnd; end != 0 && d.Record.Streamed+int64(len(out.Text)) > end {
			d.edit()
			d.failRun(CodeOutputLimit, fmt.Sprintf("the run's text and reasoning passed the limit of %d bytes", d.RunTextBytes))
		} else {
			d.logOutput(out)
		}
		return
	}
	d.edit()
	events, entries := len(d.Events), len(d.Entries)
	d.logOutput(out)
	d.countData(len(d.Events) - events + valueBytes(d.Entries[entries:]))
}

// countData adds to what the run, if it is still active, has put out beside text, and fails it past a bound.
func (d *Decision) countData(bytes int) {
	r := d.State.Run
	if r == nil {
		return
	}
	r.DataBytes += bytes
	switch {
	case r.DataBytes > d.RunDataBytes:
		d.failRun(CodeOutputLimit, fmt.Sprintf("the run's calls, results and other events passed the limit of %d bytes", d.RunDataBytes))
	case len(r.Calls) > MaxOpen:
		d.failRun(CodeOutputLimit, fmt.Sprintf("the agent has more than %d open calls", MaxOpen))
	case len(r.Subagents) > MaxOpen:
		d.failRun(CodeOutputLimit, fmt.Sprintf("the agent has more than %d open sub-agents", MaxOpen))
	}
}

// queuedIn names a queued prompt.
type queuedIn struct {
	session store.Key
	runID   string
}

// takeUp counts a queued prompt as part of the transaction, unless that holds enough large
// ones already. A cancel of a few bytes can start one, so the inputs' weight does not tell.
func (d *Decision) takeUp(q queued) (fits bool) {
	const smallBytes, enoughBytes = 64 << 10, 2 << 20
	name := queuedIn{d.Key, q.RunID}
	switch {
	case q.Bytes <= smallBytes || d.dequeued[name]:
		return true
	case d.dequeuedBytes >= enoughBytes:
		return false
	case d.dequeued == nil:
		d.dequeued = map[queuedIn]bool{}
	}
	d.dequeued[name] = true
	d.dequeuedBytes += q.Bytes
	return true
}

func valueBytes(entries []store.Entry) (n int) {
	for _, e := range entries {
		n += len(e.Value)
	}
	return n
}

// maxValueDepth bounds the nesting of what an agent or a tool hands over. A parser
// that takes a value by itself may refuse it inside an event, a frame or an export.
const maxValueDepth = 1000

// TooDeep reports whether value nests too deep to be logged.
func TooDeep(value json.RawMessage) bool {
	return len(value) > 2*maxValueDepth && protocol.Depth(value) > maxValueDepth
}

// shallow gives value, or a string of its start if it nests too deep, and reports whether it was cut.
func shallow(value json.RawMessage) (json.RawMessage, bool) {
	if !TooDeep(value) {
		return value, false
	}
	start := string(value[:maxValueDepth])
	return JSONString(start[:WholeCharacters(start)]), true
}

// WholeCharacters gives the length of text without an unfinished character at its end.
func WholeCharacters(text string) int {
	for i := len(text) - 1; i >= 0 && i > len(text)-utf8.UTFMax; i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRuneInString(text[i:]) {
				return i
			}
			break
		}
	}
	return len(text)
}

// EscapedLen gives the bytes that text takes inside a JSON string: up to six times its own.
func EscapedLen(text string) (n int) {
	for _, r := range text {
		switch {
		case r == '"', r == '\\', r == '\n', r == '\r', r == '\t':
			n += len(`\n`)
		case r < ' ', r == '\u2028', r == '\u2029', r == utf8.RuneError:
			n += len(`\u0000`)
		default:
			n += utf8.RuneLen(r)
		}
	}
	return n
}

// JSONString encodes text.
func JSONString(text string) json.RawMessage { return protocol.AppendJSON(nil, text) }
