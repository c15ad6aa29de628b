package agent_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/tidwall/gjson"
)

func TestDialectsOfResponses(t *testing.T) {
	t.Parallel()
	a, b := callItem(call{"x", "echo", `{"a":1}`}), callItem(call{"y", "echo", `{"b":2}`})
	hi, again := messageItem("m1", "Hi"), callItem(call{"x", "echo", `{"b":2}`})
	text := func(id, piece string) string {
		return `{"type":"response.output_text.delta","item_id":"` + id + `","output_index":0,"delta":"` + piece + `"}`
	}
	summary := func(part int, piece string) string {
		return fmt.Sprintf(`{"type":"response.reasoning_summary_text.delta","item_id":"r","summary_index":%d,"delta":%q}`, part, piece)
	}
	ending := func(kind, fields string) string {
		return `{"type":"response.` + kind + `","response":{"status":"` + kind + `",` + fields + `}}`
	}
	for name, c := range map[string]struct {
		events []string
		want   string
	}{
		"only at the end":   {[]string{completed(hi, a, b)}, `Hi | echo{"a":1}; echo{"b":2} | completed stop`},
		"only whole items":  {[]string{itemEvent("done", 0, hi), itemEvent("done", 1, a), completed()}, `Hi | echo{"a":1} | completed stop`},
		"one index for all": {[]string{itemEvent("done", 0, a), itemEvent("done", 0, b), completed(a, b)}, `echo{"a":1}; echo{"b":2} | completed stop`},
		"an item twice":     {[]string{itemEvent("added", 0, a), itemEvent("done", 0, a), itemEvent("done", 1, a), completed(a, a)}, `echo{"a":1} | completed stop`},
		"one id for two":    {[]string{itemEvent("done", 0, a), itemEvent("done", 1, again), completed(a, again)}, `echo{"a":1}; echo{"b":2} | completed stop`},
		"one item id for all": {[]string{completed(strings.Replace(hi, "m1", "fc_x", 1), a, strings.Replace(b, "fc_y", "fc_x", 1))},
			`Hi | echo{"a":1}; echo{"b":2} | completed stop`},
		"a new id each time": {[]string{text("1", "H"), text("2", "i"), itemEvent("done", 0, messageItem("3", "Hi")), completed(hi)}, "Hi | completed stop"},
		"two messages":       {[]string{completed(hi, messageItem("m2", "there"))}, "Hi\n\nthere | completed stop"},
		"two summaries":      {[]string{summary(0, "One"), summary(0, "."), summary(1, "Two."), completed()}, "One.\n\nTwo. | completed stop"},
		"a refusal":          {[]string{`{"type":"response.refusal.delta","delta":"No."}`, completed(a)}, "No. | completed content_filter"},
		"filtered":           {[]string{itemEvent("done", 0, a), ending("incomplete", `"incomplete_details":{"reason":"content_filter"}`)}, "completed content_filter"},
		"incomplete":         {[]string{itemEvent("done", 0, a), ending("incomplete", `"incomplete_details":null`)}, "failed upstream_incomplete"},
		"failed":             {[]string{itemEvent("done", 0, a), ending("failed", `"error":{"code":"invalid_prompt","message":"Flagged."}`)}, "failed upstream_error | The AI service refused the request. It said: Flagged."},
		"a flat error":       {[]string{`{"type":"error","code":"rate_limit_exceeded","message":"Slow"}`}, "failed upstream_rate_limited"},
	} {
		w, got := afterBody(t, responsesAPI(), stream(c.events...))
		equal(t, name, got.String()[:min(len(c.want), len(got.String()))], c.want)
		s := w.session("a")
		s.runs++
		equal(t, name+", next", s.ask("next").ending(), "completed stop")
	}
}

