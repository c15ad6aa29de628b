package agent_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/tidwall/gjson"
)

func busyReply() reply {
	return reply{thought: thought, text: "Looking.", calls: []call{
		{thoughtfulID + "1", "echo", `{"a":1}`}, {thoughtfulID + "2", "echo", `{"b":2}`},
	}}
}

// shownBy gives the length of the reasoning and text in some events of busyReply.
func shownBy(events []string) (n int) {
	for _, event := range events {
		for _, path := range []string{"choices.0.delta.content", "choices.0.delta.reasoning_content", "delta.text", "delta.thinking", "delta"} {
			if !strings.Contains(event, "function_call") {
				n += len(gjson.Get(event, path).Str)
			}
		}
	}
	return n
}

// Session i is interrupted after event i of a reply with thinking, text and two calls.
func TestConversationGoesOnAfterAnInterruptionAtAnyPoint(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		for _, how := range []string{"cancel", "crash", "cut once", "cut always", "reset always"} {
			t.Run(how, func(t *testing.T) { interruptEverywhere(t, a, how) })
		}
	})
}

func interruptEverywhere(t *testing.T, a api, how string) {
	events := a.spell(busyReply())
	whole := len(events)
	whole -= map[string]int{"openai": 2, "anthropic": 1}[a.name] // The finish reason completes the reply.
	var healed atomic.Bool
	var tried sync.Map
	w := start(t, a, agent.Config{Attempts: 2}, func(x exchange) {
		var point int
		_, after, _ := strings.Cut(turns(x.body)[0].Raw, "point ")
		_, _ = fmt.Sscanf(after, "%d", &point)
		_, again := tried.LoadOrStore(point, true)
		switch {
		case x.afterTool():
			x.send(a.spell(reply{text: "Done."})...)
		case healed.Load() || again && how == "cut once":
			x.send(events...)
		case how == "reset always":
			x.send(events[:point]...)
			x.write(`data: {"cut in the mid`)
			panic(http.ErrAbortHandler)
		case strings.HasPrefix(how, "cut"):
			x.send(events[:point]...)
		default:
			x.send(events[:point]...)
			x.hang()
		}
	})
	sessions := make([]*session, whole)
	for i := range sessions {
		sessions[i] = w.session(fmt.Sprint("s", i))
		sessions[i].prompt(fmt.Sprint("point ", i))
	}
	if how == "cancel" || how == "crash" {
		eventually(t, "all requests", func() bool { return w.active.Load() == int64(whole) })
		for i, s := range sessions {
			eventually(t, "the partial reply", func() bool { return len(s.latest().text()+s.latest().reasoning()) == shownBy(events[:i]) })
		}
	}
	if how == "crash" {
		w.crash(func() { healed.Store(true) })
	}
	const complete = thought + ` | Looking.Done. | echo{"a":1}; echo{"b":2} | completed stop`
	for _, s := range sessions {
		switch how {
		case "cancel":
			got := s.cancel()
			equal(t, s.key.ID, got.ending()+got.calls()+" "+got.usage(), "cancelled ~")
		case "crash", "cut once":
			equal(t, s.key.ID, s.await().String(), complete)
		default:
			got := s.await()
			equal(t, s.key.ID, got.ending()+got.calls(), "failed upstream_incomplete")
			equal(t, "model calls", len(got.of(protocol.RunUsage)), 2)
		}
	}
	eventually(t, "the upstream requests to close", func() bool { return w.active.Load() == 0 })
	healed.Store(true)
	for _, s := range sessions {
		s.prompt("next")
	}
	for _, s := range sessions {
		equal(t, s.key.ID+" next", s.await().String(), complete)
	}
}

func TestEachCallGetsAResultWhenToolsAreInterrupted(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		for how, statuses := range map[string]string{"cancel": "cancelled", "crash": "unknown"} {
			w := start(t, a, agent.Config{}, func(x exchange) {
				if x.n > 0 {
					x.send(a.spell(reply{text: "Done."})...)
					return
				}
				x.send(a.spell(reply{thought: thought, calls: []call{
					{thoughtfulID, "echo", `{"a":1}`}, {"b", "echo", `{"block":true}`}, {"c", "echo", ""},
				}})...)
			})
			s := w.session("a")
			s.prompt("go")
			s.until(2, protocol.ToolResult)
			eventually(t, "three tools", func() bool { _, ran := w.seen(); return len(ran) == 3 })
			if how == "crash" {
				w.crash(func() {})
			} else {
				s.cancel()
			}
			equal(t, how, s.await().statuses(protocol.ToolResult), "completed; completed; "+statuses)
			equal(t, "next", s.ask("next").String(), "Done. | completed stop")
			_, ran := w.seen()
			equal(t, "tools that ran", len(ran), 3)
		}
	})
}

