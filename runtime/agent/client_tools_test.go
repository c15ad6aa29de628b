package agent_test

import (
	"encoding/json"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
)

// locate prompts with a tool of the client's, and answers its call.
func (s *session) locate() run {
	s.t.Helper()
	schema := json.RawMessage(`{"type":"object","properties":{"exact":{"type":"boolean"}}}`)
	s.do(protocol.Frame{Type: protocol.Prompt, Text: "where am I?", Tools: []protocol.ClientTool{{Name: "locate", Description: "Finds the user.", Schema: schema}}})
	called := s.until(1, protocol.ToolCall).of(protocol.ToolCall)[0]
	equal(s.t, "client", called.Client, true)
	s.crash(func() {})
	s.do(protocol.Frame{Type: protocol.Result, CallID: called.CallID, ClaimID: "tab", Output: json.RawMessage(`"in Oslo"`)})
	events := s.await()
	contains(s.t, s.request(0).Get("tools").Raw, "Finds the user.")
	contains(s.t, s.request(0).Get("tools").Raw, `"exact"`)
	contains(s.t, exchange{body: s.request(1)}.last(), "in Oslo")
	equal(s.t, "requests", s.count(), 2)
	return events
}

func TestAModelCallsAClientsToolAndHearsItsResult(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		events := start(t, a, agent.Config{}, func(x exchange) {
			if x.afterTool() {
				x.send(a.spell(reply{text: "Oslo."})...)
			} else {
				x.send(a.spell(reply{calls: []call{{"id1", "locate", `{"exact":true}`}}})...)
			}
		}).session("a").locate()
		equal(t, "the answer", events.shown(), "Oslo.")
	})
}

func TestAnAGUIAgentCallsAClientsTool(t *testing.T) {
	t.Parallel()
	events := scripted(t, []string{callsTool("id1", "locate", `{}`), finished()}).locate()
	equal(t, "the answer", events.shown(), "ok")
}

func TestAClientDoesNotGetTheCallsOfAnAGUIAgentsOwnTool(t *testing.T) {
	t.Parallel()
	s := scripted(t, []string{
		callsTool("ran", "pay", `{}`), toolResult("ran", "paid"), callsTool("asks", "pay", `{}`), interrupts(`{'id':'int-asks','toolCallId':'asks'}`),
	})
	s.do(protocol.Frame{Type: protocol.Prompt, Text: "pay", Tools: []protocol.ClientTool{{Name: "pay"}}})
	calls := s.until(1, protocol.ApprovalRequested).of(protocol.ToolCall)
	equal(t, "calls", len(calls), 2)
	equal(t, "client", calls[0].Client || calls[1].Client, false)
}
