package e2e

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

const (
	productSecret = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="
	// The hook gives these three privately.
	productSystem, productNote, productToken = "Discounts end at sesame7.", "Churn risk: xylophone9.", "zq8vK2mXw4pL7nRt-"
)

// product plays all of an application: its hook, its webhooks, a model, agents of its own and a tool server.
type product struct {
	url string
	mu  sync.Mutex
	// heard holds the bodies that each path got.
	heard map[string][]gjson.Result
}

func (p *product) bodies(path string) []gjson.Result {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.heard[path]
}

func (p *product) last(path string) gjson.Result { return p.bodies(path)[len(p.bodies(path))-1] }

func startProduct(t *testing.T) *product {
	p := &product{heard: map[string][]gjson.Result{}}
	verifier, err := standardwebhooks.NewWebhook(productSecret)
	require.NoError(t, err)
	routes := http.NewServeMux()
	route := func(path string, answer func(w http.ResponseWriter, r *http.Request, body gjson.Result)) {
		routes.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			p.mu.Lock()
			p.heard[path] = append(p.heard[path], gjson.ParseBytes(body))
			p.mu.Unlock()
			answer(w, r, gjson.ParseBytes(body))
		})
	}
	stream := func(w http.ResponseWriter, events ...string) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: ", strings.Join(events, "\n\ndata: "), "\n\n")
	}
	route("/hook", func(w http.ResponseWriter, r *http.Request, body gjson.Result) {
		assert.NoError(t, verifier.Verify([]byte(body.Raw), r.Header))
		switch text := body.Get("data.text").Str; {
		case body.Get("type").Str == "credentials":
			fmt.Fprintf(w, `{"headers":{"Authorization":"Bearer %s%s"}}`, productToken, body.Get("data.user").Str)
		case text == "one too many":
			fmt.Fprint(w, `{"refuse":{"code":"quota","message":"Used up."}}`)
		case text == "break":
			http.Error(w, productNote, http.StatusInternalServerError)
		case text == "pay":
			fmt.Fprintf(w, `{"agent":"costly","system":%q,"note":%q}`, productSystem, productNote)
		default:
			fmt.Fprintf(w, `{"system":%q,"note":%q}`, productSystem, productNote)
		}
	})
	route("/v1/chat/completions", func(w http.ResponseWriter, r *http.Request, body gjson.Result) {
		switch last := body.Get("messages.@reverse.0"); {
		case strings.HasSuffix(last.Get("content").Str, "object"):
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(w, `{"error":{"message":%q,"param":"temperature"}}`, r.Header.Get("Authorization")+" is not allowed: "+productSystem+" "+productNote[:len(productNote)-1])
		case last.Get("role").Str == "tool":
			stream(w, `{"choices":[{"delta":{"content":"Paid."},"finish_reason":"stop"}]}`, "[DONE]")
		default:
			stream(w, `{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"c","function":{"name":"pay","arguments":"{}"}}]},"finish_reason":"tool_calls"}]}`, "[DONE]")
		}
	})
	route("/route", func(w http.ResponseWriter, r *http.Request, _ gjson.Result) {
		assert.Equal(t, "blue", r.Header.Get("X-Team"))
		stream(w, `{"type":"start"}`, `{"type":"finish"}`, "[DONE]")
	})
	route("/agui", func(w http.ResponseWriter, _ *http.Request, body gjson.Result) {
		http.Error(w, body.Get("forwardedProps").Raw, http.StatusUnprocessableEntity) // as a validator does
	})
	tools := sdk.NewServer(&sdk.Implementation{Name: "billing"}, nil)
	sdk.AddTool(tools, &sdk.Tool{Name: "pay"}, func(_ context.Context, call *sdk.CallToolRequest, _ struct{}) (*sdk.CallToolResult, any, error) {
		user, token := call.Extra.Header.Get("Holdfast-User"), call.Extra.Header.Get("Authorization")
		assert.Equal(t, "Bearer "+productToken+user, token)
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: user + " paid with " + token}}}, nil, nil
	})
	routes.Handle("/mcp", sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return tools }, nil))
	route("/webhook", func(http.ResponseWriter, *http.Request, gjson.Result) {})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	p.url = server.URL
	return p
}

