package machine

import (
	"encoding/json"
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/protocol"
)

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
