//go:build unix

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// failoverWorld is two instances on a pair of databases, with a model and tools that remember what they did.
//
// The model numbers its calls. To the prompt "N TOOL" it writes N tokens that each bear the number,
// and asks for the tool, if one is named, with the number as its ticket. Only "pay" needs approval.
type failoverWorld struct {
	*pgtest.Pair
	servers [2]*testkit.Server
	links   [2]*pgtest.Link

	mu      sync.Mutex
	written []string       // by the number of the model call
	ran     map[string]int // by tool and arguments
}

func newFailoverWorld(t *testing.T, pair *pgtest.Pair, args ...string) *failoverWorld {
	w := &failoverWorld{Pair: pair, ran: map[string]int{}}
	tools := mcp.NewServer(&mcp.Implementation{Name: "bank"}, nil)
	for _, name := range []string{"pay", "look"} {
		tools.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)}, w.tool)
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/v1/chat/completions", w.model)
	routes.Handle("/mcp", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, &mcp.StreamableHTTPOptions{Stateless: true}))
	upstream := httptest.NewServer(routes)
	t.Cleanup(upstream.Close)
	config := agentFile(t, "mcp.json", `{"mcpServers":{"bank":{"url":"`+upstream.URL+`/mcp","allow":["look"]}}}`)
	for i := range w.servers {
		w.links[i] = pgtest.NewLink(t, pair.Primary.URL())
		w.servers[i] = pgServe(t, w.links[i].URL, append(args, "--agent", "openai", "--agent-url", upstream.URL+"/v1", "--model", "m", "--mcp", config)...)
	}
	pair.CatchUp(t)
	return w
}

func (w *failoverWorld) model(out http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	last := gjson.GetBytes(body, "messages|@reverse|0")
	count, tool := 10, ""
	if prompt := last.Get("content").Str; last.Get("role").Str == "user" {
		_, _ = fmt.Sscan(prompt[strings.LastIndexByte(prompt, '\n')+1:], &count, &tool) // the tool may be left out
	}
	w.mu.Lock()
	number, tokens := len(w.written), make([]string, count)
	for i := range tokens {
		tokens[i] = fmt.Sprint(number, ":", i, " ")
	}
	w.written = append(w.written, strings.Join(tokens, ""))
	w.mu.Unlock()

	out.Header().Set("Content-Type", "text/event-stream")
	send := func(delta, finish string) error {
		_, _ = fmt.Fprintf(out, "data: {\"choices\":[{\"index\":0,\"delta\":%s,\"finish_reason\":%s}]}\n\n", delta, finish)
		return http.NewResponseController(out).Flush()
	}
	for _, token := range tokens {
		if time.Sleep(25 * time.Millisecond); send(`{"content":"`+token+`"}`, "null") != nil {
			return
		}
	}
	if tool == "" {
		_ = send(`{}`, `"stop"`)
	} else {
		_ = send(fmt.Sprintf(`{"tool_calls":[{"index":0,"id":"t%d","function":{"name":%q,"arguments":"{\"ticket\":%[1]d}"}}]}`, number, tool), `"tool_calls"`)
	}
	_, _ = io.WriteString(out, "data: [DONE]\n\n")
}

func (w *failoverWorld) tool(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	what := call.Params.Name + " " + gjson.GetBytes(call.Params.Arguments, "ticket").Raw
	w.mu.Lock()
	w.ran[what]++
	w.mu.Unlock()
	time.Sleep(100 * time.Millisecond)
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: what}}}, nil
}

// check holds a finished log against what the model wrote and the tools did.
func (w *failoverWorld) check(t *testing.T, events []protocol.Event) {
	t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	var log logcheck.Log
	require.NoError(t, log.Add(events...))
	require.NoError(t, log.Finished())
	texts, calls := map[string]string{}, map[string]string{}
	for _, e := range events {
		switch d := e.Data; {
		case e.Type == protocol.MessageDelta:
			texts[d.MessageID] += d.Text
		case e.Type == protocol.MessageCompleted && d.Status == protocol.Completed:
			first, _, _ := strings.Cut(texts[d.MessageID], ":")
			number, _ := strconv.Atoi(first)
			require.Equal(t, w.written[number], texts[d.MessageID], "a completed message is not what its model wrote")
		case e.Type == protocol.ToolCall:
			calls[d.CallID] = d.Name + " " + gjson.GetBytes(d.Args, "ticket").Raw
		case e.Type == protocol.ToolResult && d.Status == protocol.Completed:
			require.JSONEq(t, strconv.Quote(calls[d.CallID]), string(d.Output), "a call has the result of another")
		case e.Type == protocol.RunFailed:
			require.Equal(t, "crashed", d.Code, d.Message) // which lost leases on a slow machine can cause
		}
	}
}

// repeated gives the calls of a tool that ran more than once.
func (w *failoverWorld) repeated(tool string) (calls []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for what, n := range w.ran {
		if n > 1 && strings.HasPrefix(what, tool) {
			calls = append(calls, what)
		}
	}
	return calls
}