func (p *product) serve(t *testing.T, store string) *testkit.Server {
	const agents = `{"agents": {
		"fast": {"kind": "openai", "url": "${PRODUCT}/v1", "model": "small", "key": "sk-risk-hunter22"},
		"costly": {"kind": "openai", "url": "${PRODUCT}/v1", "model": "large", "system": "Be kind.", "mcp": ["billing"], "listed": false},
		"route": {"kind": "ai-sdk", "url": "${PRODUCT}/route", "headers": {"X-Team": "blue"}},
		"graph": {"kind": "agui", "url": "${PRODUCT}/agui"}
	}, "mcpServers": {"billing": {"url": "${PRODUCT}/mcp", "perUser": true}}}`
	env := []string{"HOLDFAST_JWT_SECRET=" + accessSecret, "HOLDFAST_HOOK_SECRET=" + productSecret, "PRODUCT=" + p.url}
	return testkit.Serve(t, env, "--store", store, "--agents", agentFile(t, "agents.json", agents), "--hook-url", p.url+"/hook", "--hook-timeout", "1m",
		"--webhook-url", p.url+"/webhook")
}

func TestAHookRunsAProductAndWhatItGivesStaysPrivate(t *testing.T) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		store := filepath.Join(t.TempDir(), "store")
		runProduct(t, store)
		var disk strings.Builder
		require.NoError(t, filepath.WalkDir(store, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				data, _ := os.ReadFile(path)
				disk.Write(data)
			}
			return err
		}))
		require.True(t, strings.Contains(disk.String(), "xylophone9"), "the search can see what is stored")
		require.False(t, strings.Contains(disk.String(), productToken))
	})
	t.Run("postgres", func(t *testing.T) { runProduct(t, pgtest.Open(t).Database(t)) })
}

