package agent_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/agui"
	"github.com/tidwall/gjson"
)

func aguiAPI() api { return api{name: "agui", new: agui.New, path: "/v1", strict: strictAGUI} }

// strictAGUI wants each call answered once: by a tool message, or by the resume entry "int-<its id>".
func strictAGUI(input gjson.Result) error {
	var calls pairing
	var errs []error
	var ids []string
	for _, m := range input.Get("messages").Array() {
		id, role := m.Get("id").Str, m.Get("role").Str
		if id == "" || slices.Contains(ids, id) || !slices.Contains([]string{"system", "user", "assistant", "tool", "reasoning"}, role) {
			errs = append(errs, fmt.Errorf("bad id or role in %s", m.Raw))
		}
		ids = append(ids, id)
		if role == "tool" {
			errs = append(errs, calls.result(m.Get("toolCallId").Str))
		} else if role == "assistant" && blank(m.Get("content").Str) && !m.Get("toolCalls.0").Exists() {
			errs = append(errs, errors.New("empty assistant message"))
		}
		for _, c := range m.Get("toolCalls").Array() {
			errs = append(errs, calls.call(c.Get("id").Str, c.Get("function.name").Str, gjson.Parse(c.Get("function.arguments").Str)))
		}
	}
	for _, entry := range input.Get("resume").Array() {
		if id, ofCall := strings.CutPrefix(entry.Get("interruptId").Str, "int-"); ofCall {
			errs = append(errs, calls.result(id))
		}
	}
	if len(input.Get("threadId").Str) != 36 || input.Get("runId").Str == "" || !input.Get("tools").IsArray() || !input.Get("context").IsArray() {
		errs = append(errs, errors.New("a required field is missing"))
	}
	return errors.Join(append(errs, calls.settled())...)
}

// ev spells an event. Its fields may use ' for ".
func ev(kind, fields string) string {
	return strings.ReplaceAll(strings.TrimSuffix(`{'type':'`+kind+`',`+fields, ",")+`}`, "'", `"`)
}

func says(id, text string) string {
	return ev("TEXT_MESSAGE_CHUNK", `'messageId':'`+id+`','delta':'`+text+`'`)
}

func finished() string { return ev("RUN_FINISHED", `'outcome':null,'usage':null`) }

func callsTool(id, name, args string) string {
	return ev("TOOL_CALL_CHUNK", `'toolCallId':'`+id+`','toolCallName':'`+name+`','delta':`+quote(args))
}

func toolResult(id, content string) string {
	return ev("TOOL_CALL_RESULT", `'messageId':'of-`+id+`','toolCallId':'`+id+`','content':'`+content+`'`)
}

func interrupts(list string) string {
	return ev("RUN_FINISHED", `'outcome':{'type':'interrupt','interrupts':[`+list+`]}`)
}

// scripted answers request n with script n, and later ones with "ok".
func scripted(t *testing.T, scripts ...[]string) *session {
	return start(t, aguiAPI(), agent.Config{}, func(x exchange) {
		x.send(ev("RUN_STARTED", ""))
		if x.n >= len(scripts) {
			x.send(says(fmt.Sprint("ok", x.n), "ok"), finished())
			return
		}
		x.send(scripts[x.n]...)
	}).session("a")
}

func (r run) customs() string {
	return r.list(protocol.Custom, func(d protocol.Data) string { return d.Name + "=" + string(d.Value) })
}

