package agent_test

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestAGUIACallKeepsTheArgumentsThatLangGraphsAdapterLeavesOut(t *testing.T) {
	t.Parallel()
	piece := func(id, name, args string) string {
		return `{"id":"` + id + `","name":"` + name + `","args":` + quote(args) + `}`
	}
	// from adds the chunk of the model that an event was made of.
	from := func(event string, pieces ...string) string {
		return `{"rawEvent":{"event":"on_chat_model_stream","data":{"chunk":{"tool_call_chunks":[` + strings.Join(pieces, ",") + `]}}},` + event[1:]
	}
	starts := func(id, name string) string {
		return ev("TOOL_CALL_START", `'toolCallId':'`+id+`','toolCallName':'`+name+`'`)
	}
	args := func(id, text string) string {
		return ev("TOOL_CALL_ARGS", `'toolCallId':'`+id+`','delta':`+quote(text))
	}
	ends := func(id string) string { return ev("TOOL_CALL_END", `'toolCallId':'`+id+`'`) }
	whole, begun := piece("x", "f", `{"n":1}`), piece("x", "f", `{"n":`)
	for name, c := range map[string]struct {
		events []string
		want   string
	}{
		"a call in one chunk":  {[]string{from(starts("x", "f"), whole), ends("x")}, `f{"n":1}`},
		"a name alone":         {[]string{from(starts("x", "f"), piece("x", "f", "")), args("x", `{"n":1}`), ends("x")}, `f{"n":1}`},
		"a start of arguments": {[]string{from(starts("x", "f"), begun), args("x", `{"n":`), args("x", `1}}`), ends("x")}, `f{"n":{"n":1}}`},
		"an adapter that sends them": {[]string{
			from(starts("x", "f"), begun), from(args("x", `{"n":`), begun), args("x", `1}`), ends("x"),
		}, `f{"n":1}`},
		"two calls in one chunk": {[]string{
			from(starts("x", "f"), whole, piece("y", "g", `{"n":2}`)), ends("x"),
			starts("y", "g"), args("y", `{"n": 2}`), ends("y"), toolResult("y", "r"), // once its tool has run
		}, `f{"n":1}; g{"n":2}`},
	} {
		s := scripted(t, append(c.events, toolResult("x", "r"), finished()))
		equal(t, name, s.ask("hi").calls(), c.want)
		s.ask("next")
		var sent []string
		s.request(1).Get("messages.1.toolCalls.#.function").ForEach(func(_, f gjson.Result) bool {
			sent = append(sent, f.Get("name").Str+f.Get("arguments").Str)
			return true
		})
		equal(t, name+", sent back", strings.Join(sent, "; "), c.want)
	}
}
