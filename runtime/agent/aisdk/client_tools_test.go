package aisdk_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func TestACallThatTheRouteLeavesGoesToTheClient(t *testing.T) {
	own := strings.ReplaceAll(call, `"c"`, `"own"`)
	first := stream(step, own, call, `{"type":"tool-output-available","toolCallId":"own","output":1}`, done)
	try(t, agent.Config{}, []reply{first, stream(step, say("paid"), done)}, func(t *testing.T, r *route) {
		r.Do(protocol.Frame{Type: protocol.Prompt, RunID: "r", Text: "pay", Tools: []protocol.ClientTool{{Name: "pay", Description: "Pays."}}})
		events := r.Until(runtimetest.Is(protocol.ToolDelegated))
		callID := runtimetest.All(events, protocol.ToolCall)[1].CallID
		require.Equal(t, callID, events[len(events)-1].Data.CallID)
		r.Do(protocol.Frame{Type: protocol.Result, CallID: callID, ClaimID: "tab", Output: json.RawMessage(`"by card"`)})
		ending, _ := r.end("r")
		require.Equal(t, protocol.RunCompleted, ending.Type)
		require.Equal(t, "Pays.", r.bodies[0].Get("holdfast.clientTools.0.description").Str)
		require.JSONEq(t, `{"type":"tool-pay","toolCallId":"c","input":{},"state":"output-available","output":"by card"}`, r.bodies[1].Get("messages.1.parts.2").Raw)
	})
}

func TestACallThatMayBeTheRoutesOwnNeverGoesToTheClient(t *testing.T) {
	for name, chunks := range map[string][]string{
		"the provider's": {strings.Replace(call, `"input"`, `"providerExecuted":true,"input"`, 1)},
		"begun":          {call, `{"type":"tool-output-available","toolCallId":"c","output":1,"preliminary":true}`},
		"cut short":      {call, `{"type":"finish","finishReason":"length"}`},
	} {
		t.Run(name, func(t *testing.T) {
			try(t, agent.Config{}, []reply{stream(append(chunks, done)...)}, func(t *testing.T, r *route) {
				_, events := r.ask("pay")
				require.Empty(t, runtimetest.All(events, protocol.ToolDelegated))
				require.Equal(t, protocol.Unknown, runtimetest.All(events, protocol.ToolResult)[0].Status)
			})
		})
	}
}
