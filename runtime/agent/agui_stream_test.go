package agent_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/tidwall/gjson"
)

// shown gives the text of each message that a view shows, a sub-agent's in brackets.
func (r run) shown() string {
	var texts []string
	for _, end := range r.of(protocol.MessageCompleted) {
		same := func(d protocol.Data) bool { return d.MessageID == end.MessageID }
		if end.Status == protocol.Superseded || slices.ContainsFunc(r.of(protocol.MessageRetracted), same) {
			continue
		}
		var text string
		for _, d := range r.of(protocol.MessageDelta) {
			if same(d) {
				text += d.Text
			}
		}
		if end.SubagentID != "" {
			text = "[" + text + "]"
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, "; ")
}

// conversation gives a request's messages: each one's text, and the names of its calls.
func conversation(request gjson.Result) string {
	var texts []string
	for _, m := range request.Get("messages").Array() {
		text := m.Get("content").Str
		for _, name := range m.Get("toolCalls.#.function.name").Array() {
			text += "<" + name.Str + ">"
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, "; ")
}

func opens(id string) string { return ev("TEXT_MESSAGE_START", `'messageId':'`+id+`'`) }

func adds(id, text string) string {
	return ev("TEXT_MESSAGE_CONTENT", `'messageId':'`+id+`','delta':'`+text+`'`)
}

func closes(id string) string { return ev("TEXT_MESSAGE_END", `'messageId':'`+id+`'`) }

func moreArgs(args string) string { return ev("TOOL_CALL_CHUNK", `'delta':`+quote(args)) }

// by attributes an event to a sub-agent.
func by(subagent, event string) string { return `{"subagentRunId":"` + subagent + `",` + event[1:] }

func snapshotOf(messages ...string) string {
	return ev("MESSAGES_SNAPSHOT", `'messages':[`+strings.Join(messages, ",")+`]`)
}

func stated(id, text string) string {
	return `{'id':'` + id + `','role':'assistant','content':'` + text + `'}`
}

func TestAGUITheLastRunOfAStreamDecides(t *testing.T) {
	t.Parallel()
	other := ev("RUN_STARTED", `'runId':'other'`)
	blocked := ev("RUN_ERROR", `'message':'No.','code':'blocked'`)
	spent := ev("RUN_FINISHED", `'usage':[{'model':'old','inputTokens':9,'outputTokens':9}]`)
	answer := []string{ev("RUN_STARTED", ""), says("new", "New"), finished()}
	for name, c := range map[string]struct {
		events []string
		want   string
	}{
		"history as a snapshot":    {append([]string{other, snapshotOf(stated("old", "Old")), spent}, answer...), "New completed ~"},
		"history streamed again":   {append([]string{other, says("old", "Old"), callsTool("x", "pay", "{}"), spent}, answer...), "New completed ~"},
		"history with a question":  {append([]string{other, interrupts(`{'id':'i','reason':'x'}`)}, answer...), "New completed ~"},
		"history with a failure":   {append([]string{other, blocked}, answer...), "New completed ~"},
		"two new runs":             {append([]string{other, says("a", "One"), spent}, answer...), "One; New completed old 9 9"},
		"ids that are used again":  {[]string{other, says("old", "New"), finished()}, "New completed ~"},
		"a cut after the history":  {[]string{other, finished(), answer[0], answer[1]}, "New failed interrupted ~"},
		"a late error":             {append(answer[:3:3], blocked), "New failed upstream_error ~"},
		"a model API's error":      {[]string{answer[1], ev("error", `'error':{'message':'No.'}`)}, "New failed upstream_error ~"},
		"text after the run's end": {append(answer[:3:3], says("late", "Late")), "New completed ~"},
		"a cancelled outcome":      {[]string{answer[0], answer[1], ev("RUN_FINISHED", `'outcome':{'type':'cancelled'}`)}, "New cancelled ~"},
	} {
		s := start(t, aguiAPI(), agent.Config{}, func(x exchange) {
			if x.n == 0 {
				x.send(says("old", "Old"), finished())
			} else {
				x.send(c.events...)
			}
		}).session("a")
		s.ask("first")
		s.prompt("second")
		eventually(t, name, func() bool { return s.latest().ending() != "" || s.latest().of(protocol.ApprovalRequested) != nil })
		got := s.latest()
		equal(t, name, got.shown()+got.calls()+" "+got.ending()+" "+got.usage(), c.want)
	}
}

func TestAGUIInterleavedOutputStaysApartAndWhole(t *testing.T) {
	t.Parallel()
	starts := func(id string) string { return by(id, ev("SUBAGENT_STARTED", `'name':'`+id+`'`)) }
	activity := ev("ACTIVITY_SNAPSHOT", `'messageId':'p','activityType':'plan','content':{}`)
	for name, c := range map[string]struct {
		events []string
		want   string
	}{
		"two messages": {[]string{
			opens("a"), opens("b"), adds("a", "A1"), adds("b", "B1"), adds("a", "A2"), adds("b", "B2"), closes("a"), adds("b", "B3"), closes("b"),
		}, "A1A2; B1B2B3"},
		"two messages in chunks": {[]string{says("a", "A1"), says("b", "B1"), says("a", "A2"), says("b", "B2"), says("a", "A3")}, "A1A2A3; B1B2"},
		"a call inside a message": {[]string{
			opens("a"), adds("a", "A1"), callsTool("x", "f", "{}"), toolResult("x", "r"), adds("a", "A2"), closes("a"),
		}, "A1A2f{}"},
		"one id around a call":      {[]string{says("a", "A1"), callsTool("x", "f", "{}"), toolResult("x", "r"), says("a", "A2")}, "A1; A2f{}"},
		"an activity inside a call": {[]string{callsTool("x", "f", ""), activity, moreArgs(`{"q":"}`), activity, moreArgs(`\""}`)}, `f{"q":"}\""}`},
		"two calls in chunks": {[]string{
			callsTool("x", "f", ""), callsTool("y", "g", `{"n"`), callsTool("x", "f", `{"n":1}`), callsTool("y", "g", `:2}`),
		}, `f{"n":1}; g{"n":2}`},
		"a call that is opened again": {[]string{
			ev("TOOL_CALL_START", `'toolCallId':'x','toolCallName':'f'`), ev("TOOL_CALL_ARGS", `'toolCallId':'x','delta':'{\'n\''`), ev("TOOL_CALL_END", `'toolCallId':'x'`),
			ev("TOOL_CALL_START", `'toolCallId':'x','toolCallName':'f'`), ev("TOOL_CALL_ARGS", `'toolCallId':'x','delta':':1}'`), ev("TOOL_CALL_END", `'toolCallId':'x'`),
		}, `f{"n":1}`},
		"two sub-agents that call": {[]string{
			starts("s"), starts("t"), by("s", callsTool("x", "f", `{"n"`)), by("t", callsTool("y", "g", `{"n"`)), by("s", moreArgs(":1}")), moreArgs(":2}"),
		}, `f{"n":1}; g{"n":2}`},
		"a sub-agent that tags only its start": {[]string{
			starts("s"), by("s", opens("m")), adds("m", "Psst"), closes("m"), by("s", ev("SUBAGENT_FINISHED", "")), says("a", "Hi"),
		}, "[Psst]; Hi"},
		"a sub-agent that is not announced": {[]string{by("s", says("m", "Ps")), ev("TEXT_MESSAGE_CHUNK", `'delta':'st'`), says("a", "Hi")}, "[Psst]; Hi"},
	} {
		s := scripted(t, append(c.events, finished()))
		got := s.ask("hi")
		equal(t, name, got.shown()+got.calls(), c.want)
		s.ask("next")
		equal(t, name+": a sub-agent's text goes back", strings.Contains(conversation(s.request(1)), "Ps"), false)
	}
}

func TestAGUISnapshotCorrectsAndRetracts(t *testing.T) {
	t.Parallel()
	two := []string{says("a", "PIN 1234"), says("b", "Bye")}
	for name, c := range map[string]struct {
		events []string
		want   string
	}{
		"corrects the first":     {[]string{snapshotOf(stated("a", "PIN ****"), stated("b", "Bye")), finished()}, "PIN ****; Bye"},
		"corrects the last":      {[]string{snapshotOf(stated("a", "PIN 1234"), stated("b", "Ciao")), finished()}, "PIN 1234; Ciao"},
		"corrects under new ids": {[]string{snapshotOf(stated("c", "PIN"), stated("d", "Ciao")), finished()}, "PIN; Ciao"},
		"leaves one out":         {[]string{snapshotOf(stated("b", "Bye")), finished()}, "Bye"},
		"empties one":            {[]string{snapshotOf(stated("a", ""), stated("b", "Bye")), finished()}, "Bye"},
		"spares what follows it": {[]string{snapshotOf(), says("c", "Sorry"), finished()}, "Sorry"},
		"comes before an error":  {[]string{snapshotOf(stated("b", "Bye")), ev("RUN_ERROR", `'message':'No.'`)}, "Bye"},
	} {
		s := scripted(t, append(two[:2:2], c.events...))
		equal(t, name, s.ask("hi").shown(), c.want)
		s.ask("next")
		equal(t, name+", sent back", conversation(s.request(1)), "hi; "+c.want+"; next")
	}
}

func TestAGUISnapshotCorrectsAnEarlierRequestOfTheRun(t *testing.T) {
	t.Parallel()
	s := scripted(t, []string{says("a", "PIN 1234"), callsTool("x", "echo", "{}"), finished()},
		[]string{says("b", "Bye"), snapshotOf(stated("a", "PIN ****"), stated("b", "Bye")), finished()})
	equal(t, "view", s.ask("hi").shown(), "Bye; PIN ****")
	s.ask("next")
	equal(t, "sent back", conversation(s.request(2)), "hi; <echo>; {}; Bye; PIN ****; next")
}

func TestAGUIResultInPartsGoesBackAsParts(t *testing.T) {
	t.Parallel()
	const parts = `[{"type":"text","text":"See"},{"type":"image","source":{"type":"url","value":"https://example.com/a.png"}}]`
	s := scripted(t, []string{callsTool("x", "draw", "{}"), ev("TOOL_CALL_RESULT", `'messageId':'r','toolCallId':'x','content':`+parts), finished()})
	s.ask("hi")
	s.ask("next")
	equal(t, "content", s.request(1).Get("messages.2.content").Raw, parts)
}

func TestAGUIResultThatSpellsJSONIsDecodedAndGoesBackAsText(t *testing.T) {
	t.Parallel()
	for content, decoded := range map[string]bool{
		`{"city":"Oslo"}`: true, `[1,2]`: true,
		`42`: false, `[draft] one`: false, `[{"type":"text","text":"See"}]`: false,
	} {
		result := ev("TOOL_CALL_RESULT", `'messageId':'r','toolCallId':'x','content':`+quote(content))
		s := scripted(t, []string{callsTool("x", "find", "{}"), result, finished()})
		want := quote(content)
		if decoded {
			want = content
		}
		equal(t, "output", s.ask("hi").list(protocol.ToolResult, func(d protocol.Data) string { return string(d.Output) }), want)
		s.ask("next")
		equal(t, "sent back", s.request(1).Get("messages.2.content").Str, content)
	}
}

func TestAGUIRefusedPromptKeepsItsCodeAndIsNotSentAgain(t *testing.T) {
	t.Parallel()
	s := scripted(t, []string{ev("RUN_ERROR", `'message':'Not allowed.','code':'guardrail'`)})
	got := s.ask("forbidden")
	equal(t, "reason", got[len(got)-1].Data.Reason, "guardrail")
	contains(t, got.message(), "Not allowed.")
	s.ask("next")
	equal(t, "sent", conversation(s.request(1)), "next")
}

func TestAGUIStoppedRunLogsItsUsageAndItsLastState(t *testing.T) {
	t.Parallel()
	s := start(t, aguiAPI(), agent.Config{}, func(x exchange) {
		x.send(says("a", "Half"), ev("STATE_SNAPSHOT", `'snapshot':{'n':1,'pad':'`+strings.Repeat("x", 5000)+`'}`),
			ev("STATE_DELTA", `'delta':[{'op':'replace','path':'/n','value':2}]`))
		x.hang()
	}).session("a")
	s.prompt("hi")
	s.until(2, protocol.Custom)
	got := s.cancel()
	equal(t, "states", got.list(protocol.Custom, func(d protocol.Data) string { return gjson.GetBytes(d.Value, "n").Raw }), "1; 2")
	equal(t, "usage", got.usage(), "~")
}

func TestAGUIDocumentIsOneNodeAndHoldsNoCopyOfTheConversation(t *testing.T) {
	t.Parallel()
	state := func(fields string) string { return ev("STATE_SNAPSHOT", `'snapshot':{`+fields+`}`) }
	const graph = `'messages':[{'type':'human','content':'hi','additional_kwargs':{}}],'tools':[]`
	s := scripted(t, []string{state(graph), state(graph + `,'n':1`), state(`'n':1`), state(`'messages':['mine']`),
		ev("STATE_DELTA", `'delta':[{'op':'of-the-future','path':'/x'},{'op':'add','path':'/n','value':2}]`),
		ev("ACTIVITY_DELTA", `'messageId':'never made','activityType':'plan','patch':[]`), finished()})
	got := s.ask("hi")
	equal(t, "states", got.customs(), `agui.state={"n":1}; agui.state={"messages":["mine"]}; agui.state={"messages":["mine"],"n":2}`)
	equal(t, "ids", got.list(protocol.Custom, func(d protocol.Data) string {
		return gjson.GetBytes(protocol.AppendJSON(nil, d), "id").Str
	}), "state; state; state")
}

func TestAGUIReplyThatHoldsTooMuchFails(t *testing.T) {
	t.Parallel()
	s := start(t, aguiAPI(), agent.Config{}, func(x exchange) {
		x.send(callsTool("x", "f", `{"a":"`))
		for piece, n := moreArgs(strings.Repeat("x", 1<<18)), 0; n < 80 && x.request.Context().Err() == nil; n++ {
			x.send(piece)
		}
		x.send(finished())
	}).session("a")
	equal(t, "ending", s.ask("hi").ending(), "failed output_limit")
}
