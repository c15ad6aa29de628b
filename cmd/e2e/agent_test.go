package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent/openai/openaitest"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
)

func agentFile(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func agentNodeProgram(t *testing.T, name string) string {
	path := filepath.Join(testkit.Root(), "clientjs", "node_modules", ".bin", name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("run npm ci in clientjs first: %v", err)
	}
	return path
}

// agentHelper runs a program until the test ends, and gives its output.
func agentHelper(t *testing.T, args ...string) io.Reader {
	cmd := instance.Command{Args: args}.Cmd()
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return out
}

// agentAimock starts aimock with model fixtures and further members of its configuration, and gives its URL.
func agentAimock(t *testing.T, fixtures, more string) string {
	config := fmt.Sprintf(`{"strict":true,"llm":{"fixtures":%q,"chunkSize":3}%s}`, agentFile(t, "llm.json", `{"fixtures":[`+fixtures+`]}`), more)
	out := agentHelper(t, agentNodeProgram(t, "aimock"), "--config", agentFile(t, "aimock.json", config))
	address := regexp.MustCompile(`listening on (http://[0-9.:]+)`)
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if found := address.FindStringSubmatch(lines.Text()); found != nil {
			go io.Copy(io.Discard, out) //nolint:errcheck // It ends with the process.
			return found[1]
		}
	}
	t.Fatal("aimock did not start")
	return ""
}

// agentChat is the session "a", on a socket that reads its log from the start.
type agentChat struct {
	*testkit.Socket
	t *testing.T
}

func agentOpen(t *testing.T, server *testkit.Server) agentChat {
	c := agentChat{server.Dial(), t}
	c.Do(protocol.Frame{Type: "resume", SessionID: "a"})
	return c
}

func (c agentChat) prompt(runID, text string) {
	c.Do(protocol.Frame{Type: protocol.Prompt, SessionID: "a", RunID: runID, Text: text})
}

// asked waits for a run's approval, and gives its id.
func (c agentChat) asked(runID string) string {
	c.t.Helper()
	events := c.Until(func(e protocol.Event) bool {
		return e.Type == protocol.ApprovalRequested && e.Data.RunID == runID || runtimetest.Ended(runID)(e)
	})
	last := events[len(events)-1]
	if last.Type != protocol.ApprovalRequested {
		c.t.Fatalf("the run asked for no approval: %+v", last)
	}
	return last.Data.ApprovalID
}

func (c agentChat) approve(id string, approved bool) {
	c.Do(protocol.Frame{Type: protocol.Approve, SessionID: "a", ApprovalID: id, Approved: &approved})
}

// ended waits for a run's end, checks the log, and gives the run's events.
func (c agentChat) ended(runID string) []protocol.Event {
	c.t.Helper()
	events := c.Until(runtimetest.Ended(runID))
	if err := logcheck.Check(events); err != nil {
		c.t.Fatal(err)
	}
	for events[0].Type != protocol.RunStarted || events[0].Data.RunID != runID {
		events = events[1:]
	}
	return events
}

// expect waits for a run, and compares all that a user sees of it.
func (c agentChat) expect(runID, want string) {
	c.t.Helper()
	var view strings.Builder
	for _, e := range c.ended(runID) {
		switch d := e.Data; e.Type {
		case protocol.ReasoningDelta, protocol.MessageDelta:
			view.WriteString(d.Text)
		case protocol.ToolCall:
			fmt.Fprintf(&view, "[%s", d.Name)
		case protocol.ToolResult:
			var output string
			_ = json.Unmarshal(d.Output, &output)
			fmt.Fprintf(&view, " %s: %s]", d.Status, output)
		case protocol.RunCompleted, protocol.RunFailed, protocol.RunCancelled:
			fmt.Fprint(&view, " ", e.Type, " ", d.Message)
		}
	}
	if got := strings.TrimSpace(view.String()); !regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(want), "…", ".*") + "$").MatchString(got) {
		c.t.Errorf("run %s:\n got %s\nwant %s", runID, got, want)
	}
}

