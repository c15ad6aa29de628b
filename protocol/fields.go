package protocol

import (
	"encoding/json"
	"strconv"
)

// set validates one field and stores it in f.
func (f *Frame) set(name string, raw json.RawMessage, limits Limits) (err *Error) {
	v := field{name, raw}
	var n *int64
	switch name {
	case "type":
		f.Type, err = v.text(idBytes)
	case "id":
		f.ID, err = v.text(idBytes)
	case "token":
		f.Token, err = v.text(AnonymousFrameBytes)
	case "reason":
		f.Reason, err = v.text(ValueBytes)
	case "text":
		f.Text, err = v.text(limits.PromptBytes)
	case "files":
		f.Files, err = DecodeFiles(raw)
	case "sessionId":
		f.SessionID, err = v.id()
	case "runId":
		f.RunID, err = v.id()
	case "replaces":
		f.Replaces, err = v.id()
	case "lastRunId":
		f.LastRunID, err = v.id()
	case "agent":
		f.Agent, err = v.text(idBytes)
	case "approvalId":
		f.ApprovalID, err = v.id()
	case "callId":
		f.CallID, err = v.id()
	case "claimId":
		f.ClaimID, err = v.id()
	case "tools":
		f.Tools, err = v.tools(limits.JSONDepth)
	case "output":
		f.Output, err = v.value(limits.ToolOutputBytes, limits.JSONDepth)
	case "error":
		f.Error = new(string)
		*f.Error, err = v.text(ValueBytes)
	case "after":
		f.After, err = v.integer(-1, maxSeq)
	case "afterTime":
		f.AfterTime, err = v.integer(0, maxSeq)
	case "before":
		f.Before, err = v.integer(0, maxSeq)
	case "window":
		if n, err = v.integer(1, MaxRuns); err == nil {
			f.Window = int(*n)
		}
	case "limit":
		if n, err = v.integer(1, MaxRuns); err == nil {
			f.Limit = int(*n)
		}
	case "compact":
		f.Compact, err = v.boolean()
	case "all":
		f.All, err = v.boolean()
	case "approved":
		f.Approved = new(bool)
		*f.Approved, err = v.boolean()
	case "ifBusy":
		f.IfBusy, err = v.ifBusy()
	case "context":
		f.Context, err = v.value(limits.ContextBytes, limits.JSONDepth)
	case "metadata":
		f.Metadata, err = v.value(ValueBytes, limits.JSONDepth)
	case "value":
		f.Value, err = v.value(ValueBytes, limits.JSONDepth)
	}
	return err
}

type field struct {
	name string
	raw  json.RawMessage
}

func (v field) expected(what string) *Error {
	return Errorf(BadFrame, "%s must be %s", v.name, what)
}

func (v field) tooLarge(size, limit int) *Error {
	return Errorf(TooLarge, "%s is %d bytes; the limit is %d", v.name, size, limit)
}

func (v field) text(limit int) (string, *Error) {
	var s string
	if inner := v.raw[1:max(len(v.raw)-1, 1)]; v.raw[0] == '"' && plain(inner) {
		s = string(inner)
	} else if json.Unmarshal(v.raw, &s) != nil {
		return "", v.expected("a string")
	}
	if len(s) > limit {
		return "", v.tooLarge(len(s), limit)
	}
	return s, nil
}

func (v field) id() (string, *Error) {
	s, err := v.text(idBytes)
	if err != nil || !ValidID(s) {
		return "", v.expected(IDRule)
	}
	return s, nil
}

func (v field) integer(low, high int64) (*int64, *Error) {
	n, err := strconv.ParseInt(string(v.raw), 10, 64)
	if err != nil || n < low || n > high {
		return nil, Errorf(BadFrame, "%s must be an integer from %d to %d", v.name, low, high)
	}
	return &n, nil
}

func (v field) boolean() (bool, *Error) {
	if s := string(v.raw); s == "true" || s == "false" {
		return s == "true", nil
	}
	return false, v.expected("true or false")
}

func (v field) ifBusy() (IfBusy, *Error) {
	s, _ := v.text(idBytes)
	if mode := IfBusy(s); mode == Queue || mode == Reject || mode == Interrupt || mode == Steer {
		return mode, nil
	}
	return "", v.expected("queue, reject, interrupt or steer")
}

func (v field) value(limit, maxDepth int) (json.RawMessage, *Error) {
	if len(v.raw) > limit {
		return nil, v.tooLarge(len(v.raw), limit)
	}
	if d := Depth(v.raw); d > maxDepth {
		return nil, Errorf(TooLarge, "%s nests %d deep; the limit is %d", v.name, d, maxDepth)
	}
	return v.raw, nil
}

// Depth measures the nesting of valid JSON.
func Depth(data []byte) (deepest int) {
	level, quoted := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			level++
			deepest = max(deepest, level)
		case c == '}' || c == ']':
			level--
		}
	}
	return deepest
}
