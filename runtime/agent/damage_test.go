package agent_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
)

func TestTokensThatAServerHasParsedStayText(t *testing.T) {
	t.Parallel()
	var events []string
	for _, content := range []string{`"It is "`, `0.250`, `" "`, `true`, `[1]`, `0`, `{"a":1}`, `[]`, `null`} {
		events = append(events, delta(`"content":`+content))
	}
	_, got := afterBody(t, openaiAPI(), stream(append(events, finish("stop"))...))
	equal(t, "view", got.String(), `It is 0.250 true[1]0{"a":1} | completed stop`)
}

func TestAnEarlyFinishReasonDoesNotCutTheAnswer(t *testing.T) {
	t.Parallel()
	stopped := func(text string) string {
		return `{"choices":[{"delta":{"content":"` + text + `"},"finish_reason":"stop"}]}`
	}
	befores := [][]string{{stopped(""), delta(`"content":"Hel"`)}, {stopped("H"), stopped("el")}, {stopped(""), stopped("Hel")}}
	w := start(t, openaiAPI(), agent.Config{Attempts: 1}, func(x exchange) {
		x.send(befores[x.n]...)
		time.Sleep(6 * time.Second) // longer than a whole reply waits for its usage
		x.send(delta(`"content":"lo"`), "[DONE]")
	})
	var sessions []*session
	for i := range befores {
		sessions = append(sessions, w.session(fmt.Sprint("s", i)))
		sessions[i].prompt("hi")
	}
	for _, s := range sessions {
		equal(t, s.key.ID, s.await().String(), "Hello | completed stop")
	}
	_, got := afterBody(t, openaiAPI(), stream(befores[0]...))
	equal(t, "cut after it", got.ending(), "failed upstream_incomplete")
}

func TestOnlyAKnownGoodEndingLetsCallsRun(t *testing.T) {
	t.Parallel()
	for _, a := range []api{openaiAPI(), anthropicAPI()} {
		events := strings.Join(a.spell(reply{calls: []call{{"a", "echo", "{}"}}}), "\n\ndata: ")
		for reason, want := range map[string]string{
			"error_finish": "failed upstream_incomplete", "schema_enforcement_failed": "failed upstream_incomplete",
			"MALFORMED_FUNCTION_CALL": "failed upstream_incomplete", "SAFETY": "completed content_filter", "STOP": "completed stopecho{}",
		} {
			ended := strings.NewReplacer(`_reason":"tool_calls`, `_reason":"`+reason, `_reason":"tool_use`, `_reason":"`+reason).Replace(events)
			_, got := afterBody(t, a, stream(ended))
			equal(t, a.name+" "+reason, got.ending()+got.calls(), want)
			for _, failed := range got.of(protocol.RunFailed) {
				equal(t, "reason", failed.Reason, reason)
			}
		}
	}
}

func TestAnthropicReplyIsWholeWithItsStopReason(t *testing.T) {
	t.Parallel()
	events := spellAnthropic(reply{text: "Hi"})
	w, got := afterBody(t, anthropicAPI(), stream(events[:len(events)-1]...))
	equal(t, "view", got.String(), "Hi | completed stop")
	equal(t, "usage", got.usage(), "m 11 7")
	equal(t, "requests", w.count(), 1)
}

func TestCachedAndReasoningTokensAreLogged(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		a    api
		last string
	}{
		{openaiAPI(), `{"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":10,"completion_tokens":9,
			"prompt_tokens_details":{"cached_tokens":5,"cache_write_tokens":3},"completion_tokens_details":{"reasoning_tokens":2}}}`},
		{anthropicAPI(), `{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":2,"output_tokens":9,
			"cache_read_input_tokens":5,"cache_creation_input_tokens":3,"output_tokens_details":{"thinking_tokens":2}}}`},
		{responsesAPI(), `{"type":"response.completed","response":{"usage":{"input_tokens":10,"output_tokens":9,
			"input_tokens_details":{"cached_tokens":5,"cache_write_tokens":3},"output_tokens_details":{"reasoning_tokens":2}}}}`},
	} {
		_, got := afterBody(t, c.a, stream(strings.ReplaceAll(c.last, "\n", "")))
		equal(t, c.a.name, *got.of(protocol.RunUsage)[0].Usage,
			protocol.Usage{Model: "m", InputTokens: 10, OutputTokens: 9, CachedTokens: 5, CacheWriteTokens: 3, ReasoningTokens: 2})
	}
}
