package upstream

import (
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/tidwall/gjson"
)

// A reply is worth more than its sources, so what is past these bounds is cut or left out, and fails nothing.
const (
	maxSources = 256
	urlBytes   = 8 << 10
	titleBytes = 1 << 10
)

// Citations logs the sources of one reply, each once however often it is cited. The zero value is ready.
type Citations struct{ seen map[string]bool }

// Cite takes one citation or a list of them, in any upstream's form. They go with the
// speaker's open message, so a retry takes them back.
func (c *Citations) Cite(speaker *runtime.Speaker, citations gjson.Result) {
	for _, citation := range citations.Array() {
		source := sourceOf(citation)
		key := source.URL
		if key == "" {
			key = source.Title
		}
		if key == "" || c.seen[key] || len(c.seen) == maxSources {
			continue
		}
		if c.seen == nil {
			c.seen = map[string]bool{}
		}
		c.seen[key] = true
		speaker.StartMessage()
		speaker.Source(source)
	}
}

func sourceOf(citation gjson.Result) runtime.Source {
	first := func(paths ...string) string {
		for _, path := range paths {
			if text := strings.TrimSpace(citation.Get(path).Str); text != "" {
				return strings.Clone(text)
			}
		}
		return ""
	}
	url := first("@this", "url", "url_citation.url", "location.url", "location.web.url", "source")
	if len(url) > urlBytes {
		url = ""
	}
	title := first("title", "url_citation.title", "document_title", "filename")
	return runtime.Source{URL: url, Title: strings.ToValidUTF8(title[:min(len(title), titleBytes)], "")}
}
