//go:build unix

package mcp_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/mcp"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"
)

// The test binary also plays a stdio server, and a host of one.
func TestMain(m *testing.M) {
	switch os.Getenv("MCP_TEST_ROLE") {
	case "server":
		_ = testServer().Run(context.Background(), &sdk.StdioTransport{})
	case "unruly":
		serveUnrulyStdio(os.Getenv("MCP_TEST_HABIT"))
	case "host":
		if _, err := mcp.Start(context.Background(), []mcp.Server{stubborn(os.Getenv("MCP_TEST_FIFO"))}, mcp.Options{}); err != nil {
			panic(err)
		}
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	default:
		goleak.VerifyTestMain(m)
	}
}

func testServer() *sdk.Server {
	server := sdk.NewServer(&sdk.Implementation{Name: "test"}, nil)
	for name, run := range map[string]func(context.Context) (string, error){
		"env":      func(context.Context) (string, error) { return strings.Join(os.Environ(), " "), nil },
		"dotted.1": func(context.Context) (string, error) { return "", errors.New("no such row") },
		"big":      func(context.Context) (string, error) { return strings.Repeat("x", 17<<20), nil },
		"wait":     func(ctx context.Context) (string, error) { <-ctx.Done(); return "", nil },
		"die":      func(context.Context) (string, error) { return "", syscall.Kill(os.Getpid(), syscall.SIGKILL) },
	} {
		tool := &sdk.Tool{Name: name, Annotations: &sdk.ToolAnnotations{ReadOnlyHint: true}}
		sdk.AddTool(server, tool, func(ctx context.Context, _ *sdk.CallToolRequest, _ struct{}) (*sdk.CallToolResult, any, error) {
			text, err := run(ctx)
			return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}}, nil, err
		})
	}
	return server
}

func stdio(name string) mcp.Server {
	return mcp.Server{Name: name, Command: os.Args[0], Env: map[string]string{"MCP_TEST_ROLE": "server", "NAME": name, "GORACE": "atexit_sleep_ms=0"}}
}

// stubborn is a server with a child that ignores its input and SIGTERM, and holds the FIFO open.
func stubborn(fifo string) mcp.Server {
	server := stdio("stubborn")
	server.Command, server.Args = "sh", []string{"-c", `(trap '' TERM; exec sleep 120 >"$1" 2>&1) & exec "$0"`, os.Args[0], fifo}
	return server
}

func start(t *testing.T, servers ...mcp.Server) *mcp.Toolbox {
	box, err := mcp.Start(t.Context(), servers, mcp.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(box.Close)
	return box
}

func call(ctx context.Context, box *mcp.Toolbox, name string) string {
	return callWith(ctx, box, name, struct{}{})
}

func callWith(ctx context.Context, box *mcp.Toolbox, name string, args any) string {
	tools := box.Current()
	i := slices.IndexFunc(tools, func(tool runtime.Tool) bool { return tool.Name == name })
	if i < 0 {
		return "no tool " + name
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	encoded, _ := json.Marshal(args)
	result, err := tools[i].Run(ctx, runtime.Invocation{Args: encoded})
	if err != nil {
		return "error: " + err.Error()
	}
	if raw, ok := result.(json.RawMessage); ok {
		return string(raw)
	}
	return fmt.Sprint(result)
}

// patience is far more than anything here takes.
const patience = 2 * time.Minute

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never: %s", what)
		}
	}
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%q is not in %.500q", want, got)
	}
}

func TestToolsStayApartAndNeedApprovalUnlessNamed(t *testing.T) {
	t.Setenv("HOLDFAST_AGENT_KEY", "ours")
	t.Setenv("OPENAI_API_KEY", "ours")
	first, second := stdio("a b"), stdio("a.b")
	first.Allow = []string{"env", "*"}
	box := start(t, first, second)
	var free []string
	for _, tool := range box.Tools {
		if !tool.NeedsApproval {
			free = append(free, tool.Name)
		}
	}
	if !slices.Equal(free, []string{"a_b__env"}) || len(box.Tools) != 10 {
		t.Errorf("of %d tools, %q need no approval", len(box.Tools), free)
	}
	expect(t, call(t.Context(), box, "a_b__env_2"), "NAME=a.b")
	env := call(t.Context(), box, "a_b__env")
	expect(t, env, "NAME=a b")
	expect(t, env, "PATH=")
	if strings.Contains(env, "=ours") {
		t.Error("a child has our keys")
	}
}

