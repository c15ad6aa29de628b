package protocol

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// maxMembers lies well above the fields of any frame, so that a frame of a
// million members is refused before they are held.
const maxMembers = 32

// fieldsOf gives the fields that a frame must have and may have, besides type and id.
func fieldsOf(frameType string) (required, optional []string, ok bool) {
	switch frameType {
	case Resume:
		return []string{"sessionId"}, []string{"after", "afterTime", "compact", "window"}, true
	case Prompt:
		return []string{"sessionId"}, []string{"text", "files", "runId", "ifBusy", "replaces", "lastRunId", "context", "agent", "metadata", "tools"}, true
	case Cancel:
		return []string{"sessionId"}, []string{"runId", "all"}, true
	case Approve:
		return []string{"sessionId", "approvalId", "approved"}, []string{"reason", "value"}, true
	case Claim:
		return []string{"sessionId", "callId", "claimId"}, nil, true
	case Result:
		return []string{"sessionId", "callId", "claimId"}, []string{"output", "error"}, true
	case History:
		return []string{"sessionId", "before"}, []string{"limit", "compact"}, true
	case Leave:
		return []string{"sessionId"}, nil, true
	case Auth:
		return []string{"token"}, nil, true
	case Ping, Watch, Unwatch:
		return nil, nil, true
	}
	return nil, nil, false
}

// Members are the fields of a JSON object, each still encoded.
type Members map[string]json.RawMessage

// DecodeFrame reads and validates a client frame. Beside an error, the frame
// still holds the id and sessionId to echo, as far as they could be read.
func DecodeFrame(data []byte, limits Limits) (Frame, *Error) {
	members, err := Split(data)
	if err != nil {
		return Frame{}, err
	}
	return members.Frame(limits)
}

// Split takes a JSON object apart. It accepts a byte-order mark, which Windows
// puts in front of a file that is then sent as a body.
func Split(data []byte) (Members, *Error) {
	if !utf8.Valid(data) {
		return nil, Errorf(BadFrame, "the frame is not UTF-8")
	}
	data = bytes.TrimLeft(bytes.TrimPrefix(data, []byte("\ufeff")), " \t\r\n")
	if !bytes.HasPrefix(data, []byte("{")) {
		return nil, Errorf(BadFrame, `expected a JSON object, such as {"type":"ping"}`)
	}
	if !json.Valid(data) {
		return nil, notJSON(data)
	}
	members := Members{}
	var err *Error
	gjson.ParseBytes(data).ForEach(func(name, value gjson.Result) bool {
		if _, twice := members[name.Str]; twice {
			err = Errorf(BadFrame, "%.40q is given twice", name.Str)
		} else if len(members) == maxMembers {
			err = Errorf(BadFrame, "the frame has more than %d fields", maxMembers)
		}
		members[name.Str] = json.RawMessage(value.Raw)
		return err == nil
	})
	if err != nil {
		return nil, err
	}
	return members, nil
}

// notJSON says what is wrong with data, which is not one JSON value.
func notJSON(data []byte) *Error {
	err := json.NewDecoder(bytes.NewReader(data)).Decode(new(json.RawMessage))
	switch {
	case err == nil:
		return Errorf(BadFrame, "expected one JSON object, and nothing after it")
	case strings.Contains(err.Error(), "exceeded max depth"):
		return Errorf(TooLarge, "the frame nests deeper than jsonDepth allows")
	}
	return Errorf(BadFrame, "the frame is not valid JSON: %v", err)
}

// Frame validates the members as a client frame. A null field counts as absent.
func (m Members) Frame(limits Limits) (Frame, *Error) {
	var f Frame
	var first *Error
	set := func(name string) {
		if !m.has(name) {
			return
		}
		if err := f.set(name, m[name], limits); err != nil && first == nil {
			first = err
		}
	}
	set("id")
	set("sessionId")
	set("type")
	required, optional, ok := fieldsOf(f.Type)
	if !ok {
		return f, Errorf(BadFrame, "type must be resume, prompt, cancel, approve, claim, result, history, leave, watch, unwatch, auth or ping")
	}
	known := append(append(append(make([]string, 0, 8), "type", "id"), required...), optional...)
	for name := range m {
		if !slices.Contains(known, name) {
			return f, Errorf(BadFrame, "unknown field %.40q; %s takes %s", name, f.Type, strings.Join(known[1:], ", "))
		}
	}
	for _, name := range required {
		if !m.has(name) {
			return f, Errorf(BadFrame, "%s needs %s", f.Type, name)
		}
	}
	for _, name := range known[2:] {
		set(name)
	}
	if first == nil && f.Output != nil && f.Error != nil {
		first = Errorf(BadFrame, "a result has output or error, not both")
	}
	if first == nil && f.All && f.RunID != "" {
		first = Errorf(BadFrame, "a cancel has runId or all, not both")
	}
	if first == nil && f.Type == Prompt {
		first = m.checkSaysSomething("prompt", f)
	}
	return f, first
}

// checkSaysSomething refuses a message with neither a text nor a file.
func (m Members) checkSaysSomething(what string, f Frame) *Error {
	switch {
	case len(f.Files) > 0 || strings.TrimSpace(f.Text) != "":
		return nil
	case m.has("text"):
		return Errorf(BadFrame, "text must be more than white space")
	}
	return Errorf(BadFrame, "%s needs text or files", what)
}

func (m Members) has(name string) bool {
	value, ok := m[name]
	return ok && len(value) > 0 && string(value) != "null"
}
