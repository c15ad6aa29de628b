//go:build unix

package mcp_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/agent/mcp"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
)

// fault is the arguments of the tool "bad". A layer in front of the real server answers it as they say.
type fault struct {
	Status int    `json:"status,omitempty"`
	Type   string `json:"type,omitempty"`
	// In Body, $ID is the call's id, $OTHER that of a call that waits, $DEEP a value nested 2,000 deep, and $FILL is Fill MiB of text.
	Body string `json:"body,omitempty"`
	Fill int    `json:"fill,omitempty"`
	// Cut breaks the connection after the body, and Hang keeps it open.
	Cut  bool `json:"cut,omitempty"`
	Hang bool `json:"hang,omitempty"`
}

func faultIn(request []byte) (f fault, ok bool) {
	params := gjson.GetBytes(request, "params")
	return f, params.Get("name").Str == "bad" && json.Unmarshal([]byte(params.Get("arguments").Raw), &f) == nil
}

func (f fault) write(w io.Writer, request []byte) {
	id := gjson.GetBytes(request, "id").Int()
	body := strings.NewReplacer("$ID", fmt.Sprint(id), "$OTHER", fmt.Sprint(id-3), "$DEEP", strings.Repeat("[", 2000)+strings.Repeat("]", 2000)).Replace(f.Body)
	before, after, _ := strings.Cut(body, "$FILL")
	_, _ = io.WriteString(w, before)
	piece := bytes.Repeat([]byte("x"), 1<<16)
	for range f.Fill * 16 {
		if _, err := w.Write(piece); err != nil {
			return
		}
	}
	_, _ = io.WriteString(w, after)
}

func addTool[In any](server *sdk.Server, name string, run func(context.Context, In) (string, error)) {
	sdk.AddTool(server, &sdk.Tool{Name: name}, func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, any, error) {
		text, err := run(ctx, in)
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}}, nil, err
	})
}

type userArgs struct {
	User int `json:"user"`
}

// sharedServer holds each call of "hold" until one of "release". "set" replaces its further tools.
func sharedServer(older bool) *sdk.Server {
	server := sdk.NewServer(&sdk.Implementation{Name: "shared"}, &sdk.ServerOptions{Instructions: "Hold first. " + strings.Repeat("é", 20_000)})
	if older {
		server.AddReceivingMiddleware(func(next sdk.MethodHandler) sdk.MethodHandler {
			return func(ctx context.Context, method string, req sdk.Request) (sdk.Result, error) {
				if method == "server/discover" {
					return nil, &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "unknown"}
				}
				return next(ctx, method, req)
			}
		})
	}
	var waiting atomic.Int64
	released := make(chan struct{})
	addTool(server, "hold", func(ctx context.Context, in userArgs) (string, error) {
		waiting.Add(1)
		defer waiting.Add(-1)
		select {
		case <-released:
		case <-ctx.Done():
		}
		return fmt.Sprint("for user ", in.User), nil
	})
	addTool(server, "waiting", func(context.Context, struct{}) (string, error) { return fmt.Sprint(waiting.Load()), nil })
	addTool(server, "release", func(context.Context, struct{}) (string, error) { close(released); return "", nil })
	addTool(server, "bad", func(context.Context, fault) (string, error) { return "", nil })
	addTool(server, "exit", func(context.Context, struct{}) (string, error) { os.Exit(1); return "", nil })
	var further []string
	addTool(server, "set", func(_ context.Context, in map[string][]string) (string, error) {
		server.RemoveTools(further...)
		further = in["names"]
		for _, name := range further {
			addTool(server, name, func(context.Context, struct{}) (string, error) { return os.Getenv("NAME") + " ran " + name, nil })
		}
		return "", nil
	})
	return server
}

// noisyOutput writes each message between two texts.
type noisyOutput struct {
	sync.Mutex
	before, after string
	indent        bool
}

func (o *noisyOutput) Close() error { return nil }

func (o *noisyOutput) Write(p []byte) (int, error) {
	o.Lock()
	defer o.Unlock()
	message := string(bytes.TrimSpace(p))
	if o.indent {
		message = strings.TrimSpace(gjson.Get(message, "@pretty").Raw)
	}
	_, err := fmt.Print(o.before, message, o.after, "\n")
	return len(p), err
}

// serveUnrulyStdio runs the shared server with a habit: a word below, or "BEFORE|AFTER" each message.
func serveUnrulyStdio(habit string) {
	out := &noisyOutput{indent: habit == "indents"}
	if before, after, ok := strings.Cut(habit, "|"); ok {
		out.before, out.after = before, after
	}
	requests, pass := io.Pipe()
	go func() {
		defer pass.Close()
		for lines := bufio.NewReader(os.Stdin); ; {
			line, err := lines.ReadBytes('\n')
			discover := gjson.GetBytes(line, "method").Str == "server/discover"
			if err != nil || discover && habit == "dies of discover" {
				return
			}
			f, bad := faultIn(line)
			out.Lock()
			if habit == "echoes" {
				fmt.Printf("received: %s%s", line, line)
			}
			if bad {
				f.write(os.Stdout, line)
			}
			out.Unlock()
			if !bad && (!discover || habit != "ignores discover") {
				_, _ = pass.Write(line)
			}
		}
	}()
	_ = sharedServer(habit != "newer").Run(context.Background(), &sdk.IOTransport{Reader: requests, Writer: out})
}

func unrulyStdio(name, habit string) mcp.Server {
	server := stdio(name)
	server.Env["MCP_TEST_ROLE"], server.Env["MCP_TEST_HABIT"] = "unruly", habit
	return server
}

// unrulyHTTP serves server. front, if not nil, sees each request first, and says whether it has answered.
func unrulyHTTP(t *testing.T, server *sdk.Server, opts *sdk.StreamableHTTPOptions, front func(http.ResponseWriter, *http.Request, []byte) bool) mcp.Server {
	handler := sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, opts)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if front != nil && front(w, r, body) {
			return
		}
		f, bad := faultIn(body)
		if !bad {
			handler.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", f.Type)
		w.Header().Set("Location", "http://localhost:1/private")
		w.WriteHeader(max(f.Status, http.StatusOK))
		f.write(w, body)
		_ = http.NewResponseController(w).Flush()
		if f.Hang {
			<-r.Context().Done()
		}
		if f.Cut {
			panic(http.ErrAbortHandler)
		}
	}))
	t.Cleanup(func() {
		for session := range server.Sessions() {
			_ = session.Close()
		}
		web.Close()
	})
	return mcp.Server{Name: "s", URL: web.URL}
}

// lockedLog collects a log.
type lockedLog struct {
	sync.Mutex
	text strings.Builder
}

func (l *lockedLog) Write(p []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(p)
}

func (l *lockedLog) String() string {
	l.Lock()
	defer l.Unlock()
	return l.text.String()
}

func pingClient(server *sdk.Server) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for session := range server.Sessions() {
		if session.InitializeParams() != nil {
			return session.Ping(ctx, nil)
		}
	}
	return io.EOF
}
