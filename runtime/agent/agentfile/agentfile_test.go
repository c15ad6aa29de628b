package agentfile_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/agent/agentfile"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func read(t *testing.T, text string) (agentfile.File, error) {
	path := filepath.Join(t.TempDir(), "agents.json")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return agentfile.Read(path)
}

func TestAFileAsEditorsSaveItGivesItsAgentsWithTheDefaultFirst(t *testing.T) {
	t.Setenv("HOLDFAST_AGENT_KEY", "k3y\n")
	const text = `// Our agents
	{"agents": {
		"costly": {"kind": "anthropic", "model": "m", "params": {"user": "${WHO:-us}"}, "listed": false, "idleTimeout": "90s"},
		"mine": {"kind": "ai-sdk", "url": " http://127.0.0.1/chat", "repeatable": true, "headers": {"X-A": "b"}, "params": null},
		"fast": {"kind": "openai", "key": "${HOLDFAST_AGENT_KEY}", "system": "Sé \"brève\".", "mcp": ["billing"],},
	}, "default": "fast",
	"mcpServers": {"billing": {"url": "http://127.0.0.1/mcp", "perUser": true}}}`
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	for _, saved := range []string{text, "\ufeff" + text, utf16} {
		file, err := read(t, saved)
		require.NoError(t, err)
		require.Equal(t, []agentfile.Agent{
			{Name: "fast", Line: 5, Kind: "openai", Key: "k3y", System: `Sé "brève".`, MCP: []string{"billing"}, Listed: true},
			{Name: "costly", Line: 3, Kind: "anthropic", Model: "m", Params: json.RawMessage(`{"user": "us"}`), IdleTimeout: agentfile.Duration(90 * time.Second)},
			{Name: "mine", Line: 4, Kind: "ai-sdk", URL: "http://127.0.0.1/chat", Repeatable: true, Headers: map[string]string{"X-A": "b"}, Listed: true},
		}, file.Agents)
		require.True(t, file.Servers[0].PerUser)
	}
}

func TestAMistakeIsNamedWithItsLineAndNoValue(t *testing.T) {
	agent := func(fields string) string { return "{\"agents\": {\"a\": {\"kind\": \"openai\",\n" + fields + "}}}" }
	for text, want := range map[string]string{
		``:                               "line 1: the file is empty",
		`[]`:                             "line 1: the file must be an object",
		`{}`:                             `line 1: "agents" must be an object`,
		"{\n\"agents\": {}}":             "line 2: the file needs an agent that is listed",
		"{\n\"agent\": {}}":              `line 2: unknown field "agent"`,
		agent(`"apiKey": "hunter22"`):    `line 2: agent "a": unknown field "apiKey"; an agent takes attempts,`,
		agent(`"key": hunter22`):         "line 2, column 8: not a JSON value",
		agent(`"key": "${NOT_SET_AT}"`):  `line 2: agent "a": the environment variable NOT_SET_AT is not set`,
		agent(`"listed": "hunter22"`):    `line 2: agent "a": listed cannot be a JSON string`,
		agent(`"kind": "agui"`):          `line 2: agent "a": "kind" is given twice`,
		agent(`"wait": "soon"`):          `line 2: agent "a": a time must be`,
		agent("\"system\": \"caf\xe9\""): "line 2",

		"{\"agents\": {\"a\": {},\n\"a\": {}}}":                                         `line 2: "a" is given twice`,
		"{\"agents\": {\n\"my agent\": {}}}":                                            `line 2: agent "my agent": a name must be`,
		"{\"agents\": {\"a\": {}, \"b\": {\"listed\": false}},\n\"default\": \"b\"}":    `line 2: the default, "b", must be one of the listed agents: a`,
		`{"agents": {"a": {}}, "mcpServers": {"s": {"command": "x", "perUser": true}}}`: `line 1: server "s": "perUser" needs a "url"`,
	} {
		_, err := read(t, text)
		require.ErrorContains(t, err, want, text)
		require.NotContains(t, err.Error(), "hunter22")
	}
}