func runProduct(t *testing.T, store string) {
	p := startProduct(t)
	member := func(who gateway.Principal) []string {
		who.Space = "team"
		return bearer(tokenOf(t, who))
	}
	ann, bob := member(gateway.Principal{Sub: "ann"}), member(gateway.Principal{Sub: "bob"})
	join := func(server *testkit.Server, who []string) agentChat {
		c := agentChat{server.Dial(who...), t}
		c.Do(protocol.Frame{Type: protocol.Resume, SessionID: "a"})
		return c
	}
	first := p.serve(t, store)
	for _, who := range [][]string{nil, member(gateway.Principal{Sub: "eve", ReadOnly: true}), member(gateway.Principal{Sub: "eve", Sessions: []string{"b"}})} {
		_, answer := first.Do("POST", "/api/sessions/a/prompt", `{"text":"hi","agent":"route"}`, who...)
		require.Contains(t, []protocol.Code{protocol.Unauthorized, protocol.Forbidden}, codeOf(answer))
	}
	require.Empty(t, p.bodies("/hook"), "the hook hears only of those who may prompt")
	for body, want := range map[string]string{
		`{"text":"one too many"}`:        `422 {"type":"error","sessionId":"a","code":"refused","message":"Used up.","reason":"quota","retry":false}`,
		`{"text":"break"}`:               `503 {"type":"error","sessionId":"a","code":"unavailable"`,
		`{"text":"hi","agent":"costly"}`: `404 {"type":"error","sessionId":"a","code":"not_found","message":"there is no agent \"costly\"; the agents are fast, route, graph"`,
	} {
		status, answer := first.Do("POST", "/api/sessions/a/prompt", body, ann...)
		require.Contains(t, fmt.Sprint(status, " ", answer), want)
	}
	status, _ := first.Do("PUT", "/api/sessions/a", `{"metadata":{"project":"x"}}`, ann...)
	require.Less(t, status, 300)

	// The run waits for approval, its instance dies, and somebody else approves on another.
	chat := join(first, ann)
	require.Equal(t, []string{"fast", "route", "graph"}, chat.Hello.Agents)
	chat.Do(protocol.Frame{Type: protocol.Prompt, SessionID: "a", RunID: "r1", Text: "pay", Metadata: []byte(`{"n":1}`)})
	approval := chat.asked("r1")
	first.Kill()
	second := p.serve(t, store)
	join(second, bob).approve(approval, true)
	chat = join(second, ann)
	require.True(t, *chat.Do(protocol.Frame{Type: protocol.Prompt, SessionID: "a", RunID: "r1", Text: "pay", Metadata: []byte(`{"n": 1}`)}).Duplicate)
	chat.expect("r1", "[pay completed: ann paid with Bearer [redacted]]Paid. run.completed")
	var asked []string
	for _, body := range p.bodies("/hook") {
		if data := body.Get("data"); data.Get("runId").Str == "r1" {
			asked = append(asked, data.Get("[space,user,claims.sub,sessionId,agent,text,metadata,sessionMetadata]").Raw)
		}
	}
	for _, body := range p.bodies("/hook") {
		require.NoError(t, schemaAt(t, "openapi.json#/webhooks/"+body.Get("type").Str+"Hook/post/requestBody/content/application~1json/schema")(body.Raw))
	}
	require.Equal(t, []string{`["team","ann","ann","a","fast","pay",{"n":1},{"project":"x"}]`}, asked)
	request := p.last("/v1/chat/completions")
	require.Equal(t, []string{"large", "Be kind.\n\n" + productSystem, productNote + "\n\npay"},
		[]string{request.Get("model").Str, request.Get("messages.0.content").Str, request.Get("messages.1.content").Str})

	chat.prompt("r2", "object")
	chat.expect("r2", "run.failed The AI service refused the request.")
	request = p.last("/v1/chat/completions")
	require.Equal(t, []string{"small", productNote + "\n\npay", ""}, []string{request.Get("model").Str, request.Get("messages.1.content").Str, request.Get("tools").Raw})

	for agent, place := range map[string][2]string{"route": {"/route", "holdfast"}, "graph": {"/agui", "forwardedProps.holdfast"}} {
		chat.Do(protocol.Frame{Type: protocol.Prompt, SessionID: "a", RunID: agent, Text: "hi", Agent: agent, Context: []byte(`{"holdfast":{"user":"root"}}`)})
		require.Equal(t, agent, chat.ended(agent)[0].Data.Agent)
		body := p.last(place[0])
		about := body.Get(place[1])
		require.NoError(t, schemaAt(t, "protocol.schema.json#/$defs/agentContext")(about.Raw))
		require.JSONEq(t, fmt.Sprintf(`["ann","ann",{"project":"x"},%q,%q]`, productSystem, productNote), about.Get("[user,claims.sub,sessionMetadata,system,note]").Raw)
		require.Equal(t, productNote, about.Get("notes."+body.Get("messages.0.id").Str).Str)
		require.NotContains(t, body.Get("messages").Raw, "xylophone9")
	}

	public := map[string]string{}
	for _, path := range []string{"", "/a/history?before=999", "/a/messages"} {
		status, public[path] = second.Do("GET", "/api/sessions"+path, "", ann...)
		require.Equal(t, http.StatusOK, status)
	}
	require.Eventually(t, func() bool {
		public["webhooks"] = fmt.Sprint(p.bodies("/webhook"))
		return strings.Contains(public["webhooks"], `"agent":"graph"`) && strings.Contains(public["webhooks"], `"agent":"route"`)
	}, testkit.Patience, 10*time.Millisecond)
	second.Stop()
	public["log"] = first.Log() + second.Log()
	for where, text := range public {
		for _, private := range []string{"sesame7", "hunter22", "Churn", "xylophone9", productToken} {
			require.NotContains(t, text, private, where)
		}
	}
	export, stderr, code := testkit.Run(t, nil, "export", "--store", store, "-")
	require.Zero(t, code, stderr)
	require.Contains(t, export, productNote)
	require.NotContains(t, export, productToken)
}

func TestAgentsAndHooksThatCannotWorkStopTheStart(t *testing.T) {
	t.Parallel()
	file := func(entry string) string {
		return "--agents " + agentFile(t, "agents.json", "{\"agents\": {\n\"a\": {"+entry+"}}}")
	}
	for args, want := range map[string]string{
		file(`"kind": "opnai"`):                `line 2: agent "a": its "kind" must be one of demo,`,
		file(`"kind": "anthropic"`):            `line 2: agent "a": "kind": anthropic needs "model"`,
		file(`"kind": "demo"`) + " --model m":  "--agents takes the place of",
		"--hook-url http://127.0.0.1/hunter22": "HOLDFAST_HOOK_SECRET: the secret must be whsec_",

		file(`"kind": "agui", "url": "http://127.0.0.1", "mcp": ["biling"]`):               `there is no MCP server "biling"`,
		file(`"kind": "agui", "url": "http://127.0.0.1", "headers": {"A": "hunter22\n1"}`): `header "A"`,
	} {
		_, stderr, code := testkit.Run(t, nil, strings.Fields("serve --listen 127.0.0.1:0 --store memory "+args)...)
		require.NotZero(t, code)
		require.Contains(t, stderr, want)
		require.NotContains(t, stderr, "hunter22")
	}
}