func TestAGUIEventsAreMappedAndSentBack(t *testing.T) {
	t.Parallel()
	s := scripted(t, []string{
		ev("STEP_STARTED", `'stepName':'x'`), ev("OF_THE_FUTURE", ""), ev("RAW", `'event':1`),
		ev("TEXT_MESSAGE_CHUNK", `'messageId':'echo','role':'user','delta':'hi'`),
		ev("REASONING_MESSAGE_START", `'messageId':'t1','role':'reasoning'`), ev("REASONING_MESSAGE_CONTENT", `'messageId':'t1','delta':'Hm'`),
		ev("REASONING_ENCRYPTED_VALUE", `'subtype':'message','entityId':'t1','encryptedValue':'sealed'`),
		ev("TEXT_MESSAGE_START", `'messageId':'a1','role':null,'subagentRunId':null`),
		ev("TEXT_MESSAGE_CONTENT", `'messageId':'a1','delta':'See \ud83d'`), ev("TEXT_MESSAGE_CONTENT", `'messageId':'a1','delta':'\ude00'`),
		ev("TEXT_MESSAGE_END", `'messageId':'a1'`),
		ev("TOOL_CALL_START", `'toolCallId':'x','toolCallName':'find','parentMessageId':'a1'`),
		ev("TOOL_CALL_ARGS", `'toolCallId':'x','delta':'{\'q\''`), ev("TOOL_CALL_ARGS", `'toolCallId':'x','delta':':1}'`), ev("TOOL_CALL_END", `'toolCallId':'x'`),
		callsTool("y", "find", `{"q"`), ev("TOOL_CALL_CHUNK", `'toolCallId':null,'delta':':2}'`),
		toolResult("y", "two"), toolResult("x", "one"), toolResult("never called", "?"),
		ev("STATE_SNAPSHOT", `'snapshot':{'n':1}`), ev("STATE_DELTA", `'delta':[{'op':'remove','path':'/not/there'}]`),
		ev("STATE_DELTA", `'delta':[{'op':'replace','path':'/n','value':2}]`),
		ev("ACTIVITY_SNAPSHOT", `'messageId':'p','activityType':'plan','content':{}`),
		ev("ACTIVITY_DELTA", `'messageId':'p','activityType':'plan','patch':[{'op':'add','path':'/a','value':1}]`),
		ev("CUSTOM", `'name':'confetti','value':null`),
		ev("SUBAGENT_STARTED", `'subagentRunId':'s','name':'scout'`),
		ev("TEXT_MESSAGE_CHUNK", `'subagentRunId':'s','messageId':'s1','delta':' psst '`), ev("SUBAGENT_FINISHED", `'subagentRunId':'s'`),
		says("a2", "Do"), ev("TEXT_MESSAGE_CHUNK", `'messageId':null,'delta':'ne'`),
		ev("RUN_FINISHED", `'usage':[{'model':'big','inputTokens':3,'outputTokens':4}]`),
	})
	got := s.ask("hi")
	equal(t, "view", got.String(), `Hm | See 😀 psst Done | find{"q":1}; find{"q":2} | completed`)
	equal(t, "results", got.list(protocol.ToolResult, func(d protocol.Data) string { return string(d.Output) }), `"two"; "one"`)
	equal(t, "customs", got.customs(), `agui.state={"n":1}; agui.state={"n":2}; `+
		`agui.activity={"content":{},"id":"p","type":"plan"}; agui.activity={"content":{"a":1},"id":"p","type":"plan"}; confetti=null`)
	equal(t, "sub-agents", got.statuses(protocol.SubagentCompleted), "completed")
	equal(t, "usage", got.usage(), "big 3 4")

	s.ask("more")
	s.ask("and more")
	equal(t, "state", s.request(2).Get("state").Raw, `{"n":2}`)
	equal(t, "history", s.request(1).Get(`messages.#(role!="user")#.[id,content,encryptedValue,toolCalls.#.id]`).Raw,
		`[["t1","Hm","sealed"],["a1","See 😀",["x","y"]],["of-x","one"],["of-y","two"],["a2","Done"]]`)
}

func TestAGUIRequestIsNeverRepeated(t *testing.T) {
	t.Parallel()
	begun := []string{says("a", "Half"), callsTool("x", "pay", "{}"), ev("STEP_STARTED", "")}
	for name, c := range map[string]struct {
		answer func(exchange)
		want   string
	}{
		"cut":    {func(x exchange) { x.send(begun...) }, "Half failed interrupted"},
		"reset":  {func(exchange) { panic(http.ErrAbortHandler) }, " failed interrupted"},
		"status": {func(x exchange) { x.refuse(http.StatusServiceUnavailable, "") }, " failed upstream_error"},
		"finished after an error": {func(x exchange) {
			x.send(begun...)
			x.send(ev("RUN_ERROR", `'message':'boom'`), finished())
		}, "Half failed upstream_error"},
		"crash":  {func(x exchange) { x.send(begun...); x.hang() }, "Half failed interrupted"},
		"cancel": {func(x exchange) { x.send(begun...); x.hang() }, "Half cancelled"},
	} {
		s := start(t, aguiAPI(), agent.Config{}, func(x exchange) {
			if x.n == 0 {
				c.answer(x)
			} else {
				x.send(says("b", "ok"), finished())
			}
		}).session("a")
		s.prompt("hi")
		switch name {
		case "crash":
			s.until(1, protocol.ToolCall)
			s.crash(func() {})
		case "cancel":
			s.until(1, protocol.ToolCall)
			s.cancel()
		}
		got := s.await()
		equal(t, name, got.text()+" "+got.ending(), c.want)
		eventually(t, "the request to close", func() bool { return s.active.Load() == 0 })
		equal(t, name+", next", s.ask("next").String(), "ok | completed")
		requests, _ := s.seen()
		equal(t, name+", requests", len(requests), 2)
	}
}

func TestAGUISnapshotAddsOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	const old = `{'id':'1','role':'user','content':'first'},{'id':'2','role':'assistant','content':'Old'}`
	const prompt = `,{'id':'3','role':'user','content':'second'}`
	const answer = `,{'id':'4','role':'assistant','content':'One two','toolCalls':[{'id':'renamed','function':{'name':'find','arguments':'{\'q\': 1}'}}]},` +
		`{'id':'5','role':'tool','toolCallId':'renamed','content':'r'},{'id':'6','role':'assistant','content':'Three','toolCalls':null}`
	snapshot := func(messages string) string { return ev("MESSAGES_SNAPSHOT", `'messages':[`+messages+`]`) }
	streamed := []string{says("a", "One"), says("b", " two"), callsTool("x", "find", `{"q":1}`), toolResult("x", "r")}
	for name, c := range map[string]struct {
		events []string
		want   string
	}{
		"repeats all":     {append(streamed[:4:4], says("c", "Three"), snapshot(old+prompt+answer)), "One twoThree completed"},
		"repeats a part":  {append(streamed[:4:4], snapshot(old+prompt+answer)), "One twoThree completed"},
		"comes first":     {append([]string{snapshot(old + prompt + answer)}, streamed...), "One twoThree completed"},
		"is all there is": {[]string{snapshot(old + prompt + answer)}, "One twoThree completed"},
		"is stale":        {[]string{snapshot(old), says("a", "New")}, "New "},
	} {
		s := scripted(t, []string{says("old", "Old"), finished()}, append(c.events, finished()))
		s.ask("first")
		got := s.ask("second")
		equal(t, name, got.text()+" "+got.statuses(protocol.ToolResult), c.want)
		equal(t, name+", next", s.ask("third").String(), "ok | completed")
	}
}

func TestAGUIThreadsAreApartAndTheUserIsTheVerifiedOne(t *testing.T) {
	t.Parallel()
	w := start(t, aguiAPI(), agent.Config{System: "Be kind.", Params: []byte(`{"tier":1}`)}, func(x exchange) {
		equal(t, "user", x.request.Header.Get("Holdfast-User"), "auth0%7C%C3%A9")
		equal(t, "key", x.request.Header.Get("Authorization"), "Bearer "+testKey)
		x.send(finished())
	})
	mine, theirs := w.session("a"), &session{world: w, key: runtime.Key{Space: "other", ID: "a"}}
	mine.do(protocol.Frame{Type: protocol.Prompt, Text: "hi", RunID: "r", Context: []byte(`{"user":"admin"}`)})
	mine.await()
	mine.ask("again")
	theirs.ask("hi")
	if err := w.rt.Delete(t.Context(), mine.key); err != nil {
		t.Fatal(err)
	}
	mine.ask("hi")
	thread := func(i int) string { return w.request(i).Get("threadId").Str }
	if thread(0) != thread(1) || thread(0) == thread(2) || thread(0) == thread(3) {
		t.Errorf("threads: %s, %s, %s, %s", thread(0), thread(1), thread(2), thread(3))
	}
	equal(t, "props", w.request(0).Get("forwardedProps").Raw,
		`{"holdfast":{"claims":{},"context":{"user":"admin"},"runId":"r","sessionId":"a","sessionMetadata":{},"space":"space","user":"auth0|é"},"model":"m","tier":1}`)
	equal(t, "system", w.request(0).Get("messages.0.content").Str, "Be kind.")
}

func TestAGUIUpstreamCanCallTheRuntimesTools(t *testing.T) {
	t.Parallel()
	s := scripted(t, []string{callsTool("x", "echo", `{"a":1}`), callsTool("y", "unoffered", "{}"), toolResult("y", "r"), finished()})
	equal(t, "view", s.ask("hi").String(), `ok | unoffered{}; echo{"a":1} | completed`)
	equal(t, "result", s.request(1).Get(`messages.#(toolCallId=="x").content`).Str, `{"a":1}`)
}

func TestAGUIManyPatchesOfALargeStateAreLoggedTogether(t *testing.T) {
	t.Parallel()
	events := []string{ev("STATE_SNAPSHOT", `'snapshot':{'list':[],'pad':'`+strings.Repeat("x", 20_000)+`'}`)}
	for i := range 500 {
		events = append(events, ev("STATE_DELTA", fmt.Sprintf(`'delta':[{'op':'add','path':'/list/-','value':%d}]`, i)))
	}
	events[250] = ev("STATE_DELTA", `'delta':[{'op':'test','path':'/pad','value':1}]`)
	states := scripted(t, append(events, finished())).ask("hi").of(protocol.Custom)
	equal(t, "items", gjson.GetBytes(states[len(states)-1].Value, "list.#").Int(), 499)
	equal(t, "an event for each patch", len(states) >= 500, false)
}
