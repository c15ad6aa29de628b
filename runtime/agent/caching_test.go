package agent_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/tidwall/gjson"
)

// extends reports whether a request starts with the whole of another.
func extends(request, before gjson.Result) bool {
	const fixed = "[model,system,instructions,tools]"
	now, then := turns(request), turns(before)
	return request.Get(fixed).Raw == before.Get(fixed).Raw && len(now) >= len(then) &&
		slices.EqualFunc(now[:len(then)], then, func(a, b gjson.Result) bool { return a.Raw == b.Raw })
}

func TestNineRequestsInTenStartWithTheOneBefore(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		const budget = 2500
		s := start(t, a, agent.Config{ContextTokens: budget, System: "Be kind."}, func(x exchange) {
			r := reply{thought: "Hm.", text: fmt.Sprint("answer ", x.n)}
			if x.n%7 == 0 {
				r.calls = []call{{fmt.Sprint("c", x.n), "echo", `{"size":200}`}}
			}
			x.send(a.spell(r)...)
		}).session("a")
		random := rand.New(rand.NewPCG(1, 2))
		for i := range 200 {
			s.ask(fmt.Sprint("question ", i, strings.Repeat(".", 100+random.IntN(600))))
		}
		requests, _ := s.seen()
		cuts := 0
		for i, request := range requests[1:] {
			if !extends(request, requests[i]) {
				cuts++
			}
			if held := strings.Count(request.Raw, "."); held > 4*budget || i > 30 && held < budget/2 {
				t.Errorf("request %d holds %d bytes of prompts", i, held)
			}
		}
		t.Logf("%d of %d requests start anew", cuts, len(requests))
		if cuts < 5 || cuts > len(requests)/10 {
			t.Error("want some, and a tenth at most")
		}
		equal(t, "asks for caching", requests[0].Get("cache_control.type").Str == "ephemeral", a.name == "anthropic")
	})
}

func TestThinkingGoesBackOnlyAfterWhatItWasSignedWith(t *testing.T) {
	t.Parallel()
	a := anthropicAPI()
	// The thought names all that came before it, so its signature does too.
	thoughtAfter := func(request gjson.Result, n int) string {
		return sign(request.Get("[system,tools]").Raw + fmt.Sprint(turns(request)[:n]))
	}
	a.strict = func(request gjson.Result) error {
		for i, m := range turns(request) {
			if thinking := m.Get("content.0.thinking"); thinking.Exists() && thinking.Str != thoughtAfter(request, i) {
				return errors.New("what came before a thinking block has changed")
			}
		}
		return strictAnthropic(request)
	}
	s := start(t, a, agent.Config{ContextTokens: 1500}, func(x exchange) {
		r := reply{thought: thoughtAfter(x.body, len(turns(x.body))), text: "ok"}
		if !x.afterTool() {
			r.calls = []call{{fmt.Sprint("c", x.n), "echo", "{}"}}
		}
		x.send(a.spell(r)...)
	}).session("a")
	signed := 0
	for i := range 30 {
		if i == 20 {
			s.crash(func() { s.cfg.Tools = s.cfg.Tools[:1] })
		}
		equal(t, "requests", s.spent(padded(i)), 2)
		signed += strings.Count(s.request(-1).Get("messages|@reverse|1").Raw, "signature")
	}
	if signed < 25 {
		t.Errorf("only %d of 30 calls went back with their thinking", signed)
	}
}

func TestALargeItemIsShortenedAndTheTurnsAroundItStay(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		paste := "Start. " + strings.Repeat("A long paste. ", 1250) + "End."
		for name, c := range map[string]struct{ prompt, answer string }{
			"a paste": {paste, "Three points."}, "an answer": {"Write.", paste}, "both": {paste, paste},
		} {
			s := start(t, a, agent.Config{ContextTokens: 4000}, func(x exchange) {
				x.send(a.spell(reply{thought: "Hm.", text: []string{"Hello.", c.answer, "ok", "ok"}[x.n]})...)
			}).session("a")
			s.ask("My name is Ann")
			s.ask(c.prompt)
			contains(t, s.request(-1).Raw, c.prompt)
			s.ask("Explain point 2")
			request := s.request(-1)
			for _, want := range []string{"My name is Ann", "Hello.", "Start.", "was cut", "End.", c.answer[:12], "Explain point 2"} {
				contains(t, request.Raw, want)
			}
			if len(request.Raw) < 8000 || len(request.Raw) > 16_000 {
				t.Errorf("%s: a request for 4,000 tokens has %d bytes", name, len(request.Raw))
			}
			s.ask("Thanks")
			equal(t, name+": the next starts the same", extends(s.request(-1), request), true)
		}
	})
}

func TestASilentCutIsSeenInTheCountOfTokens(t *testing.T) {
	t.Parallel()
	const window = 1000
	for name, text := range map[string]string{"words": strings.Repeat("an ox ", 70), "no words": padded(0)} {
		a := openaiAPI()
		s := start(t, a, agent.Config{}, func(x exchange) {
			counted := min(len(x.body.Get("messages").Raw)/4, window)
			x.write(strings.Replace(stream(a.spell(reply{text: "ok"})...), `"prompt_tokens":11`, fmt.Sprint(`"prompt_tokens":`, counted), 1))
		}).session("a")
		for range 12 {
			s.ask(text)
		}
		s.awaitLog("cut a request without saying so")
		for range 12 {
			s.ask(text)
			if size := len(s.request(-1).Get("messages").Raw) / 4; size > window+window/20 || size < window/5 {
				t.Errorf("%s: a request of %d tokens", name, size)
			}
		}
	}
}

func TestACountThatFallsWithHiddenReasoningIsNoSilentCut(t *testing.T) {
	t.Parallel()
	a := responsesAPI()
	const hidden = `{"type":"reasoning","id":"rs","summary":[],"encrypted_content":"gAAAA"}`
	s := start(t, a, agent.Config{}, func(x exchange) {
		counted, body := strings.Count(x.body.Raw, "ledger"), completed(messageItem("m", "ok"))
		if x.afterTool() {
			counted += 200 // Reasoning counts until the user speaks again.
		} else if strings.Contains(x.last(), "look") {
			body = completed(hidden, callItem(call{"c", "echo", "{}"}))
		}
		x.send(strings.Replace(body, `"input_tokens":11`, fmt.Sprint(`"input_tokens":`, counted+10*len(turns(x.body))), 1))
	}).session("a")
	for _, text := range []string{"My name is Ann. " + strings.Repeat("ledger ", 2000), "look it up", "thanks", "What is my name?"} {
		s.ask(text)
	}
	equal(t, "the whole conversation is sent", extends(s.request(-1), s.request(0)), true)
}
