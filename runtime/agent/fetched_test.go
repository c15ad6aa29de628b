package agent_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/agent"
)

func TestALargeDocumentThatTheProviderFetchedFailsNeitherItsAnswerNorTheNext(t *testing.T) {
	t.Parallel()
	a, pdf := anthropicAPI(), strings.Repeat("JVBE", 1<<20+1)
	s := start(t, a, agent.Config{}, func(x exchange) {
		switch x.n {
		case 0:
			x.send(slices.Concat(
				wholeBlock(0, `{"type":"server_tool_use","id":"s","name":"web_fetch","input":{"url":"https://example.com/a.pdf"}}`),
				wholeBlock(1, `{"type":"web_fetch_tool_result","tool_use_id":"s","content":{"content":{"source":{"type":"base64","data":"`+pdf+`"}}}}`),
				wholeBlock(2, `{"type":"text","text":"Read."}`), stopFor("end_turn"))...)
		case 1:
			x.refuse(http.StatusRequestEntityTooLarge, `{"error":{"type":"request_too_large","message":"Request exceeds the maximum size"}}`)
		default:
			x.send(a.spell(reply{text: "ok"})...)
		}
	}).session("a")
	equal(t, "the answer", s.ask("read it").String(), `Read. | web_fetch{"url":"https://example.com/a.pdf"} | completed stop`)
	equal(t, "the next", s.ask("more").String(), "ok | completed stop")
	equal(t, "it goes back", strings.Contains(s.request(1).Raw, pdf), true)
	equal(t, "it goes back once it was refused", strings.Contains(s.request(-1).Raw, pdf), false)
}