func TestOddRepliesLeaveAHistoryThatIsAccepted(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		same := reply{calls: []call{{"call_0", "echo", `{"n":1}`}}}
		for name, c := range map[string]struct {
			replies   []reply
			want, ran string
		}{
			"no content":          {[]reply{{}}, "completed stop", ""},
			"only spaces":         {[]reply{{text: " \n"}}, " \n | completed stop", ""},
			"only thinking":       {[]reply{{thought: "Hm.", cutOff: true}}, "Hm. | completed length", ""},
			"text at the limit":   {[]reply{{text: "Once", cutOff: true}}, "Once | completed length", ""},
			"arguments cut":       {[]reply{{calls: []call{{"a", "echo", `{"n":`}}, cutOff: true}}, "ok | echo{} | completed stop", ""},
			"cut before any":      {[]reply{{calls: []call{{"a", "echo", "{}"}, {"b", "echo", ""}}, cutOff: true}}, "ok | echo{}; echo{} | completed stop", "{}"},
			"arguments a list":    {[]reply{{calls: []call{{"a", "echo", "[1]"}}}}, "ok | echo{} | completed stop", ""},
			"a made-up tool":      {[]reply{{calls: []call{{"a", "multi.tool use", "{}"}}}}, "ok | multi.tool use{} | completed stop", ""},
			"no id":               {[]reply{{calls: []call{{"", "echo", "{}"}}}}, "ok | echo{} | completed stop", "{}"},
			"one id in each turn": {[]reply{same, same}, `ok | echo{"n":1}; echo{"n":1} | completed stop`, `{"n":1}{"n":1}`},
		} {
			w := start(t, a, agent.Config{}, func(x exchange) {
				x.send(a.spell(append(c.replies, reply{text: "ok"})[min(x.n, len(c.replies))])...)
			})
			s := w.session("a")
			equal(t, name, s.ask("go").String(), c.want)
			equal(t, name+", next", s.ask("next").String(), "ok | completed stop")
			_, ran := w.seen()
			equal(t, name+", ran", strings.Join(ran, ""), c.ran)
		}
	})
}

func TestModelHearsOfADenialAndOfASteeringPrompt(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		w := start(t, a, agent.Config{}, func(x exchange) {
			x.send(a.spell([]reply{{calls: []call{{"a", "guarded", `{"a":1}`}, {"b", "echo", `{"b":2}`}}}, {text: "ok"}}[x.n])...)
		})
		s := w.session("a")
		s.prompt("go")
		s.until(1, protocol.ToolResult)
		s.do(protocol.Frame{Type: protocol.Prompt, Text: "be brief", RunID: "steer", IfBusy: "steer"})
		s.answer(1, protocol.Frame{Approved: new(false), Reason: "not today"})
		equal(t, "results", s.await().statuses(protocol.ToolResult), "completed; denied")
		for _, want := range []string{"not today", `{\"b\":2}`, "be brief"} {
			contains(t, w.request(1).Raw, want)
		}
	})
}

func TestPrivateDataGoesOnlyToTheModelThatWroteIt(t *testing.T) {
	t.Parallel()
	first, second := anthropicAPI(), openaiAPI()
	w := start(t, first, agent.Config{}, func(x exchange) { x.send(first.spell([]reply{busyReply(), {text: "ok"}}[x.n])...) })
	other := start(t, second, agent.Config{}, func(x exchange) { x.send(second.spell(reply{text: "hello"})...) })
	s := w.session("a")
	for _, event := range s.ask("go") {
		if strings.Contains(fmt.Sprintf("%+v", event), sign(thought)) {
			t.Errorf("users can see a signature: %+v", event)
		}
	}
	w.crash(func() { w.cfg.Agent = other.cfg.Agent })
	equal(t, "next", s.ask("next").String(), "hello | completed stop")
	equal(t, "calls", other.request(0).Get("messages.1.tool_calls.#").Int(), 2)
	equal(t, "the other's ids", strings.Contains(other.request(0).Raw, thoughtfulID), false)
}

func TestSignatureThatIsNoLongerHonouredIsLeftOut(t *testing.T) {
	t.Parallel()
	a := anthropicAPI()
	s := start(t, a, agent.Config{}, func(x exchange) {
		if strings.Contains(x.body.Raw, "signature") {
			x.refuse(http.StatusBadRequest, `{"error":{"message":"Invalid signature in thinking block"}}`)
			return
		}
		x.send(a.spell(reply{thought: "Hm.", text: "ok"})...)
	}).session("a")
	s.ask("one")
	equal(t, "next", s.ask("two").String(), "Hm. | ok | completed stop")
	equal(t, "the first try", s.request(1).Get("messages.1.content.0.signature").Str, sign("Hm."))
}

func TestAnAssistantsMessagesThatWereWrittenInLeaveAHistoryThatIsAccepted(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{}, func(x exchange) { x.send(a.spell(reply{thought: "Hm.", text: "ok"})...) }).session("a")
		for i, text := range []string{"Welcome!", "Sam here."} {
			body := protocol.MessagesCommand{RunID: fmt.Sprint("w", i), Messages: []protocol.NewMessage{{Role: protocol.RoleAssistant, Text: text}}}
			equal(t, "refusal", s.rt.Do(t.Context(), runtime.Command{Session: s.key, User: "sam", Body: body}).Error, nil)
			equal(t, "requests", s.spent("hello"), 1)
			contains(t, s.request(-1).Raw, text)
		}
	})
}
