package protocol

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"

	"github.com/tidwall/gjson"
)

// The bounds of a prompt's tools. Model APIs take 128 in all, and a server has its own.
const (
	MaxClientTools   = 64
	ClientToolsBytes = 256 << 10
)

// ClientTool is a tool that a prompt declares, and that a client of the same user runs.
type ClientTool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// Schema is the JSON Schema of the arguments, for the model.
	Schema json.RawMessage `json:"schema,omitempty"`
}

// ClaimCommand asks for the one permission to run a call that waits for a client.
type ClaimCommand struct {
	CallID string
	// ClaimID lets the same claim be granted again.
	ClaimID string
}

// ResultCommand ends such a call, and claims it if nobody has.
type ResultCommand struct {
	ClaimCommand
	// Output is any JSON. It counts unless Error is set.
	Output json.RawMessage
	Error  *string
}

func (ClaimCommand) command() {}

var toolName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

func (v field) tools(maxDepth int) (tools []ClientTool, _ *Error) {
	if _, err := v.value(ClientToolsBytes, maxDepth); err != nil {
		return nil, err
	}
	if n := gjson.GetBytes(v.raw, "#").Int(); n > MaxClientTools {
		return nil, Errorf(TooLarge, "tools holds %d; the limit is %d", n, MaxClientTools)
	}
	decoder := json.NewDecoder(bytes.NewReader(v.raw))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&tools) != nil {
		return nil, v.expected("a list of objects, each with a name and optionally a description and a schema")
	}
	for i := range tools {
		tool := &tools[i]
		if string(tool.Schema) == "null" {
			tool.Schema = nil
		}
		switch {
		case !toolName.MatchString(tool.Name):
			return nil, Errorf(BadFrame, "the name of a tool must be 1 to 64 of A-Z a-z 0-9 _ -, not %.80q", tool.Name)
		case slices.ContainsFunc(tools[:i], func(other ClientTool) bool { return other.Name == tool.Name }):
			return nil, Errorf(BadFrame, "two tools have the name %s", tool.Name)
		case tool.Schema != nil && tool.Schema[0] != '{':
			return nil, Errorf(BadFrame, "the schema of the tool %s must be a JSON object", tool.Name)
		}
	}
	return tools, nil
}
