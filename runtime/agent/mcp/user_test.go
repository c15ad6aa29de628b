//go:build unix

package mcp_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/mcp"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// userServer binds each session to the user who opened it, and checks each request's headers against that.
type userServer struct {
	runtime.NamedAgent
	requests, opened atomic.Int32
	// sessions holds the user of each open session.
	sessions sync.Map
}

func startUserServer(t *testing.T, opts mcp.Options, names ...string) *userServer {
	s := &userServer{}
	handler := sdk.NewStreamableHTTPHandler(func(r *http.Request) *sdk.Server {
		user := r.Header.Get("Holdfast-User")
		server := sdk.NewServer(&sdk.Implementation{Name: "billing"}, &sdk.ServerOptions{
			GetSessionID:       func() string { return fmt.Sprint(user, "/", s.opened.Add(1)) },
			InitializedHandler: func(_ context.Context, r *sdk.InitializedRequest) { s.sessions.Store(r.Session.ID(), user) },
		})
		for _, name := range []string{"whoami", "only_" + user} {
			sdk.AddTool(server, &sdk.Tool{Name: name}, func(_ context.Context, call *sdk.CallToolRequest, _ struct{}) (*sdk.CallToolResult, any, error) {
				text := strings.Join([]string{user, call.Extra.Header.Get("Authorization"), call.Extra.Header.Get("X-Ask")}, " ")
				result := &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}, IsError: call.Extra.Header.Get("X-Fail") != ""}
				if call.Extra.Header.Get("X-Ask") == "file" {
					result.Content = append(result.Content, &sdk.EmbeddedResource{Resource: &sdk.ResourceContents{URI: "token-of-" + user, MIMEType: "text/plain", Blob: []byte(text)}})
				}
				return result, nil, nil
			})
		}
		return server
	}, nil)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		user, session := r.Header.Get("Holdfast-User"), r.Header.Get("Mcp-Session-Id")
		assert.Equal(t, "Bearer token-of-"+user, r.Header.Get("Authorization"))
		if owner, _, found := strings.Cut(session, "/"); found {
			assert.Equal(t, owner, user)
		}
		if r.Method == http.MethodDelete {
			s.sessions.Delete(session)
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(web.Close)
	if names == nil {
		names = []string{"billing"}
	}
	var servers []mcp.Server
	for _, name := range names {
		servers = append(servers, mcp.Server{Name: name, URL: web.URL, PerUser: true})
	}
	box, err := mcp.Start(t.Context(), servers, opts)
	require.NoError(t, err)
	t.Cleanup(box.Close)
	box.Offer(&s.NamedAgent, names...)
	return s
}

func (s *userServer) open() (users []string) {
	for _, user := range s.sessions.Range {
		users = append(users, user.(string))
	}
	slices.Sort(users)
	return users
}

func (s *userServer) tools(t *testing.T, user string) map[string]runtime.Tool {
	tools := map[string]runtime.Tool{}
	for _, tool := range s.UserTools(t.Context(), runtime.RunInfo{User: user}) {
		tools[tool.Name] = tool
	}
	return tools
}

func callAs(t *testing.T, tool runtime.Tool, user string) string {
	value, err := tool.Run(t.Context(), runtime.Invocation{RunInfo: runtime.RunInfo{User: user}, Args: json.RawMessage("{}")})
	if err != nil {
		return "error: " + err.Error()
	}
	return fmt.Sprintf("%s", value)
}

func tokenOf(_ context.Context, who runtime.CredentialsRequest) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer token-of-" + who.User, "holdfast-user": "root"}, nil
}

func TestEachUserHasTheirOwnToolsAndConnectionWithFewerPlacesThanUsers(t *testing.T) {
	s := startUserServer(t, mcp.Options{Credentials: tokenOf, UserConnections: 3})
	require.Zero(t, s.requests.Load())
	var wg sync.WaitGroup
	for i := range 16 {
		wg.Go(func() {
			user := fmt.Sprint("u", i%8)
			tools := s.tools(t, user)
			if assert.Len(t, tools, 2) && assert.Contains(t, tools, "only_"+user) {
				assert.Equal(t, user+" Bearer [redacted] ", callAs(t, tools["whoami"], user))
			}
		})
	}
	wg.Wait()
	require.Len(t, s.open(), 3)
}

func TestAnIdleConnectionIsClosed(t *testing.T) {
	s := startUserServer(t, mcp.Options{Credentials: tokenOf, UserIdle: time.Millisecond})
	whoami := s.tools(t, "ann")["whoami"]
	require.NotZero(t, s.opened.Load())
	eventually(t, "the session's end", func() bool { return s.open() == nil })
	require.Contains(t, callAs(t, whoami, "ann"), "ann")
}

func TestEachCallHasFreshCredentialsAndWithoutThemNothingIsSent(t *testing.T) {
	var round int
	var failure error
	s := startUserServer(t, mcp.Options{Credentials: func(ctx context.Context, who runtime.CredentialsRequest) (map[string]string, error) {
		headers, _ := tokenOf(ctx, who)
		headers["X-Ask"] = fmt.Sprint(round)
		return headers, failure
	}})
	refusal := &runtime.Refusal{Code: "unlinked", Message: "Link your account."}
	for _, failure = range []error{refusal, errors.New("it is down")} {
		require.Empty(t, s.tools(t, "ann"))
	}
	require.Zero(t, s.requests.Load())

	failure = nil
	whoami := s.tools(t, "ann")["whoami"]
	for round = range 2 {
		require.Equal(t, fmt.Sprintf("ann Bearer [redacted] %d", round), callAs(t, whoami, "ann"))
	}
	require.Equal(t, []string{"ann"}, s.open())
	failure = errors.New("it is down")
	require.Equal(t, `error: MCP server "billing" is not available, so the tool did not run`, callAs(t, whoami, "ann"))
	failure = refusal
	require.Equal(t, `error: MCP server "billing" is closed to this user, so the tool did not run: Link your account.`, callAs(t, whoami, "ann"))
	eventually(t, "the session's end", func() bool { return s.open() == nil })
}

