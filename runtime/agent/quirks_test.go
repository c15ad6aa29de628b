package agent_test

import (
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/agent"
)

func stream(events ...string) string { return "data: " + strings.Join(events, "\n\ndata: ") + "\n\n" }

func pieces(calls ...string) string {
	for i, c := range calls {
		calls[i] = delta(`"tool_calls":[` + c + `]`)
	}
	return stream(append(calls, finish("stop"))...)
}

// afterBody gives the run that a body causes. Any later request gets an empty reply.
func afterBody(t *testing.T, a api, body string) (*world, run) {
	w := start(t, a, agent.Config{Attempts: 1}, func(x exchange) {
		if x.n > 0 {
			x.send(a.spell(reply{})...)
			return
		}
		x.write(body)
	})
	return w, w.session("a").ask("hi")
}

func TestDialectsOfChatCompletions(t *testing.T) {
	t.Parallel()
	const two = `echo{"a":1}; echo{"b":2}`
	const a, b = `"function":{"name":"echo","arguments":"{\"a\":1}"}`, `"function":{"name":"echo","arguments":"{\"b\":2}"}`
	const named, head, tail = `"function":{"name":"echo"}`, `"function":{"name":"","arguments":"{\"a\""}`, `"function":{"arguments":":1}"}`
	hi, stop, long := delta(`"content":"Hi"`), finish("stop"), strings.Repeat("long ", 30_000)
	for name, c := range map[string]struct{ body, want string }{
		"index always 0":      {pieces(`{"index":0,"id":"x",`+a+`}`, `{"index":0,"id":"y",`+b+`}`), two},
		"index -1":            {pieces(`{"index":-1,"id":"x",`+named+`}`, `{"index":-1,`+head+`}`, `{"index":-1,"id":"",`+tail+`}`, `{"index":-1,"id":"y",`+b+`}`), two},
		"no index":            {pieces(`{"id":"x",` + a + `},{"id":"y",` + b + `}`), two},
		"no index and no id":  {pieces(`{`+a+`}`, `{`+b+`}`), two},
		"one id for all":      {pieces(`{"index":0,"id":"x",`+a+`}`, `{"index":1,"id":"x",`+b+`}`), two},
		"interleaved":         {pieces(`{"index":0,"id":"x",`+named+`}`, `{"index":0,`+head+`}`, `{"index":1,"id":"y",`+b+`}`, `{"index":0,`+tail+`}`), two},
		"interleaved by id":   {pieces(`{"id":"x",`+named+`}`, `{"id":"x",`+head+`}`, `{"id":"y",`+b+`}`, `{"id":"x",`+tail+`}`), two},
		"a new id each piece": {pieces(`{"index":0,"id":"x",`+named+`}`, `{"index":0,"id":"y",`+head+`}`, `{"index":0,"id":"z",`+tail+`}`), `echo{"a":1}`},
		"name in each piece": {pieces(`{"index":0,"id":"x","function":{"name":"echo","arguments":"{\"a\":"}}`,
			`{"index":0,"id":"x","function":{"name":"echo","arguments":"{}}"}}`), `echo{"a":{}}`},
		"no arguments":         {pieces(`{"index":0,"id":"x",`+named+`}`, `{"index":0,"id":"y","function":{"name":"echo","arguments":null}}`), "echo{}; echo{}"},
		"object arguments":     {pieces(`{"id":"x","function":{"name":"echo","arguments":{"a":1}}}`), `echo{"a":1}`},
		"split pair in a call": {pieces(`{"id":"x","function":{"name":"echo","arguments":"{\"a\":\"\ud83d"}}`, `{"function":{"arguments":"\ude00\"}"}}`), `echo{"a":"😀"}`},
		"empty and null":       {stream(`{"choices":[],"model":""}`, `{"choices":null,"error":null}`, delta(`"content":null,"tool_calls":null`), finish(""), hi, stop), "Hi"},
		"CRLF and comments":    {strings.ReplaceAll("\uFEFF"+stream(hi)+": ping\n\nevent: ping\ndata: ping\n\n"+stream(stop, "[DONE]"), "\n", "\r\n"), "Hi"},
		"no last blank line":   {"data:" + hi + "\n\ndata:" + stop, "Hi"},
		"a long line":          {stream(delta(`"content":"`+long+`"`), stop), long},
		"reasoning twice":      {stream(delta(`"reasoning":"Hm","reasoning_content":"Hm"`), delta(`"reasoning":"m"`), hi, stop), "Hmm | Hi"},
		"content as parts":     {stream(delta(`"content":[{"type":"thinking","thinking":[{"type":"text","text":"Hm"}]},{"type":"text","text":"Hi"}]`), stop), "Hm | Hi"},
		"split pair":           {stream(delta(`"content":"a\uD83D"`), delta(`"content":"\ude00\\ud83d"`), delta(`"content":"\ud83d"`), stop), `a😀\ud83d` + "\uFFFD"},
		"split bytes":          {stream(delta("\"content\":\"\xf0\x9f\""), delta("\"content\":\"\x98\x80\""), stop), "😀"},
		"awkward characters":   {stream(delta(`"content":"\u0000\u2028<script>"`), stop), "\x00\u2028<script>"},
	} {
		_, got := afterBody(t, openaiAPI(), c.body)
		equal(t, name, got.String(), c.want+" | completed stop")
	}
}

