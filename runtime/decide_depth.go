package runtime

import (
	"encoding/json"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// maxValueDepth bounds the nesting of what an agent or a tool hands over. A parser
// that takes a value by itself may refuse it inside an event, a frame or an export.
const maxValueDepth = 1000

func tooDeep(value json.RawMessage) bool {
	return len(value) > 2*maxValueDepth && protocol.Depth(value) > maxValueDepth
}

// shallow gives value, or a string of its start if it nests too deep, and reports whether it was cut.
func shallow(value json.RawMessage) (json.RawMessage, bool) {
	if !tooDeep(value) {
		return value, false
	}
	start := string(value[:maxValueDepth])
	return jsonString(start[:wholeCharacters(start)]), true
}
