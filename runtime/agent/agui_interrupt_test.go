package agent_test

import (
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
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
				`{'id':'late','reason':'confirm','expiresAt':'2001-01-01T00:00:00Z'},{'id':'formal','reason':'confirm',` + verdict + `]}},` +
				`{'id':'overdue','reason':'confirm','expiresAt':'2001-01-01T00:00:00Z',` + verdict + `]}}`),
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
	s.answer(8, protocol.Frame{Approved: new(false), Reason: "no"})
	got := s.await()
	equal(t, "view", got.String(), "Paid. | pay{}; pay{} | completed")
	equal(t, "results", got.statuses(protocol.ToolResult), "completed; denied")
	equal(t, "resume", s.request(1).Get("resume.#.[interruptId,status,payload]").Raw,
		`[["int-x","resolved",{"approved":true}],["int-y","resolved",false],["colour","resolved","red"],`+
			`["size","cancelled"],["sure","resolved",false],["pin","resolved",{"approved":true,"pin":7}],["late","resolved",false],["formal","resolved",{"approved":false,"reason":"no"}],["overdue","cancelled"]]`)
	equal(t, "the reason of a bare no", s.request(1).Get("resume.1.metadata.reason").Str, "too much")
	s.ask("next")
	equal(t, "resumes again", s.request(2).Get("resume").Exists(), false)
	equal(t, "result in the history", s.request(2).Get(`messages.#(id=="of-x").content`).Str, "paid")
}

func TestAGUIInterruptOfARunThatIsOverIsLeftOnItsThread(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*session){
		"cancelled":          func(s *session) { s.until(1, protocol.ApprovalRequested); s.cancel() },
		"failed after a yes": func(s *session) { s.answer(1, protocol.Frame{Approved: new(true)}); s.await() },
	} {
		s := start(t, aguiAPI(), agent.Config{}, func(x exchange) {
			if x.n == 0 {
				x.send(asksToPay()...)
			} else if !x.body.Get("resume").Exists() {
				x.send(says("a", "ok"), finished())
			}
		}).session("a")
		s.prompt("hi")
		end(s)
		equal(t, name, s.ask("next").String(), "ok | completed")
		equal(t, name+": the same thread", s.request(-1).Get("threadId").Str == s.request(0).Get("threadId").Str, false)
	}
}

func TestAGUICallThatIsAnnouncedAgainAfterAnInterruptIsLoggedOnce(t *testing.T) {
	t.Parallel()
	mail := []string{callsTool("m", "mail", "{}"), toolResult("m", "sent")}
	s := scripted(t, append([]string{mail[0], callsTool("x", "pay", "{}"), mail[1]}, asksToPay()[1]),
		append(mail, callsTool("x", "pay", "{}"), toolResult("x", "paid"), says("a", "Done"), finished()))
	s.prompt("hi")
	s.answer(1, protocol.Frame{Approved: new(true)})
	equal(t, "view", s.await().String(), "Done | mail{}; pay{} | completed")
	s.ask("next")
	equal(t, "sent back", conversation(s.request(2)), "hi; <mail><pay>; sent; paid; Done; next")
}

func TestAGUIPromptThatSteersNeverTravelsWithAResume(t *testing.T) {
	t.Parallel()
	s := scripted(t, []string{interrupts(`{'id':'sure','reason':'confirm'}`)})
	s.prompt("hi")
	s.until(1, protocol.ApprovalRequested)
	s.do(protocol.Frame{Type: protocol.Prompt, Text: "steering", RunID: "steer", IfBusy: "steer"})
	s.answer(1, protocol.Frame{Approved: new(true)})
	eventually(t, "the steering prompt", func() bool { return strings.Contains(conversation(s.request(-1)), "steering") })
	equal(t, "with the resume", conversation(s.request(1)), "hi")
	equal(t, "after it", conversation(s.request(2)), "hi; ok; steering")
}
