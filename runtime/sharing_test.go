package runtime_test

import (
	"context"
	"encoding/json"
	"slices"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	. "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func TestWhatAnAgentOrAToolChangesInPlaceReachesNobodyElse(t *testing.T) {
	const schema, prompted = `{"type":"object"}`, `{"page":"home"}`
	spoil := func(raw json.RawMessage) { copy(raw, "spoilt") }
	var runs counter
	tools := []runtime.Tool{counted("write", true, &runs), {Name: "read", Schema: json.RawMessage(schema), Run: func(_ context.Context, call runtime.Invocation) (any, error) {
		defer spoil(call.Context)
		return string(call.Context), nil
	}}}
	agent, s := startPuppet(t, runtime.Config{Tools: tools})
	s.Do(protocol.Frame{Type: protocol.Prompt, RunID: "r1", Text: "go", Context: json.RawMessage(prompted)})
	first := agent.next()
	first.Tools = slices.DeleteFunc(first.Tools, func(tool runtime.Tool) bool { return tool.Name == "write" })
	spoil(first.Tools[0].Schema)
	spoil(first.Context)

	Open(t, s.Runtime, "b").Prompt("r1", "go")
	other := agent.next()
	require.Equal(t, []string{"write", "read"}, []string{other.Tools[0].Name, other.Tools[1].Name})
	require.Equal(t, schema, string(other.Tools[1].Schema))

	first.call("read")
	second := agent.next()
	require.Equal(t, prompted, string(second.Context))
	require.Equal(t, string(protocol.AppendJSON(nil, prompted)), string(second.history(t)[1].Calls[0].Output))
}
