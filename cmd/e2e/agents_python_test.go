//go:build agents

package e2e

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit/ownagent"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

// python gives the interpreter that has the frameworks, and turns off their telemetry.
func python(t *testing.T) string {
	for name, value := range map[string]string{
		"DO_NOT_TRACK": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false",
	} {
		t.Setenv(name, value)
	}
	path := os.Getenv("HOLDFAST_TEST_PYTHON")
	require.NotEmpty(t, path, "run these tests with make test-agents")
	return path
}

// graphChat is a session with the agent of agents/graph.py.
type graphChat struct {
	agentChat
	url string
}

// answers waits for a run to complete, and checks the last message that is shown.
func (c graphChat) answers(runID, want string) {
	c.t.Helper()
	events := c.ended(runID)
	end := events[len(events)-1]
	require.Equal(c.t, protocol.RunCompleted, end.Type, end.Data.Message)
	var shown []protocol.Event
	for _, done := range runtimetest.All(events, protocol.MessageCompleted) {
		same := func(d protocol.Data) bool { return d.MessageID == done.MessageID }
		if done.Status == protocol.Completed && !slices.ContainsFunc(runtimetest.All(events, protocol.MessageRetracted), same) {
			shown = append(shown, slices.DeleteFunc(slices.Clone(events), func(e protocol.Event) bool { return !same(e.Data) })...)
		}
	}
	require.Equal(c.t, want, runtimetest.Text(shown))
}

