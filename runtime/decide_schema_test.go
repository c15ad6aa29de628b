package runtime_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/stretchr/testify/require"
)

func TestAValueThatWouldTakeForEverToCheckIsRefused(t *testing.T) {
	const filter = `{"$ref":"#/$defs/f","$defs":{"f":{"anyOf":[
		{"type":"object","properties":{"op":{"const":"not"},"of":{"$ref":"#/$defs/f"}}},
		{"type":"object","properties":{"op":{"const":"maybe"},"of":{"$ref":"#/$defs/f"}}},
		{"type":"string"}]}}}`
	nested := func(n int, leaf string) json.RawMessage {
		return json.RawMessage(strings.Repeat(`{"op":"not","of":`, n) + leaf + strings.Repeat("}", n))
	}
	agent, s := startPuppet(t, runtime.Config{})
	s.Prompt("r1", "go")
	first := agent.next()
	first.Ask(runtime.Question{Schema: json.RawMessage(filter)})
	first.say("")
	answer := approveFrame(awaitApproval(s), true)
	answer.Value = nested(60, "1")
	require.Contains(t, s.Try(answer).Message, "too long to check")
	answer.Value = nested(3, "1")
	require.Contains(t, s.Try(answer).Message, "/of/of/of")
	answer.Value = nested(60, `"x"`)
	require.Equal(t, protocol.Approved, s.Do(answer).Outcome)
}