func TestEncryptedReasoningGoesBackAndStaysPrivate(t *testing.T) {
	t.Parallel()
	a := responsesAPI()
	w := start(t, a, agent.Config{System: "Be kind."}, func(x exchange) {
		equal(t, "Azure's header", x.request.Header.Get("Api-Key"), testKey)
		x.send(a.spell([]reply{busyReply(), {text: "ok"}}[x.n])...)
	})
	got := w.session("a").ask("go")
	equal(t, "users can see it", strings.Contains(fmt.Sprintf("%+v", got), sign(thought)), false)
	equal(t, "request", w.request(1).Get(`[instructions,tools.0.strict,input.#.type,input.1.encrypted_content]`).Raw, `["Be kind.",false,`+
		`["message","reasoning","message","function_call","function_call","function_call_output","function_call_output"],"`+sign(thought)+`"]`)
}

// wholeBlock and stopFor give events of Anthropic's API.
func wholeBlock(index int, content string) []string {
	return []string{
		fmt.Sprintf(`{"type":"content_block_start","index":%d,"content_block":%s}`, index, content),
		fmt.Sprintf(`{"type":"content_block_stop","index":%d}`, index),
	}
}

func stopFor(reason string) []string {
	return []string{`{"type":"message_delta","delta":{"stop_reason":"` + reason + `"},"usage":{"output_tokens":7}}`, `{"type":"message_stop"}`}
}

func TestAToolThatTheProviderRunsIsReportedAndNotRun(t *testing.T) {
	t.Parallel()
	const search = `{"type":"web_search_call","id":"ws","status":"completed","action":{"query":"q"}}`
	for _, c := range []struct {
		a           api
		replies     [][][]string
		want, again string
	}{
		{responsesAPI(), [][][]string{{{completed(messageItem("1", "One."), search, messageItem("2", "Two."))}}},
			"One.\n\nTwo. | web_search{\"action\":{\"query\":\"q\"}}", `["message","message","web_search_call","message","message"]`},
		{anthropicAPI(), [][][]string{
			{wholeBlock(0, `{"type":"text","text":"One."}`), wholeBlock(1, `{"type":"server_tool_use","id":"s","name":"web_search","input":{"query":"q"}}`), stopFor("pause_turn")},
			{wholeBlock(0, `{"type":"web_search_tool_result","tool_use_id":"s","content":[{"url":"u","title":"t","encrypted_content":"hidden"}]}`), wholeBlock(1, `{"type":"text","text":"Two."}`), stopFor("end_turn")},
		}, `One.Two. | web_search{"query":"q"}`, `["text","server_tool_use","web_search_tool_result","text"]`},
	} {
		strict := c.a.strict
		c.a.strict = func(request gjson.Result) error {
			if request.Get("messages|@reverse|0.content|@reverse|0.type").Str == "server_tool_use" {
				return nil // A paused turn is sent back as the last.
			}
			return strict(request)
		}
		s := start(t, c.a, agent.Config{Params: []byte(`{"tools":[{"type":"web_search"}]}`)}, func(x exchange) {
			if x.n >= len(c.replies) {
				x.send(c.a.spell(reply{text: "ok"})...)
				return
			}
			for _, events := range c.replies[x.n] {
				x.send(events...)
			}
		}).session("a")
		got := s.ask("look it up")
		equal(t, c.a.name, got.String(), c.want+" | completed stop")
		equal(t, "result", got.statuses(protocol.ToolResult), "completed")
		equal(t, "users can see encrypted content", strings.Contains(string(got.of(protocol.ToolResult)[0].Output), "hidden"), false)
		equal(t, "next", s.ask("next").String(), "ok | completed stop")
		last := s.request(-1)
		equal(t, "tools", last.Get("[tools.#,tools.2]").Raw, `[3,{"type":"web_search"}]`)
		equal(t, "what goes back", last.Get("input.#.type").Raw+last.Get("messages.1.content.#.type").Raw, c.again)
		equal(t, "its text", strings.Count(last.Raw, "One."), 1)
	}
}