func TestFinishReasonsThatAreNoSuccess(t *testing.T) {
	t.Parallel()
	calling := delta(`"tool_calls":[{"id":"x","function":{"name":"echo"}}]`)
	for reason, want := range map[string]string{"error": "failed upstream_error", "abort": "failed upstream_incomplete", "content_filter": "completed content_filter"} {
		_, got := afterBody(t, openaiAPI(), stream(calling, finish(reason), "[DONE]"))
		equal(t, reason, got.ending()+got.calls(), want)
	}
}

func TestTheTextOfARefusalIsShownAndEndsAsFiltered(t *testing.T) {
	t.Parallel()
	_, got := afterBody(t, openaiAPI(), stream(delta(`"content":null,"refusal":""`), delta(`"refusal":"No."`), finish("stop")))
	equal(t, "a refusal", got.String(), "No. | completed content_filter")
	_, got = afterBody(t, openaiAPI(), stream(delta(`"content":"Hi","refusal":null`), delta(`"refusal":""`), finish("stop")))
	equal(t, "an empty one", got.String(), "Hi | completed stop")
}

func TestUsageIsFoundOrEstimated(t *testing.T) {
	t.Parallel()
	const counts = `"usage":{"prompt_tokens":3,"completion_tokens":4}`
	for last, want := range map[string]string{
		`{"model":"real",` + counts + `}`:                                      "real 3 4",
		`{"x_groq":{` + counts + `}}`:                                          "m 3 4",
		`{"usage":{"prompt_tokens":3,"completion_tokens":4,"total_tokens":9}}`: "m 3 6",
		`{"usage":null}`: "~",
	} {
		_, got := afterBody(t, openaiAPI(), stream(delta(`"content":"Hi"`), finish("stop"), last))
		equal(t, last, got.usage(), want)
	}
}

func TestProviderGetsBackWhatItSentWithACall(t *testing.T) {
	t.Parallel()
	w, _ := afterBody(t, openaiAPI(), stream(
		delta(`"reasoning":"Hm","reasoning_details":[{"type":"reasoning.text","text":"H","index":0}]`),
		delta(`"reasoning_details":[{"type":"reasoning.text","text":"m","signature":"s","index":0},{"type":"reasoning.encrypted","data":"d"}]`),
	)+pieces(`{"id":"functions.echo:0","function":{"name":"echo"},"extra_content":{"google":{"thought_signature":"g"}}}`))
	equal(t, "turn", w.request(1).Get("messages.1").Raw, `{"role":"assistant","content":null,"reasoning_details":[`+
		`{"index":0,"signature":"s","text":"Hm","type":"reasoning.text"},{"data":"d","type":"reasoning.encrypted"}],"tool_calls":[`+
		`{"id":"functions.echo:0","type":"function","function":{"name":"echo","arguments":"{}"},"extra_content":{"google":{"thought_signature":"g"}}}]}`)
}

func TestAnthropicBlocksGoBackInTheirOrder(t *testing.T) {
	t.Parallel()
	blocks := []string{
		`{"type":"thinking","thinking":"","signature":"` + sign("") + `"}`, `{"type":"text","text":"One"}`,
		`{"type":"tool_use","id":"a","name":"echo","input":{"a":1}}`, `{"type":"redacted_thinking","data":"x"}`, `{"type":"text","text":"Two"}`,
	}
	var events []string
	for _, b := range append(blocks, `{"type":"thinking","thinking":"unsigned"}`, `{"type":"of_the_future"}`) {
		events = append(events, `{"type":"content_block_start","index":0,"content_block":`+b+`}`)
	}
	w, got := afterBody(t, anthropicAPI(), stream(append(events, `{"type":"message_stop"}`)...))
	equal(t, "view", got.String(), `unsigned | OneTwo | echo{"a":1} | completed stop`)
	equal(t, "turn", w.request(1).Get("messages.1.content").Raw, "["+strings.Join(blocks, ",")+"]")
}