func TestAgentsAgainstAimock(t *testing.T) {
	t.Parallel()
	url := agentAimock(t, `
		{"match":{"userMessage":"hello"},"response":{"reasoning":"A greeting. ","content":"Hi 😀 there"}},
		{"match":{"userMessage":"weather","hasToolResult":true},"response":{"content":"Take a hat."}},
		{"match":{"userMessage":"weather"},"response":{"toolCalls":[{"name":"forecast","arguments":{"city":"Oslo"}}]}},
		{"match":{"userMessage":"break"},"response":{"error":{"message":"No such luck","type":"invalid_request_error"},"status":400}}`, `,
		"mcp":{"tools":[{"name":"forecast","inputSchema":{"type":"object"},"result":"sunny"}]},
		"agui":{"fixtures":[
			{"match":{"message":"hello"},"text":"A greeting. Hi 😀 there"},
			{"match":{"toolCallId":"f1"},"text":"Take a hat."},
			{"match":{"message":"weather"},"events":[{"type":"RUN_STARTED","threadId":"t","runId":"r"},
				{"type":"TOOL_CALL_START","toolCallId":"f1","toolCallName":"forecast"},{"type":"TOOL_CALL_ARGS","toolCallId":"f1","delta":"{}"},
				{"type":"TOOL_CALL_END","toolCallId":"f1"},{"type":"RUN_FINISHED","threadId":"t","runId":"r"}]},
			{"match":{"message":"break"},"events":[{"type":"RUN_STARTED","threadId":"t","runId":"r"},{"type":"RUN_ERROR","message":"No such luck"}]}]}`)
	tools := agentFile(t, "mcp.json", `{"mcpServers":{"mock":{"url":"`+url+`/mcp","allow":["forecast"]}}}`)
	for name, path := range map[string]string{"openai": "/v1", "openai-responses": "/v1", "anthropic": "", "agui": "/agui"} {
		t.Run(name, func(t *testing.T) {
			c := agentOpen(t, testkit.Serve(t, nil, "--agent", name, "--agent-url", url+path, "--model", "reasoner", "--mcp", tools))
			c.prompt("r1", "hello")
			c.expect("r1", "A greeting. Hi 😀 there run.completed")
			c.prompt("r2", "weather")
			c.expect("r2", "[forecast completed: sunny]Take a hat. run.completed")
			c.prompt("r3", "break")
			c.expect("r3", "run.failed …No such luck")
			c.prompt("r4", "hello")
			c.expect("r4", "A greeting. Hi 😀 there run.completed")
		})
	}
}

func TestAgentWithRealMCPServers(t *testing.T) {
	t.Parallel()
	file := agentFile(t, "notes.txt", "count:")
	other := filepath.Join(filepath.Dir(file), "other.txt")
	url := agentAimock(t, fmt.Sprintf(`
		{"match":{"hasToolResult":true},"response":{"content":"Done."}},
		{"match":{"userMessage":"read"},"response":{"toolCalls":[{"name":"read_text_file","arguments":{"path":%[1]q}}]}},
		{"match":{"userMessage":"edit"},"response":{"toolCalls":[{"name":"edit_file","arguments":{"path":%[1]q,"edits":[{"oldText":"count:","newText":"count:I"}]}}]}},
		{"match":{"userMessage":"write"},"response":{"toolCalls":[{"name":"write_file","arguments":{"path":%q,"content":"x"}}]}},
		{"match":{"userMessage":"env"},"response":{"toolCalls":[{"name":"get-env","arguments":{}}]}}`, file, other), "")
	tools := agentFile(t, "mcp.json", fmt.Sprintf(`{"mcpServers":{
		"files":{"command":%q,"args":[%q],"allow":["read_text_file"]},
		"everything":{"command":%q,"env":{"OWN":"mine"},"allow":["get-env"]}}}`,
		agentNodeProgram(t, "mcp-server-filesystem"), filepath.Dir(file), agentNodeProgram(t, "mcp-server-everything")))
	const key = "sk-not-for-tools"
	server := testkit.Serve(t, []string{"HOLDFAST_AGENT_KEY=" + key}, "--agent", "openai", "--agent-url", url+"/v1", "--model", "m", "--mcp", tools)
	holds := func(when, want string) {
		t.Helper()
		if got, _ := os.ReadFile(file); string(got) != want {
			t.Errorf("%s, the file holds %q, want %q", when, got, want)
		}
	}

	c := agentOpen(t, server)
	c.prompt("r1", "read")
	c.expect("r1", "[read_text_file completed: count:]Done. run.completed")
	c.prompt("r2", "edit") // Each time that it runs, it adds an I.
	id := c.asked("r2")
	server.Kill()
	server.Start()
	holds("before the approval", "count:")
	c = agentOpen(t, server)
	c.approve(id, true)
	c.expect("r2", "[edit_file completed: …]Done. run.completed")
	c.approve(id, true)

	c.prompt("r3", "write")
	c.approve(c.asked("r3"), false)
	c.expect("r3", "[write_file denied: …]Done. run.completed")
	c.prompt("r4", "env")
	c.expect("r4", `[get-env completed: …"OWN": "mine"…]Done. run.completed`)
	server.Stop()
	holds("in the end", "count:I")
	if _, err := os.Stat(other); !os.IsNotExist(err) {
		t.Errorf("the denied write happened: %v", err)
	}
	if log, _ := json.Marshal(c.Events); strings.Contains(string(log)+server.Log(), key) {
		t.Error("a tool or a log has the agent's key")
	}
}

