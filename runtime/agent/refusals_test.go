package agent_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/tidwall/gjson"
)

// objections are ways in which a provider refuses a request, in words that no agent knows.
var objections = map[string]func(api, exchange){
	"400": func(_ api, x exchange) { x.refuse(http.StatusBadRequest, `{"error":{"message":"Nein."}}`) },
	"403": func(_ api, x exchange) {
		x.refuse(http.StatusForbidden, `{"error":{"message":"Flagged by moderation."}}`)
	},
	"in the stream": func(_ api, x exchange) {
		x.send(`{"type":"error","error":{"type":"invalid_request_error","message":"Nein."}}`)
	},
}

func filtered(a api, x exchange) {
	x.write(strings.NewReplacer(`"stop"`, `"content_filter"`, `"end_turn"`, `"refusal"`,
		`"status":"completed"`, `"status":"incomplete","incomplete_details":{"reason":"content_filter"}`).Replace(stream(a.spell(reply{})...)))
}

// spent gives the number of requests that a prompt takes, which must succeed.
func (s *session) spent(text string) int {
	s.t.Helper()
	before := s.count()
	equal(s.t, text, s.ask(text).ending(), "completed stop")
	return s.count() - before
}

func TestAnyRefusedMessageIsFoundWithinEightRequests(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		const runs = 60
		var refused atomic.Value
		refused.Store("nothing yet")
		s := start(t, a, agent.Config{}, func(x exchange) {
			if strings.Contains(x.body.Raw, refused.Load().(string)) {
				objections["400"](a, x)
				return
			}
			_, n, _ := strings.Cut(x.last(), "question ")
			n, _, _ = strings.Cut(n, ".")
			x.send(a.spell(reply{thought: "Hm.", text: "answer " + n + "."})...)
		}).session("a")
		for i := range runs {
			s.ask(fmt.Sprintf("question %d.", i))
		}
		for _, bad := range []int{0, 28, 29, 30, 44, 45, 52, 56, 57, 58, 59} {
			for _, kind := range []string{"question", "answer"} {
				// Each case takes the place of the last, and so starts from the same sixty runs.
				first := fmt.Sprint("r", s.runs+1)
				refused.Store(fmt.Sprintf("%s %d.", kind, bad))
				if n := s.spent("next"); n > 8 {
					t.Errorf("%s: %d requests", refused.Load(), n)
				}
				if kept := strings.Count(s.request(-1).Raw, "question "); 2*kept < runs-1-bad || bad == runs-1 && kept != runs-1 {
					t.Errorf("%s: %d runs are kept", refused.Load(), kept)
				}
				equal(t, "requests for the one after", s.spent("and then"), 1)
				s.runs++
				s.do(protocol.Frame{Type: protocol.Prompt, Text: refused.Load().(string), RunID: fmt.Sprint("r", s.runs), Replaces: first})
				equal(t, "a prompt that is refused itself", s.await().ending(), "failed upstream_error")
			}
		}
	})
}

func TestARefusedPromptOrResultDoesNotFailTheNext(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		all := map[string]func(api, exchange){"as a reply": filtered}
		for name, object := range objections {
			all[name] = object
		}
		for name, object := range all {
			s := start(t, a, agent.Config{}, func(x exchange) {
				switch {
				case strings.Contains(x.body.Raw, "forbidden"), strings.Contains(x.body.Raw, "xxxxx"):
					object(a, x)
				case strings.Contains(x.last(), "read"):
					x.send(a.spell(reply{calls: []call{{"a", "echo", `{"size":9}`}}})...)
				default:
					x.send(a.spell(reply{text: "ok"})...)
				}
			}).session("a")
			s.ask("my name is Ada")
			for _, bad := range []string{"forbidden", "read"} {
				if ending := s.ask(bad).ending(); ending == "completed stop" && bad == "forbidden" {
					t.Errorf("%s: the refusal is not shown", name)
				}
				if n := s.spent("next"); n > 2 {
					t.Errorf("%s, after %s: %d requests", name, bad, n)
				}
				equal(t, name+": the one after", s.spent("and then"), 1)
				contains(t, s.request(-1).Raw, "my name is Ada")
			}
			contains(t, s.request(-1).Raw, "This result is left out")
		}
	})
}

func TestAnEarlierMessageIsFoundThoughTheRefusalLooksLikeSomethingElse(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		for name, object := range map[string]func(api, exchange){
			"a reply":  filtered,
			"an error": func(_ api, x exchange) { x.refuse(http.StatusInternalServerError, "template error") },
		} {
			var strict atomic.Bool
			s := start(t, a, agent.Config{}, func(x exchange) {
				if strict.Load() && strings.Contains(x.body.Raw, "first") {
					object(a, x)
					return
				}
				x.send(a.spell(reply{text: "ok"})...)
			}).session("a")
			for _, text := range []string{"first", "second", "third"} {
				s.ask(text)
			}
			strict.Store(true)
			s.ask("fails")
			s.spent("next")
			equal(t, name+": the one after", s.spent("and then"), 1)
			contains(t, s.request(-1).Raw, "third")
		}
	})
}

