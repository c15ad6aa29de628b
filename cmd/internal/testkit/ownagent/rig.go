//go:build unix

// Package ownagent checks that an agent in another process survives faults behind the built binary.
package ownagent

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/stretchr/testify/require"
)

// Agent says how to start an agent. It reads PORT, OPENAI_BASE_URL, HOLDFAST_URL and
// HOLDFAST_AGENT_KEY, and prints "on" and its URL once it listens.
// Its tools are send_email(to) and refund(order), which needs approval.
// Each claims its call, and prints "sent to TO" or "refunded ORDER" when it acts.
type Agent struct {
	// Kind is the value of --agent, and Path that of the agent's URL.
	Kind, Path string
	// Args begins with the program.
	Args, Env []string
}

const keyVariable = "HOLDFAST_AGENT_KEY=key-of-the-test"

var listening = regexp.MustCompile(`on (http://127\.0\.0\.1:\d+)\s`)

// rig is an agent with its model, and the proxies between it and Holdfast.
type rig struct {
	Agent
	model  *model
	link   *link
	claims *claims
	// linkURL is the agent's address for Holdfast, and output the file that the agent prints to.
	linkURL, output string
	killAgent       func()
}

func newRig(t *testing.T, agent Agent) *rig {
	ctx, cancel := context.WithCancel(context.Background())
	client := &http.Client{Transport: &http.Transport{}}
	r := &rig{
		Agent: agent, model: &model{complain: t.Errorf}, claims: &claims{client: client},
		link: &link{client: client, ctx: ctx, byPrompt: map[string]*traffic{}}, output: filepath.Join(t.TempDir(), "output"),
	}
	serve := func(handler http.Handler) string {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		return server.URL
	}
	r.linkURL = serve(r.link) + agent.Path
	r.Env = append([]string{
		keyVariable, "OPENAI_API_KEY=none", "OPENAI_BASE_URL=" + serve(r.model) + "/v1", "HOLDFAST_URL=" + serve(r.claims),
	}, agent.Env...)
	t.Cleanup(func() {
		cancel()
		if r.killAgent(); t.Failed() {
			printed := r.printed()
			t.Logf("the agent's output ends with:\n%s", printed[max(len(printed)-4000, 0):])
		}
	})
	r.killAgent = func() {}
	r.startAgent(t)
	return r
}

func (r *rig) startAgent(t *testing.T) {
	from := len(r.printed())
	output, err := os.OpenFile(r.output, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(t, err)
	defer output.Close()
	cmd := instance.Command{Args: r.Args, Env: append([]string{"PORT=0"}, r.Env...)}.Cmd()
	cmd.Stdout, cmd.Stderr = output, output
	require.NoError(t, cmd.Start())
	r.killAgent = func() {
		r.link.target.Store(new("")) // Another process may get its port.
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	var found []string
	await(t, "the agent to listen", func() bool {
		found = listening.FindStringSubmatch(r.printed()[from:])
		return found != nil
	})
	r.link.target.Store(&found[1])
}

func (r *rig) printed() string {
	printed, _ := os.ReadFile(r.output)
	return string(printed)
}

// effects counts how often each tool's line was printed.
func (r *rig) effects() map[string]int {
	counts := map[string]int{}
	for line := range strings.Lines(r.printed()) {
		if strings.HasPrefix(line, "sent to ") || strings.HasPrefix(line, "refunded ") {
			counts[strings.TrimSpace(line)]++
		}
	}
	return counts
}

// serve starts a Holdfast, to which the agent's claims then go.
func (r *rig) serve(t *testing.T, args ...string) *testkit.Server {
	server := testkit.Serve(t, []string{keyVariable}, append([]string{"--agent", r.Kind, "--agent-url", r.linkURL}, args...)...)
	r.claims.target.Store(new(server.URL))
	return server
}

// restart ends a Holdfast with stop, and starts it again.
func (r *rig) restart(server *testkit.Server, stop func()) {
	stop()
	r.claims.target.Store(new(""))
	server.Start()
	r.claims.target.Store(new(server.URL))
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * testkit.Patience); !holds(); time.Sleep(50 * time.Millisecond) {
		require.False(t, time.Now().After(deadline), "waited in vain for %s", what)
	}
}
