package agent_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
)

func padded(i int) string { return fmt.Sprintf("(%d)%s", i, strings.Repeat(".", 400)) }

// prompts lists which of the first n padded prompts a request holds.
func prompts(request string, n int) (held []int) {
	for i := range n {
		if strings.Contains(request, padded(i)) {
			held = append(held, i)
		}
	}
	return held
}

func TestOldRunsAreLeftOutWhole(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{ContextTokens: 500}, func(x exchange) {
			x.send(a.spell([]reply{busyReply(), {text: "ok"}}[x.n%2])...)
		}).session("a")
		for i := range 6 {
			equal(t, "ending", s.ask(padded(i)).ending(), "completed stop")
		}
		equal(t, "prompts", fmt.Sprint(prompts(s.request(-1).Raw, 6)), "[4 5]")
		equal(t, "replies", strings.Count(s.request(-1).Raw, "Looking."), 2)
	})
}

func TestHistoryShrinksToWhatTheProviderTakes(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{Attempts: 1}, func(x exchange) {
			if len(x.body.Raw) > 4000 {
				x.refuse(http.StatusBadRequest, a.tooLong)
				return
			}
			x.send(a.spell(reply{text: "ok"})...)
		}).session("a")
		for i := range 14 {
			equal(t, "view", s.ask(padded(i)).String(), "ok | completed stop")
		}
		requests, _ := s.seen()
		equal(t, "refusals, since the session remembers the first", len(requests)-14, 1)

		equal(t, "a prompt that can never fit", s.ask(strings.Repeat("x", 10_000)).ending(), "failed context_too_long")
		equal(t, "the next", s.ask("short").String(), "ok | completed stop")
		contains(t, s.request(-1).Raw, padded(13))
	})
}

func TestHugeToolOutputIsCutToFit(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{ContextTokens: 4000}, func(x exchange) {
			if x.n == 0 {
				x.send(a.spell(reply{calls: []call{{"a", "echo", `{"size":2000000}`}, {"b", "echo", `{"small":1}`}}})...)
				return
			}
			x.send(a.spell(reply{text: "ok"})...)
		}).session("a")
		equal(t, "ending", s.ask("read it").ending(), "completed stop")
		equal(t, "next", s.ask("and then?").ending(), "completed stop")
		for _, request := range []string{s.request(1).Raw, s.request(2).Raw} {
			if len(request) < 8000 || len(request) > 16_000 {
				t.Errorf("a request for 4,000 tokens has %d bytes", len(request))
			}
			contains(t, request, "was cut")
			contains(t, request, `{\"small\":1}`)
		}
	})
}

func TestOneLongRunLosesItsOldestSteps(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{ContextTokens: 500}, func(x exchange) {
			r := reply{text: padded(x.n)}
			if x.n < 8 {
				r.calls = []call{{"a", "echo", "{}"}}
			}
			x.send(a.spell(r)...)
		}).session("a")
		equal(t, "calls", len(s.ask("the task").of(protocol.ToolResult)), 8)
		equal(t, "steps", fmt.Sprint(prompts(s.request(-1).Raw, 8)), "[6 7]")
		contains(t, s.request(-1).Raw, "the task")
	})
}

func TestHistoryShrinksWhenNoMinuteOfTheRateLimitCouldHoldIt(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{}, func(x exchange) {
			if len(x.body.Raw) > 2000 {
				x.refuse(http.StatusTooManyRequests, `{"error":{"message":"Request too large for m on tokens per min (TPM): Limit 500, Requested 600."}}`)
				return
			}
			x.send(a.spell(reply{text: "ok"})...)
		}).session("a")
		for i := range 6 {
			equal(t, "view", s.ask(padded(i)).String(), "ok | completed stop")
		}
	})
}

func TestAPromptThatTheProviderRefusesDoesNotEndTheConversation(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{}, func(x exchange) {
			if strings.Contains(x.body.Raw, "forbidden") {
				x.refuse(http.StatusBadRequest, `{"error":{"code":"content_filter","message":"The prompt was filtered."}}`)
				return
			}
			x.send(a.spell(reply{text: "ok"})...)
		}).session("a")
		s.ask("my name is Ada")
		equal(t, "the refused prompt", s.ask("forbidden").ending(), "failed upstream_error")
		for range 2 {
			equal(t, "a later one", s.ask("something else").String(), "ok | completed stop")
			contains(t, s.request(-1).Raw, "my name is Ada")
		}
	})
}
