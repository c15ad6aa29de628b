package agent_test

import (
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/agent"
)

func TestTheLogNamesAMistakeInSettingUpAnOwnAgent(t *testing.T) {
	t.Parallel()
	const missing = `{"type":"missing","loc":["body","trigger"],"msg":"Field required","input":{"text":"all of the request"}}`
	for name, c := range map[string]struct {
		status     int
		body, says string
	}{
		"another key":             {401, "", "the same key"},
		"another kind":            {400, "", "--agent ai-sdk"},
		"another kind that fails": {500, "<html>", "--agent ai-sdk"},
		"FastAPI's refusal":       {422, `{"detail":[` + missing + `]}`, "Field required (body.trigger)"},
		"Pydantic's refusal":      {422, `[` + missing + `]`, "Field required (body.trigger)"},
		"a small body limit":      {413, "<html>", "--context-tokens"},
	} {
		w := start(t, aguiAPI(), agent.Config{}, func(x exchange) { x.refuse(c.status, c.body) })
		got := w.session("a").ask("hi")
		w.awaitLog(c.says)
		equal(t, name+": users get the operator's advice", strings.Contains(got.message(), "--"), false)
		equal(t, name+": the request is logged", strings.Contains(w.logged(), "all of the request"), false)
	}
}