func TestAgentKeyGoesOnlyWhereItIsMeantTo(t *testing.T) {
	t.Parallel()
	headers := make(chan http.Header, 1)
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		headers <- r.Header
		openaitest.Paced(w, r)
	}))
	defer mock.Close()
	env := []string{"OPENAI_API_KEY=vendor", "OPENAI_ORG_ID=vendor", "ANTHROPIC_API_KEY=vendor", "ANTHROPIC_AUTH_TOKEN=vendor"}
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"--agent", "openai"}, ""},
		{[]string{"--agent", "anthropic"}, ""},
		{[]string{"--agent", "openai", "--agent-key-file", agentFile(t, "key", "\uFEFFown\r\n")}, "Bearer own"},
	} {
		chat := agentOpen(t, testkit.Serve(t, env, append(c.args, "--agent-url", mock.URL, "--model", "m", "--agent-attempts", "1")...))
		chat.prompt("r", "hi")
		chat.ended("r")
		if got := <-headers; got.Get("Authorization") != c.want || strings.Contains(fmt.Sprint(got), "vendor") {
			t.Errorf("%v: sent %v", c.args, got)
		}
	}
}

func TestAgentFlagsThatCannotWorkStopTheStart(t *testing.T) {
	t.Parallel()
	const model = "--agent openai --agent-url http://127.0.0.1/v1 --model m "
	unshared := agentFile(t, "mcp.json", `{"mcpServers":{"files":{"command":"true"}}}`)
	for args, want := range map[string]string{
		"--agent openai":              "needs --model",
		"--agent openai --model m":    "set HOLDFAST_AGENT_KEY or OPENAI_API_KEY",
		"--agent anthropic --model m": "set HOLDFAST_AGENT_KEY or ANTHROPIC_API_KEY",
		"--agent agui":                "needs --agent-url",
		"--model m":                   "add --agent",
		"--agent agui --agent-url localhost:8000/?key=hunter22": "must begin with http://",
		model + "--agent-params {temperature:0}":                "must be a JSON object",
		model + "--agent-key-file hunter22":                     "cannot read --agent-key-file",
		model + "--context-tokens 0":                            "above zero",
		model + "--mcp missing.json":                            "missing.json",
		model + "--mcp " + unshared:                             `add "shared": true`,
	} {
		env := []string{"OPENAI_API_KEY=", "ANTHROPIC_API_KEY=", "HOLDFAST_JWT_SECRET=" + strings.Repeat("0123456789abcdef", 3)}
		_, stderr, code := testkit.Run(t, env, strings.Fields("serve --listen 127.0.0.1:0 --store memory "+args)...)
		if code == 0 || !strings.Contains(stderr, want) || strings.Contains(stderr, "hunter22") {
			t.Errorf("%s: exit code %d, and %q; want %q", args, code, stderr, want)
		}
	}
}
