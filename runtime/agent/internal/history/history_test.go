package history_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
)

func exchange(n int) runtime.Exchange {
	text := strings.Repeat("x", 384) // 100 tokens with its framing
	return runtime.Exchange{RunID: fmt.Sprint("r", n), Messages: []runtime.Message{
		{ID: fmt.Sprint("m", n), FromUser: true, Text: text}, {ID: fmt.Sprint("h", n), Text: text},
	}}
}

func TestLoadReadsLittleMoreThanFits(t *testing.T) {
	read := 0
	runs, err := history.Load(func(yield func(runtime.Exchange, error) bool) {
		for read++; read < 1000 && yield(exchange(read), nil); read++ {
		}
	}, 1000)
	if err != nil || len(runs) != 5 || read != 6 {
		t.Errorf("kept %d and read %d, want 5 and 6 (%v)", len(runs), read, err)
	}
}

func TestACutForgetsTheEditsOfRunsThatHaveLeftIt(t *testing.T) {
	w := history.Window{Budget: 10_000, Remembered: history.Cut{From: "r2", Edits: map[string]history.Edit{"h2": history.Omit, "h3": 400}}}
	for n := 0; w.Add(exchange(n)); n++ {
	}
	if got := fmt.Sprint(w.Cut, len(w.Runs.Messages())); got != "{r2 map[h2:-1]} 5" {
		t.Errorf("got %s", got)
	}
}

func TestFallbacksEndWithThePromptAloneWithinEightRequests(t *testing.T) {
	for runs := range 2000 {
		w := history.Window{Runs: make(history.Runs, runs+1)}
		if runs > 130 && runs%100 != 0 {
			continue
		}
		for n := range w.Runs {
			w.Runs[n] = exchange(n)
		}
		tries := w.Fallbacks(true)
		if len(tries) > 8 || len(tries[len(tries)-1].Runs) != 1 {
			t.Fatalf("%d runs: %d tries", runs, len(tries))
		}
	}
}

func TestSchemaIsAPlainObjectAtItsRoot(t *testing.T) {
	const clean = `{"type":"object","properties":{"z":{"type":"string"},"a":{"anyOf":[{"type":"null"}]}},"required":["z"]}`
	for schema, want := range map[string]string{
		clean:  clean,
		``:     `{"properties":{},"type":"object"}`,
		`true`: `{"properties":{},"type":"object"}`,
		`{"allOf":[{"properties":{"a":{}},"required":["a"]},{"$ref":"#/$defs/b"}],"$defs":{"b":{"properties":{"b":{}},"required":["b"]}}}`: `{"$defs":{"b":{"properties":{"b":{}},"required":["b"]}},"properties":{"a":{},"b":{}},"required":["a","b"],"type":"object"}`,
		`{"$ref":"#/$defs/a","$defs":{"a":{"$ref":"#/$defs/a"}}}`:                                                                          `{"$defs":{"a":{"$ref":"#/$defs/a"}},"properties":{},"type":"object"}`,
		`{"anyOf":[{"properties":{"k":{"const":1}},"required":["k","x"]},{"properties":{"k":{"const":2}},"required":["k"]}]}`: `{"description":"The arguments must also satisfy: ` +
			`{\"anyOf\":[{\"properties\":{\"k\":{\"const\":1}},\"required\":[\"k\",\"x\"]},{\"properties\":{\"k\":{\"const\":2}},\"required\":[\"k\"]}]}",` +
			`"properties":{"k":{"anyOf":[{"const":1},{"const":2}]}},"required":["k"],"type":"object"}`,
		`{"type":["object","null"],"required":null,"properties":{"n":{"minimum":1e400,"exclusiveMinimum":true,"required":true},"t":{"type":"array","items":[{"type":"array"}]}}}`: `{"properties":` +
			`{"n":{"exclusiveMinimum":1e400,"minimum":1e400},"t":{"items":{},"prefixItems":[{"items":{},"type":"array"}],"type":"array"}},"type":"object"}`,
	} {
		if got := string(history.Schema(runtime.Tool{Schema: []byte(schema)})); got != want {
			t.Errorf("%s:\n got %s\nwant %s", schema, got, want)
		}
	}
}
