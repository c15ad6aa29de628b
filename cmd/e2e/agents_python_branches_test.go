//go:build agents

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// locatingModel calls the tool locate if it is offered, and then repeats its result.
func locatingModel(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	delta, finish := `"content":"I have no such tool."`, "stop"
	if result := gjson.GetBytes(body, `messages.#(role=="tool").content`); result.Exists() {
		delta = `"content":` + result.Raw
	} else if gjson.GetBytes(body, `tools.#(function.name=="locate")`).Exists() {
		delta, finish = `"tool_calls":[{"index":0,"id":"call_1","type":"function","function":{"name":"locate","arguments":"{}"}}]`, "tool_calls"
	}
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = fmt.Fprintf(w, "data: {\"id\":\"1\",\"object\":\"chat.completion.chunk\",\"created\":1,\"model\":\"m\","+
		"\"choices\":[{\"index\":0,\"delta\":{\"role\":\"assistant\",%s},\"finish_reason\":%q}]}\n\ndata: [DONE]\n\n", delta, finish)
}

func TestPythonPydanticAICallsAToolInTheBrowser(t *testing.T) {
	model := httptest.NewServer(http.HandlerFunc(locatingModel))
	t.Cleanup(model.Close)
	const key = "HOLDFAST_AGENT_KEY=the-key-of-this-test"
	cmd := instance.Command{
		Args: []string{python(t), filepath.Join(testkit.Root(), "cmd", "examples", "pydantic-ai", "agent.py")},
		Env:  []string{key, "PORT=0", "MODEL=m", "OPENAI_API_KEY=none", "OPENAI_BASE_URL=" + model.URL + "/v1"},
	}.Cmd()
	log, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	var url string
	address := regexp.MustCompile(`http://127\.0\.0\.1:\d+`)
	for lines := bufio.NewScanner(log); url == "" && lines.Scan(); {
		url = address.FindString(lines.Text())
	}
	require.NotEmpty(t, url)

	c := graphChat{agentChat: agentOpen(t, testkit.Serve(t, []string{key}, "--agent", "agui", "--agent-url", url+"/"))}
	c.Do(protocol.Frame{Type: protocol.Prompt, SessionID: "a", RunID: "r", Text: "Where am I?", Tools: []protocol.ClientTool{{Name: "locate"}}})
	events := c.Until(func(e protocol.Event) bool { return e.Type == protocol.ToolCall || runtimetest.Ended("r")(e) })
	call := events[len(events)-1].Data
	require.True(t, call.Client, call)
	c.Do(protocol.Frame{Type: protocol.Result, SessionID: "a", CallID: call.CallID, ClaimID: "tab", Output: json.RawMessage(`"In Oslo."`)})
	c.answers("r", "In Oslo.")
}
