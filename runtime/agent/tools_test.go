package agent_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
)

func TestProvidersGetSchemasThatTheyAccept(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		w := start(t, a, agent.Config{System: "Be kind."}, func(x exchange) { x.send(a.spell(reply{text: "ok"})...) })
		w.crash(func() {
			w.cfg.Tools[0].Schema = []byte(`{"oneOf":[{"properties":{"id":{"type":"string"}},"required":["id"]},{"properties":{"ids":{"type":"array"}}}]}`)
			w.cfg.Tools[0].Instructions, w.cfg.Tools[1].Instructions = "Ids are words.", "Ids are words."
		})
		w.session("a").ask("hi")
		schema := w.request(0).Get("tools.0|[function.parameters,parameters,input_schema]|0")
		equal(t, "schema", schema.Get("[type,oneOf,required,properties]").Raw, `["object",{"id":{"type":"string"},"ids":{"items":{},"type":"array"}}]`)
		equal(t, "system prompt", strings.Count(w.request(0).Raw, `"Be kind.\n\nIds are words."`), 1)
	})
}

func TestAToolThatAProviderCannotTakeIsNamedAndFailsNoPrompt(t *testing.T) {
	eachAPI(t, func(t *testing.T, a api) {
		w := start(t, a, agent.Config{}, func(x exchange) { x.send(a.spell(reply{text: "ok"})...) })
		var tools []runtime.Tool
		for i := range 127 {
			tools = append(tools, runtime.Tool{Name: fmt.Sprint("t", i), Run: w.echo})
		}
		tools[126].Schema = []byte(`{"type":"object","properties":{"$filter":{}}}`)
		cfg := w.cfg
		cfg.Tools = append(tools, w.cfg.Tools...)
		_, err := runtime.Start(cfg)
		contains(t, fmt.Sprint(err), map[bool]string{true: `"t126": its argument "$filter"`, false: `"guarded": a request holds at most 128`}[a.name == "anthropic"])

		started := false
		w.crash(func() {
			w.cfg.Toolbox = func() []runtime.Tool { return map[bool][]runtime.Tool{true: tools}[started] }
		})
		started = true
		equal(t, "a tool that came later", w.session("a").ask("hi").String(), "ok | completed stop")
		equal(t, "tools", w.request(0).Get("tools.#").Int(), 128)
		w.awaitLog("t126")
	})
}