func TestAFailureThatIsNotTheHistorysChangesNothingLater(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		status := func(code int, body string) func(exchange) { return func(x exchange) { x.refuse(code, body) } }
		for name, c := range map[string]struct {
			answer   func(exchange)
			names    string
			failures int64
		}{
			"throttled":       {func(x exchange) { x.send(`{"error":{"message":"Too many tokens, please wait before trying again"}}`) }, "", 2},
			"throttled twice": {func(x exchange) { x.send(`{"error":{"message":"Over the context limit for this minute"}}`) }, "", 3},
			"an outage":       {status(500, "oops"), "failed", 99},
			"unknown model":   {status(404, `{"error":{"message":"No such thing."}}`), `"m"`, 99},
			"a parameter":     {status(400, `{"error":{"message":"top_k: not allowed"}}`), "top_k", 99},
			"a tool":          {status(400, `{"error":{"message":"tools.1.custom.input_schema: bad"}}`), `"guarded"`, 99},
		} {
			var left atomic.Int64
			s := start(t, a, agent.Config{}, func(x exchange) {
				if left.Add(-1) >= 0 {
					c.answer(x)
					return
				}
				x.send(a.spell(reply{thought: "Hm.", text: "ok"})...)
			}).session("a")
			for i := range 5 {
				s.ask(padded(i))
			}
			before := s.request(-1)
			left.Store(c.failures)
			contains(t, s.ask("now").message(), c.names)
			left.Store(0)
			equal(t, name, s.spent("later"), 1)
			equal(t, name+": the start is the same", extends(s.request(-1), before), true)
		}
	})
}

func TestARefusalThatDoesNotLastCostsNoHistory(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{}, func(x exchange) {
			if x.n == 3 {
				objections["400"](a, x)
				return
			}
			x.send(a.spell(reply{text: "ok"})...)
		}).session("a")
		for i := range 5 {
			s.spent(padded(i))
		}
		equal(t, "prompts", fmt.Sprint(prompts(s.request(-1).Raw, 5)), "[0 1 2 3 4]")
	})
}

func TestAnOverflowInUnknownWordsIsCured(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{}, func(x exchange) {
			switch {
			case len(x.body.Raw) > 8000:
				x.refuse(http.StatusBadRequest, `{"error":{"message":"Zu lang."}}`)
			case strings.Contains(x.last(), "read"):
				x.send(a.spell(reply{calls: []call{{"a", "echo", `{"size":4000}`}}})...)
			default:
				x.send(a.spell(reply{text: "ok"})...)
			}
		}).session("a")
		for i := range 40 {
			s.spent(padded(i))
		}
		if s.count() > 58 || !strings.Contains(s.request(-1).Raw, padded(36)) {
			t.Errorf("%d requests, and the last holds %v", s.count(), prompts(s.request(-1).Raw, 40))
		}
		s.spent("read")
		contains(t, s.request(-1).Raw, strings.Repeat("x", 1000))
	})
}

func TestReasoningContentGoesBackOnEachTurn(t *testing.T) {
	t.Parallel()
	a := openaiAPI()
	a.strict = func(request gjson.Result) error {
		for _, m := range turns(request) {
			if m.Get("role").Str == "assistant" && !m.Get("reasoning_content").Exists() {
				return fmt.Errorf("%s has no reasoning_content", m.Raw)
			}
		}
		return strictOpenAI(request)
	}
	s := start(t, a, agent.Config{}, func(x exchange) {
		replies := []reply{{thought: "One.", text: "Cancelled"}, {thought: "Two.", text: "Plain"}, {thought: "Three.", calls: []call{{"a", "guarded", "{}"}}}, {text: "ok"}}
		if events := a.spell(replies[x.n]); x.n > 0 {
			x.send(events...)
		} else {
			x.send(events[:4]...)
			x.hang()
		}
	}).session("a")
	s.prompt("1")
	s.until(1, protocol.MessageDelta)
	s.cancel()
	s.ask("2")
	s.prompt("3")
	s.until(1, protocol.ApprovalRequested)
	s.cancel()
	s.ask("4")
	equal(t, "turns", s.request(-1).Get(`messages.#(role=="assistant")#.reasoning_content`).Raw, `["One.","Two.","Three.",""]`)
}
