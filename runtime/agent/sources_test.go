package agent_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
)

// citing gives a reply that cites a page twice, and then a document.
func citing(a api) []string {
	const page = `"url":"https://a.example/x","title":"A <page>"`
	citations := map[string][]string{
		"openai": {
			delta(`"annotations":[{"type":"url_citation","url_citation":{` + page + `}}]`),
			`{"citations":["https://a.example/x"],"search_results":[{` + page + `},{"title":"notes.pdf"}],"choices":[]}`,
		},
		"anthropic": {
			`{"type":"content_block_delta","index":0,"delta":{"type":"citations_delta","citation":{"type":"web_search_result_location",` + page + `}}}`,
			`{"type":"content_block_delta","index":0,"delta":{"type":"citations_delta","citation":{"type":"web_search_result_location",` + page + `}}}`,
			`{"type":"content_block_delta","index":0,"delta":{"type":"citations_delta","citation":{"type":"page_location","document_title":"notes.pdf"}}}`,
		},
	}[a.name]
	events := a.spell(reply{text: "So it is."})
	if citations == nil {
		citations = []string{`{"type":"response.output_text.annotation.added","annotation":{"type":"url_citation",` + page + `}}`}
		for i := range events { // the other is only in the finished item
			events[i] = strings.ReplaceAll(events[i], `"text":"So it is."`,
				`"annotations":[{"type":"url_citation",`+page+`},{"type":"file_citation","filename":"notes.pdf"},{"type":"file_path"}],"text":"So it is."`)
		}
	}
	at := slices.IndexFunc(events, func(event string) bool { return strings.Contains(event, `"So i"`) })
	return slices.Insert(events, at+1, citations...)
}

func sourcesOf(events run, messageID string) (all []string) {
	for _, source := range events.of(protocol.Source) {
		if source.MessageID == messageID {
			all = append(all, source.URL+"|"+source.Title)
		}
	}
	return all
}

func TestEachCitedSourceIsLoggedOnceWithItsMessage(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		s := start(t, a, agent.Config{}, func(x exchange) {
			events := citing(a)
			if x.n == 0 { // cut after the first citation, so that the retry must cite again
				events = events[:1+slices.IndexFunc(events, func(event string) bool { return strings.Contains(event, "a.example") })]
			}
			x.send(events...)
		}).session("a")
		events := s.ask("is it?")
		messages := events.of(protocol.MessageCompleted)
		equal(t, "the first message", messages[0].Status, protocol.Superseded)
		equal(t, "its sources", fmt.Sprint(sourcesOf(events, messages[0].MessageID)), "[https://a.example/x|A <page>]")
		equal(t, "the answer's", fmt.Sprint(sourcesOf(events, messages[1].MessageID)), "[https://a.example/x|A <page> |notes.pdf]")
		s.ask("and?")
		contains(t, s.request(-1).Raw, "So it is.")
	})
}

func TestAnAGUIMessagesCitationsBecomeSources(t *testing.T) {
	t.Parallel()
	const first, second = `{'title':'A','location':{'url':'https://a.example/'}}`, `{'title':'notes.pdf'}`
	events := scripted(t, []string{
		says("m", "So it is."), ev("TEXT_MESSAGE_END", `'messageId':'m','metadata':{'citations':[`+first+`]}`),
		ev("MESSAGES_SNAPSHOT", `'messages':[{'id':'m','role':'assistant','content':'So it is.','metadata':{'citations':[`+first+`,`+second+`]}}]`),
		finished(),
	}).ask("is it?")
	equal(t, "the answer", events.shown(), "So it is.")
	equal(t, "its sources", fmt.Sprint(sourcesOf(events, events.of(protocol.MessageCompleted)[0].MessageID)), "[https://a.example/|A |notes.pdf]")
}