func TestAProvidersToolThatWaitsForOursGetsItsOwnResult(t *testing.T) {
	t.Parallel()
	search := func(id string) string {
		return `{"type":"server_tool_use","id":"` + id + `","name":"web_search","input":{}}`
	}
	found := func(id string) string {
		return `{"type":"web_search_tool_result","tool_use_id":"` + id + `","content":["` + id + `"]}`
	}
	replies := [][]string{
		slices.Concat(wholeBlock(0, search("first")), wholeBlock(1, `{"type":"tool_use","id":"c","name":"echo","input":{}}`), stopFor("tool_use")),
		slices.Concat(wholeBlock(0, found("first")), wholeBlock(1, search("second")), wholeBlock(2, found("second")),
			wholeBlock(3, `{"type":"text","text":"Done."}`), stopFor("end_turn")),
	}
	got := start(t, anthropicAPI(), agent.Config{}, func(x exchange) { x.send(replies[x.n]...) }).session("a").ask("go")
	outputs := map[string]string{}
	for _, result := range got.of(protocol.ToolResult) {
		outputs[result.CallID] = string(result.Output)
	}
	equal(t, "results", got.list(protocol.ToolCall, func(d protocol.Data) string { return outputs[d.CallID] }), `["first"]; {}; ["second"]`)
}

func TestChatCompletionsNamesTheFlagForResponses(t *testing.T) {
	t.Parallel()
	w := start(t, openaiAPI(), agent.Config{}, func(x exchange) {
		x.refuse(http.StatusBadRequest, `{"error":{"message":"Function tools are not supported for m in /v1/chat/completions. Please use /v1/responses instead."}}`)
	})
	contains(t, w.session("a").ask("hi").message(), "--agent openai-responses")
	w.awaitLog("--agent openai-responses")
}

// Each file holds one or more replies. What a run must show is worked out from their deltas and items.
func TestRecordingsOfResponses(t *testing.T) {
	t.Parallel()
	dir := os.Getenv("HOLDFAST_TEST_RECORDINGS")
	if dir == "" {
		t.Skip("HOLDFAST_TEST_RECORDINGS does not name the directory of recorded provider streams")
	}
	for file, c := range map[string]struct{ calls, usage, ending string }{
		"lmstudio-tool-call":                 {"weather", "182/2 61/48", "completed stop"},
		"openai-error":                       {"", "", "failed upstream_rate_limited"},
		"openai-pdf-input-file":              {"", "44/0 4/0", "completed stop"},
		"openai-phase":                       {"", "7112/3072 463/64", "completed stop"},
		"openai-reasoning-encrypted-content": {"calculator; calculator; calculator", "134/0 28/0", "completed stop"},
		"openai-web-search-tool":             {strings.Repeat("web_search; ", 5) + "web_search", "31073/3712 4416/3712", "completed stop"},
	} {
		data, err := os.ReadFile(filepath.Join(dir, "responses", file+".1.chunks.txt"))
		if err != nil {
			t.Fatal(err)
		}
		var replies [][]string
		var text, reasoning string
		for line := range strings.Lines(strings.TrimSpace(string(data))) {
			switch event := gjson.Parse(line); event.Get("type").Str {
			case "response.created":
				replies = append(replies, nil)
			case "response.output_text.delta":
				text += event.Get("delta").Str
			case "response.reasoning_text.delta", "response.reasoning_summary_text.delta":
				reasoning += event.Get("delta").Str
			}
			replies[len(replies)-1] = append(replies[len(replies)-1], strings.TrimSpace(line))
		}
		a := responsesAPI()
		s := start(t, a, agent.Config{}, func(x exchange) { x.send(append(replies, a.spell(reply{}))[min(x.n, len(replies))]...) }).session("a")
		got := s.ask("hi")
		equal(t, file+": text", strings.ReplaceAll(got.text(), "\n\n", ""), strings.ReplaceAll(text, "\n\n", ""))
		equal(t, file+": reasoning", got.reasoning(), reasoning)
		equal(t, file+": calls", got.list(protocol.ToolCall, func(d protocol.Data) string { return d.Name }), c.calls)
		if u := got.of(protocol.RunUsage)[0]; !u.Estimated {
			equal(t, file+": usage", fmt.Sprintf("%d/%d %d/%d", u.InputTokens, u.CachedTokens, u.OutputTokens, u.ReasoningTokens), c.usage)
		}
		equal(t, file+": ending", got.ending(), c.ending)
		equal(t, file+": next", s.ask("next").ending(), "completed stop")
		equal(t, file+": phases sent back", strings.Count(s.request(-1).Raw, `"phase"`), 2*strings.Count(file, "phase"))
	}
}
