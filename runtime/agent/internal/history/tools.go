package history

import (
	"encoding/json"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
)

// NameBytes is the longest name of a tool that providers accept.
const NameBytes = 64

// ToolName gives the nearest name that providers accept. They check the names in
// the history too, even those that their own model made up.
func ToolName(name string) string {
	name = strings.Map(func(r rune) rune {
		if r == '-' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' {
			return r
		}
		return '_'
	}, name)
	return name[:min(len(name), NameBytes)]
}

// Schema gives a tool's schema with the fields that providers insist on, even for a tool without arguments.
func Schema(tool runtime.Tool) json.RawMessage {
	var fields map[string]json.RawMessage
	if json.Unmarshal(tool.Schema, &fields) != nil || fields == nil {
		fields = map[string]json.RawMessage{}
	}
	if fields["type"] != nil && fields["properties"] != nil {
		return tool.Schema
	}
	fields["type"] = json.RawMessage(`"object"`)
	if fields["properties"] == nil {
		fields["properties"] = json.RawMessage("{}")
	}
	return upstream.Marshal(fields)
}