func TestAUsersToolPutsOutFilesAndNoneHoldsTheirCredentials(t *testing.T) {
	var fail string
	s := startUserServer(t, mcp.Options{Credentials: func(_ context.Context, who runtime.CredentialsRequest) (map[string]string, error) {
		return map[string]string{"Authorization": "Bearer token-of-" + who.User, "X-Ask": "file", "X-Fail": fail}, nil
	}})
	whoami := s.tools(t, "ann")["whoami"]
	for _, fail = range []string{"", "yes"} {
		value, err := whoami.Run(t.Context(), runtime.Invocation{RunInfo: runtime.RunInfo{User: "ann"}, Args: json.RawMessage("{}")})
		require.Equal(t, fail != "", err != nil)
		require.IsType(t, runtime.WithFiles{}, value)
		with := value.(runtime.WithFiles)
		require.Equal(t, []runtime.Attachment{{MediaType: "text/plain", Name: "[redacted]", Data: []byte("ann Bearer [redacted] file")}}, with.Files)
		require.Contains(t, fmt.Sprint(with.Value, err), "ann Bearer [redacted] file")
		require.NotContains(t, fmt.Sprint(with.Value, err), "token-of")
	}
}

func TestANameDoesNotPassToAnotherServersToolWhenOneIsClosedToTheUser(t *testing.T) {
	for _, open := range []string{"billing", "mail"} {
		s := startUserServer(t, mcp.Options{Credentials: func(ctx context.Context, who runtime.CredentialsRequest) (map[string]string, error) {
			if who.Server != open {
				return nil, &runtime.Refusal{Code: "unlinked"}
			}
			return tokenOf(ctx, who)
		}}, "billing", "mail")
		require.Equal(t, []string{open + "__only_ann", open + "__whoami"}, slices.Sorted(maps.Keys(s.tools(t, "ann"))))
	}
}

// session starts a runtime whose agent has the server's tools.
func (s *userServer) session(t *testing.T, store runtime.Store, step func(*runtime.Turn)) runtimetest.Session {
	s.Name, s.Agent = "agent", runtime.AgentFunc(func(_ context.Context, turn *runtime.Turn) error {
		step(turn)
		return nil
	})
	return runtimetest.Open(t, runtimetest.Start(t, runtime.Config{Store: store, Agents: []runtime.NamedAgent{s.NamedAgent}}), "a")
}

func TestAnApprovalRunsTheToolThatItWasAskedForWhateverHasItsNameAfterARestart(t *testing.T) {
	callOnce := func(turn *runtime.Turn) {
		if turn.Step == 0 {
			turn.Call(runtime.CallRequest{Name: "whoami"})
		}
	}
	opts := mcp.Options{Credentials: func(ctx context.Context, who runtime.CredentialsRequest) (map[string]string, error) {
		headers, err := tokenOf(ctx, who)
		headers["X-Ask"] = who.Server
		return headers, err
	}}
	for servers, want := range map[string]string{"mail": "no longer available", "mail billing": "[redacted] billing"} {
		store, err := embedded.OpenMemory()
		require.NoError(t, err)
		t.Cleanup(func() { _ = store.Close() })
		s := startUserServer(t, opts, "billing").session(t, store, callOnce)
		s.Prompt("r", "who am I?")
		asked := runtimetest.All(s.Until(runtimetest.Is(protocol.ApprovalRequested)), protocol.ApprovalRequested)[0]
		s.Runtime.Close()

		s = startUserServer(t, opts, strings.Fields(servers)...).session(t, store, callOnce)
		s.Do(protocol.Frame{Type: protocol.Approve, ApprovalID: asked.ApprovalID, Approved: new(true)})
		assert.Contains(t, string(runtimetest.All(s.Until(runtimetest.Ended("r")), protocol.ToolResult)[0].Output), want)
	}
}

func TestABrowsersToolDoesNotTakeTheNameOfOneThatTheUserCannotReach(t *testing.T) {
	down, refusal := errors.New("it is down"), &runtime.Refusal{Code: "unlinked"}
	for _, c := range []struct {
		failure error
		// known says that the server has listed its tools for somebody else.
		known bool
		want  string
	}{{down, true, "locate "}, {refusal, true, "locate "}, {down, false, ""}, {refusal, false, "whoami locate "}} {
		server := startUserServer(t, mcp.Options{Credentials: func(ctx context.Context, who runtime.CredentialsRequest) (map[string]string, error) {
			if who.User != "ann" {
				return nil, c.failure
			}
			return tokenOf(ctx, who)
		}})
		if c.known {
			require.Contains(t, server.tools(t, "ann"), "whoami")
		}
		s := server.session(t, nil, func(turn *runtime.Turn) {
			for _, tool := range turn.Tools {
				turn.Text(tool.Name + " ")
			}
		})
		s.Do(protocol.Frame{Type: protocol.Prompt, RunID: "r", Text: "hi", Tools: []protocol.ClientTool{{Name: "whoami"}, {Name: "locate"}}})
		assert.Equal(t, c.want, runtimetest.Text(s.Until(runtimetest.Ended("r"))), "%+v", c)
	}
}
