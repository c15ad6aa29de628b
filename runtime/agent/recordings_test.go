package agent_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/tidwall/gjson"
)

// digest stands for a text, which belongs to the recordings and is not copied here.
func digest(text string) string {
	if text == "" {
		return ""
	}
	return fmt.Sprintf("%d:%.4x", len(text), sha256.Sum256([]byte(text)))
}

// The recordings are the stream fixtures of github.com/vercel/ai, with one chunk on each line.
func TestRecordingsOfRealProviders(t *testing.T) {
	t.Parallel()
	dir := os.Getenv("HOLDFAST_TEST_RECORDINGS")
	if dir == "" {
		t.Skip("HOLDFAST_TEST_RECORDINGS does not name the directory of recorded provider streams")
	}
	for _, c := range []struct{ file, text, reasoning, calls, usage string }{
		{"anthropic/anthropic-clear-thinking.1", "14:71ff7ea7", "76:9367a725", ``, "claude-sonnet-4-5-20250929 69 53"},
		{"anthropic/anthropic-json-tool.2", "35:e2c228e1", "", `json{"elements":[{"condition":"sunny","location":"San Francisco","temperature":58}]}`, "claude-haiku-4-5-20251001 849 47"},
		{"anthropic/anthropic-refusal", "", "", ``, "claude-fable-5 18 5"},
		{"anthropic/anthropic-text", "108:3ff17711", "", ``, "claude-sonnet-4-5-20250929 12 30"},
		{"anthropic/anthropic-tool-no-args", "35:54fc8410", "", `updateIssueList{}`, "claude-sonnet-4-5-20250929 565 48"},
		{"openai/azure-model-router.1", "19:53f836c9", "", ``, "gpt-5-nano-2025-08-07 15 78"},
		{"openai/deepseek-reasoning", "42:238e36f4", "606:01a5d04c", ``, "deepseek-reasoner 18 219"},
		{"openai/deepseek-tool-call", "", "191:e9e5190a", `weather{"location":"San Francisco"}`, "deepseek-reasoner 339 83"},
		{"openai/groq-reasoning", "347:c1960967", "2972:a8661d5b", ``, "qwen/qwen3-32b 17 1107"},
		{"openai/groq-tool-call", "", "", `weather{}`, "llama-3.3-70b-versatile 210 15"},
		{"openai/mistral-incremental-tool-call", "", "", `webSearchTool{"query":"current Berlin weather"}`, "zai-glm-5-2 171 14"},
		{"openai/mistral-reasoning", "9:e93dff0d", "60:3ee98375", ``, "magistral-medium-2507 10 46"},
		{"openai/mistral-tool-call", "", "", `weather{"location":"San Francisco"}`, "mistral-small-latest 124 22"},
		{"openai/openai-text", "1730:53b2d9e5", "", ``, "gpt-4.1-nano-2025-04-14 16 300"},
	} {
		t.Run(c.file, func(t *testing.T) {
			data, err := os.ReadFile(filepath.Join(dir, c.file+".chunks.txt"))
			if err != nil {
				t.Fatal(err)
			}
			a, events := anthropicAPI(), strings.Split(strings.TrimSpace(string(data)), "\n")
			if strings.HasPrefix(c.file, "openai/") {
				a, events = openaiAPI(), append(events, "[DONE]")
			}
			got := start(t, a, agent.Config{}, func(x exchange) {
				if x.n > 0 {
					x.send(a.spell(reply{})...)
					return
				}
				x.send(events...)
			}).session("a").ask("hi")

			equal(t, "text", digest(got.text()), c.text)
			equal(t, "reasoning", digest(got.reasoning()), c.reasoning)
			equal(t, "calls", got.list(protocol.ToolCall, func(d protocol.Data) string {
				sorted, _ := json.Marshal(gjson.ParseBytes(d.Args).Value())
				return d.Name + string(sorted)
			}), c.calls)
			equal(t, "usage", strings.TrimSuffix(got.usage(), "; m 11 7"), c.usage)
			ending := "completed stop"
			if strings.HasSuffix(c.file, "refusal") {
				ending = "completed content_filter"
			}
			equal(t, "ending", got.ending(), ending)
		})
	}
}
