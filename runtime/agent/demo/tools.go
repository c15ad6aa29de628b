package demo

import (
	"context"
	"encoding/json"

	"github.com/holdfast-gateway/holdfast/runtime"
)

const notes = `# Notes

- A connection's end never ends a run.
- An event is on disk before anyone sees it.
- Any client gets any missing tail by seq.
`

// Tools gives the tools that [Agent] calls. Neither touches a real file.
func Tools() []runtime.Tool {
	schema := json.RawMessage(`{"type":"object","properties":{"path":{"type":"string"}},"required":["path"]}`)
	returns := func(value string) func(context.Context, runtime.Invocation) (any, error) {
		return func(ctx context.Context, _ runtime.Invocation) (any, error) { return value, sleep(ctx, beat) }
	}
	return []runtime.Tool{
		{Name: "read_file", Description: "Read the sample file.", Schema: schema, Run: returns(notes)},
		{Name: "write_file", Description: "Pretend to write a file.", Schema: schema, NeedsApproval: true, Run: returns("Wrote todo.md (only in this demo).")},
	}
}