func TestDeadServerIsStartedAgain(t *testing.T) {
	t.Parallel()
	box := start(t, stdio("s"))
	expect(t, call(t.Context(), box, "dotted_1"), "error: no such row")
	for range 3 {
		expect(t, call(t.Context(), box, "die"), "may or may not have taken effect")
		expect(t, call(t.Context(), box, "env"), "NAME=s")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	expect(t, call(ctx, box, "wait"), "deadline")
	box.Close()
	expect(t, call(t.Context(), box, "env"), "did not run")
}

func TestResultPastTheSDKsLimitArrives(t *testing.T) {
	t.Parallel()
	if got := call(t.Context(), start(t, stdio("s")), "big"); len(got) != 17<<20 {
		t.Errorf("got %.200s", got)
	}
}

func TestNoChildOutlivesUs(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"close", "kill -9"} {
		fifo := filepath.Join(t.TempDir(), "fifo")
		if err := syscall.Mkfifo(fifo, 0o600); err != nil {
			t.Fatal(err)
		}
		// Reading the FIFO ends when the grandchild does.
		opened, ended := make(chan struct{}), make(chan struct{})
		go func() {
			defer close(ended)
			file, _ := os.Open(fifo)
			close(opened)
			_, _ = io.Copy(io.Discard, file)
			_ = file.Close()
		}()
		if how == "close" {
			box := start(t, stubborn(fifo))
			<-opened
			box.Close()
		} else {
			host := exec.CommandContext(t.Context(), os.Args[0])
			host.Env = append(os.Environ(), "MCP_TEST_ROLE=host", "MCP_TEST_FIFO="+fifo)
			expect(t, fmt.Sprint(host.Run()), "killed")
		}
		select {
		case <-ended:
		case <-time.After(time.Minute):
			t.Fatalf("after %s, a grandchild lives on", how)
		}
	}
}

func TestHTTPServerThatRestartsIsJoinedAgain(t *testing.T) {
	t.Parallel()
	var current atomic.Pointer[sdk.StreamableHTTPHandler]
	restart := func() {
		server := testServer()
		current.Store(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil))
		t.Cleanup(func() {
			for session := range server.Sessions() {
				_ = session.Close()
			}
		})
	}
	restart()
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer right" {
			http.Error(w, "refused "+r.Header.Get("Authorization"), http.StatusUnauthorized)
			return
		}
		current.Load().ServeHTTP(w, r)
	}))
	t.Cleanup(web.Close)
	box := start(t, mcp.Server{Name: "web", URL: web.URL, Headers: map[string]string{"Authorization": "Bearer right"}})
	expect(t, call(t.Context(), box, "env"), "PATH=")
	restart()
	expect(t, call(t.Context(), box, "env"), "PATH=")

	for want, server := range map[string]mcp.Server{
		"Unauthorized":          {URL: web.URL + "?key=hunter22", Headers: map[string]string{"Authorization": "Bearer hunter22"}},
		"not found":             {Command: "no-such-mcp-server"},
		"bad token: [redacted]": {Command: "sh", Args: []string{"-c", "echo bad token: $T >&2"}, Env: map[string]string{"T": "hunter22"}},
	} {
		server.Name = "broken"
		_, err := mcp.Start(t.Context(), []mcp.Server{stdio("good"), server}, mcp.Options{})
		expect(t, fmt.Sprint(err), `MCP server "broken" did not start`)
		expect(t, fmt.Sprint(err), want)
		if strings.Contains(fmt.Sprint(err), "hunter22") {
			t.Errorf("the error shows a secret: %v", err)
		}
	}
}

func TestToolsThatTheFileTurnsOffAreNotOffered(t *testing.T) {
	t.Parallel()
	listed, err := read(t, `{"mcpServers": {"s": {"command": "a", "includeTools": ["env", "die", "big"], "disabledTools": ["die"], "excludeTools": ["big"]}}}`)
	if err != nil {
		t.Fatal(err)
	}
	server := stdio("s")
	server.Include, server.Exclude = listed[0].Include, listed[0].Exclude
	if tools := start(t, server).Tools; len(tools) != 1 || tools[0].Name != "env" {
		t.Errorf("got %d tools, want only env", len(tools))
	}
}

func TestSecretsInArgumentsAreNotRepeated(t *testing.T) {
	t.Parallel()
	_, err := mcp.Start(t.Context(), []mcp.Server{{Name: "s", Command: "sh", Args: []string{
		"-c", `echo bad usage: "$@" >&2`, "sh", "--api-key", "hunter21", "--token=hunter22", "Authorization: Bearer hunter23", "postgres://me:hunter24@db/notes",
	}}}, mcp.Options{})
	expect(t, fmt.Sprint(err), "bad usage")
	if strings.Contains(fmt.Sprint(err), "hunter") {
		t.Error(err)
	}
}
