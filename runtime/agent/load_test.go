package agent_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
)

// everything gives a reply with reasoning, text, two sources and a call, in each kind's events.
func everything(a api) []string {
	const page, args = `'url':'https://a.example/x','title':'A <page>'`, `{"n":1}`
	switch a.name {
	case "agui":
		thinks := func(text string) string { return ev("REASONING_MESSAGE_CHUNK", `'messageId':'t','delta':'`+text+`'`) }
		return []string{
			thinks("Let me <think>"), thinks(" & see."), says("m", "So "),
			ev("TEXT_MESSAGE_CHUNK", `'delta':'it ','metadata':{'citations':[{`+page+`},{'title':'notes.pdf'}]}`), says("m", "is."),
			callsTool("c", "echo", args), toolResult("c", "1"), finished(),
		}
	case "ai-sdk":
		piece := func(kind, text string) string { return ev(kind+"-delta", `'id':'p','delta':'`+text+`'`) }
		return []string{
			piece("reasoning", "Let me <think>"), piece("reasoning", " & see."), piece("text", "So "), piece("text", "it "),
			ev("source-url", page), ev("source-document", `'title':'notes.pdf'`), piece("text", "is."),
			ev("tool-input-available", `'toolCallId':'c','toolName':'echo','input':`+args), ev("tool-output-available", `'toolCallId':'c','output':1`), "[DONE]",
		}
	}
	return a.spell(reply{thought: thought, calls: []call{{"c", "echo", args}}})
}

// overTLS starts a mock with HTTP/2 or without, and gives a transport whose connections can pause.
func overTLS(http2 bool) func(*httptest.Server) http.RoundTripper {
	return func(server *httptest.Server) http.RoundTripper {
		server.EnableHTTP2 = http2
		server.StartTLS()
		transport := server.Client().Transport.(*http.Transport)
		transport.DialContext = agent.NewTransport().DialContext
		return transport
	}
}

func TestEachKindsReplyArrivesWholeUnderLoad(t *testing.T) {
	t.Parallel()
	for _, a := range []api{openaiAPI(), anthropicAPI(), responsesAPI(), aguiAPI(), aisdkAPI()} {
		for _, major := range []int{1, 2} {
			t.Run(fmt.Sprint(a.name, " over HTTP ", major), func(t *testing.T) {
				t.Parallel()
				var readers sync.Map
				w := startOn(t, overTLS(major == 2), a, agent.Config{}, func(x exchange) {
					equal(t, "the HTTP version", x.request.ProtoMajor, major)
					events := everything(a)
					if x.afterTool() {
						events = citing(a)
					}
					cursors, _ := readers.Load(regexp.MustCompile(`session \w`).FindString(x.body.Raw))
					for _, event := range events {
						for _, cursor := range cursors.([]*runtime.Cursor) {
							cursor.Poll(nil) // one that does not look is not counted
						}
						x.send(event)
						time.Sleep(10 * time.Millisecond) // so that the reader catches up, and pauses
					}
				})
				// A delta costs the schedule a unit for each reader, so these few sessions are past its budget.
				sessions := []*session{w.session("a"), w.session("b"), w.session("c")}
				for _, s := range sessions {
					cursors := make([]*runtime.Cursor, 2000)
					for i := range cursors {
						cursors[i] = w.rt.Attach(s.key, func() {})
						defer cursors[i].Close()
					}
					readers.Store("session "+s.key.ID, cursors)
				}
				for _, s := range sessions {
					s.prompt("session " + s.key.ID)
				}
				for _, s := range sessions {
					got := s.await()
					var sources []string
					for _, source := range got.of(protocol.Source) {
						sources = append(sources, source.URL+"|"+source.Title)
					}
					equal(t, "the reply", strings.Join(slices.Concat([]string{got.reasoning(), got.text(), got.calls(), strings.TrimSuffix(got.ending(), " stop")}, sources), "\n"),
						thought+"\nSo it is.\necho{\"n\":1}\ncompleted\nhttps://a.example/x|A <page>\n|notes.pdf")
					equal(t, "retries", len(got.of(protocol.RunRetrying)), 0)
				}
			})
		}
	}
}