func (c graphChat) get(path string) string {
	res, err := http.Get(c.url + path)
	require.NoError(c.t, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	require.NoError(c.t, err)
	return string(body)
}

func (c graphChat) threads() int {
	n, err := strconv.Atoi(c.get("/threads"))
	require.NoError(c.t, err)
	return n
}

func TestPythonLangGraphWithoutClaims(t *testing.T) {
	graph, err := instance.Command{Args: []string{python(t), filepath.Join("agents", "graph.py")}, Log: filepath.Join(t.TempDir(), "log")}.Start(t.Context())
	require.NoError(t, err)
	t.Cleanup(graph.Kill)
	url := graph.URL
	run := func(name, path string, test func(*testing.T, graphChat), flags ...string) {
		t.Run(name, func(t *testing.T) {
			server := testkit.Serve(t, nil, append(flags, "--agent", "agui", "--agent-url", url+path)...)
			test(t, graphChat{agentOpen(t, server), url})
		})
	}
	for _, path := range []string{"/default", "/outcome"} {
		run("only a yes runs a tool at "+path[1:], path, func(t *testing.T, c graphChat) {
			before := c.threads()
			c.prompt("no", "pay denied")
			c.approve(c.asked("no"), false)
			c.answers("no", "Heard pay de,calls,unpaid")
			c.prompt("yes", "pay approved")
			c.approve(c.asked("yes"), true)
			c.answers("yes", "Heard pay de,calls,unpaid,answer,pay ap,calls,paid")
			require.Equal(t, before+1, c.threads(), "a conversation that only grows keeps its thread")
			require.NotContains(t, c.get("/payments"), "denied")
		})
		run("a prompt after a cancel is heard at "+path[1:], path, func(t *testing.T, c graphChat) {
			c.prompt("r1", "pay cancelled")
			c.asked("r1")
			c.Do(protocol.Frame{Type: protocol.Cancel, SessionID: "a"})
			c.prompt("r2", "hello")
			c.answers("r2", "Heard pay ca,calls,Error:,hello")
			require.NotContains(t, c.get("/payments"), "cancelled")
		})
		run("an approval that expires runs no tool at "+path[1:], path, func(t *testing.T, c graphChat) {
			c.prompt("r1", "pay expired")
			c.answers("r1", "Heard pay ex,calls,unpaid")
		}, "--approval-timeout", "100ms")
		run("parallel calls each get their own answer at "+path[1:], path, func(t *testing.T, c graphChat) {
			c.prompt("r1", "pay left right")
			for _, prompt := range []string{"Pay left?", "Pay right?"} {
				events := c.Until(func(e protocol.Event) bool { return e.Data.Prompt == prompt || runtimetest.Ended("r1")(e) })
				c.approve(events[len(events)-1].Data.ApprovalID, prompt == "Pay right?")
			}
			c.answers("r1", "Heard pay le,calls,unpaid,paid")
			require.Len(t, runtimetest.All(c.Events, protocol.ToolCall), 2)
		})
	}
	run("calls that come whole are shown with their arguments before they are approved", "/default", func(t *testing.T, c graphChat) {
		c.prompt("r1", "batch ann bob")
		for _, prompt := range []string{"Pay ann?", "Pay bob?"} {
			events := c.Until(func(e protocol.Event) bool { return e.Data.Prompt == prompt || runtimetest.Ended("r1")(e) })
			c.approve(events[len(events)-1].Data.ApprovalID, true)
		}
		c.answers("r1", "Heard batch ,calls,paid,paid")
		var args []string
		for _, call := range runtimetest.All(c.Events, protocol.ToolCall) {
			args = append(args, string(call.Args))
		}
		require.Equal(t, []string{`{"payee":"ann"}`, `{"payee":"bob"}`}, args)
	})
	run("replaced turns are forgotten", "/default", func(_ *testing.T, c graphChat) {
		for _, turn := range [][4]string{
			{"r1", "one", "", "Heard one"}, {"r2", "two", "", "Heard one,answer,two"},
			{"regenerated", "two", "r2", "Heard one,answer,two"}, {"edited", "three", "regenerated", "Heard one,answer,three"},
			{"r3", "four", "", "Heard one,answer,three,answer,four"},
		} {
			c.Do(protocol.Frame{Type: protocol.Prompt, SessionID: "a", RunID: turn[0], Text: turn[1], Replaces: turn[2]})
			c.answers(turn[0], turn[3])
		}
	})
	t.Run("a fork has a thread of its own, with the turns up to its run", func(t *testing.T) {
		server := testkit.Serve(t, nil, "--agent", "agui", "--agent-url", url+"/default")
		c := graphChat{agentOpen(t, server), url}
		for _, text := range []string{"one", "two"} {
			c.prompt(text, text)
			c.ended(text)
		}
		// The helpers read the session "a", so the fork takes the place of its original.
		for _, request := range [][3]string{
			{"POST", "a/fork", `{"sessionId":"b","runId":"one"}`}, {"DELETE", "a", ""}, {"POST", "b/fork", `{"sessionId":"a"}`},
		} {
			status, body := server.Do(request[0], "/api/sessions/"+request[1], request[2])
			require.Less(t, status, http.StatusMultipleChoices, body)
		}
		c = graphChat{agentOpen(t, server), url}
		c.prompt("three", "three")
		c.answers("three", "Heard one,answer,three")
	})
	run("a blocked prompt never reaches the model", "/default", func(_ *testing.T, c graphChat) {
		c.prompt("r1", "forbidden")
		c.expect("r1", "run.failed …Not allowed.")
		c.prompt("r2", "hello")
		c.answers("r2", "Heard hello")
	})
	run("a guardrail's redaction is shown", "/default", func(_ *testing.T, c graphChat) {
		c.prompt("r1", "1234")
		c.answers("r1", "Heard ****")
	})
	run("a state of nothing but messages is not logged", "/default", func(t *testing.T, c graphChat) {
		for i := range 5 {
			c.prompt(strconv.Itoa(i), "hello")
			c.ended(strconv.Itoa(i))
		}
		require.Empty(t, runtimetest.All(c.Events, protocol.Custom))
	})
}

func TestPythonExamplesSurvive(t *testing.T) {
	for _, name := range []string{"pydantic-ai", "langgraph"} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir()) // for LangGraph's checkpoints
			ownagent.Check(t, ownagent.Agent{
				Kind: "agui", Path: "/", Args: []string{python(t), filepath.Join(testkit.Root(), "cmd", "examples", name, "agent.py")},
				Env: []string{"MODEL=mock"},
			})
		})
	}
}
