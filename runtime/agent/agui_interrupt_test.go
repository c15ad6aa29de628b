package agent_test

import (
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
)

func asksToPay() []string {
	return []string{callsTool("x", "pay", "{}"), interrupts(`{'id':'int-x','reason':'tool_call','toolCallId':'x','message':'Pay?'}`)}
}

func TestAGUIInterruptsAreAllAnsweredInOneRequest(t *testing.T) {
	t.Parallel()
	const verdict = `'responseSchema':{'properties':{'approved':{'type':'boolean'}},'required':['approved'`
	s := scripted(t, []string{
		callsTool("x", "pay", "{}"), callsTool("y", "pay", "{}"), interrupts(
			`{'id':'int-x','reason':'tool_call','toolCallId':'x','message':'Pay?',` + verdict + `]}},` +
				`{'id':'int-y','reason':'tool_call','toolCallId':'y','message':null,'responseSchema':null,'expiresAt':null},` +
				`{'id':'colour','reason':'input','responseSchema':{'type':'string'}},{'id':'size','reason':'input','responseSchema':{'type':'number'}},` +
				`{'id':'sure','reason':'confirm','responseSchema':{'type':'boolean'}},{'id':'pin','reason':'confirm',` + verdict + `,'pin']}},` +
				`{'id':'late','reason':'confirm','expiresAt':'2001-01-01T00:00:00Z'}`),
	}, []string{callsTool("x", "pay", "{}"), toolResult("x", "paid"), toolResult("y", "denied"), says("a", "Paid."), finished()})
	s.prompt("hi")
	first := s.answer(1, protocol.Frame{Approved: new(true)})
	equal(t, "first question", first.Prompt+string(first.Schema)+first.CallID, "Pay?"+s.latest().of(protocol.ToolCall)[0].CallID)
	s.crash(func() {})
	s.answer(2, protocol.Frame{Approved: new(false), Reason: "too much"})
	equal(t, "schema", string(s.answer(3, protocol.Frame{Approved: new(true), Value: []byte(`"red"`)}).Schema), `{"type":"string"}`)
	s.answer(4, protocol.Frame{Approved: new(false)})
	s.answer(5, protocol.Frame{Approved: new(false)})
	s.answer(6, protocol.Frame{Approved: new(true), Value: []byte(`{"pin":7}`)})
	got := s.await()
	equal(t, "view", got.String(), "Paid. | pay{}; pay{} | completed")
	equal(t, "results", got.statuses(protocol.ToolResult), "completed; denied")
	equal(t, "resume", s.request(1).Get("resume.#.[interruptId,status,payload]").Raw,
		`[["int-x","resolved",{"approved":true}],["int-y","resolved",{"approved":false,"reason":"too much"}],["colour","resolved","red"],`+
			`["size","cancelled"],["sure","resolved",false],["pin","resolved",{"approved":true,"pin":7}],["late","cancelled"]]`)
	s.ask("next")
	equal(t, "resumes again", s.request(2).Get("resume").Exists(), false)
	equal(t, "result in the history", s.request(2).Get(`messages.#(id=="of-x").content`).Str, "paid")
}

func TestAGUIInterruptOfACancelledRunIsClosedByTheNextPrompt(t *testing.T) {
	t.Parallel()
	s := scripted(t, asksToPay())
	s.prompt("hi")
	s.until(1, protocol.ApprovalRequested)
	s.cancel()
	equal(t, "next", s.ask("next").String(), "ok | completed")
	equal(t, "resume", s.request(1).Get("resume").Raw, `[{"interruptId":"int-x","status":"cancelled"}]`)
	s.ask("more")
	equal(t, "resumes again", s.request(2).Get("resume").Exists(), false)
}

func TestAGUIApprovalIsSentOnlyOnce(t *testing.T) {
	t.Parallel()
	s := scripted(t, asksToPay(), nil, []string{ev("RUN_ERROR", `'message':'no such interrupt'`)})
	s.prompt("hi")
	s.answer(1, protocol.Frame{Approved: new(true)})
	equal(t, "the resumed run", s.await().ending(), "failed upstream_incomplete")
	equal(t, "the next", s.ask("next").ending(), "failed upstream_error")
	equal(t, "its resume", s.request(2).Get("resume.#.status").Raw, `["cancelled"]`)
	equal(t, "the one after", s.ask("more").String(), "ok | completed")
	equal(t, "resumes again", s.request(3).Get("resume").Exists(), false)
}
