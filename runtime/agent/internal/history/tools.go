package history

import (
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime"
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

// System gives a system prompt, followed by each of the tools' instructions once.
func System(system string, tools []runtime.Tool) string {
	var parts []string
	add := func(text string) {
		if strings.TrimSpace(text) != "" && !slices.Contains(parts, text) {
			parts = append(parts, text)
		}
	}
	add(system)
	for _, tool := range tools {
		add(tool.Instructions)
	}
	return strings.Join(parts, "\n\n")
}
