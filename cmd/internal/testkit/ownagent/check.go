//go:build unix

package ownagent

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

// Check runs all checks, one after another, on one process of the agent.
func Check(t *testing.T, agent Agent) {
	r := newRig(t, agent)
	t.Run("the model gets the conversation that the user sees", r.conversation)
	t.Run("the model gets a picture and a PDF byte for byte", r.files)
	t.Run("nothing is posted twice unless the agent is repeatable", r.unrepeatable)
	t.Run("an agent that ignores Stop starts no tool", r.stop)
	t.Run("an agent whose run was taken over starts no tool", r.takeover)
	t.Run("an agent that cannot reach Holdfast starts no tool", r.unreachable)
	// Last, since it restarts the agent.
	t.Run("a run completes whole through each fault", r.faults)
}

func (r *rig) conversation(t *testing.T) {
	c := &chat{t: t, server: r.serve(t, "--agent-repeatable"), id: "s"}
	for _, turn := range [][3]string{
		{"first", "task one", ""},
		{"second", "hello", ""},
		{"regenerated", "hello", "second"},
		{"edited", "good day", "regenerated"},
		{"third", "and then?", ""},
		{"from-the-start", "task two", "first"},
	} {
		c.ask(turn[0], turn[1], turn[2])
		r.requireAnswer(c)
	}
	asked := len(runtimetest.All(c.log(), protocol.ApprovalRequested))
	c.ask("cancelled", "task three", "")
	c.until(protocol.ApprovalRequested, asked+1)
	c.post(protocol.Cancel, map[string]any{})
	c.ask("after-cancel", "never mind", "")
	seen := r.requireAnswer(c)
	refund := seen[len(seen)-3]
	require.True(t, strings.HasPrefix(refund, "refunded"), refund)
	require.Zero(t, r.effects()[refund])

	r.link.holdAfter("task four", r.link.seen("task one").events/4).next <- cut
	c.ask("recovered", "task four", "")
	r.requireAnswer(c)
	c.ask("after-recovery", "thanks", "")
	r.requireAnswer(c)
}

func (r *rig) unrepeatable(t *testing.T) {
	server := r.serve(t)
	for _, fault := range []order{cut, stall} {
		chats, held := r.reach(t, server, map[order]string{cut: "once-cut", stall: "once-killed"}[fault], []int{0, 5})
		for _, m := range held {
			m.next <- fault
		}
		if fault == stall {
			r.restart(server, server.Kill)
		}
		for _, c := range chats {
			events := c.finish()
			require.Equal(t, "interrupted", events[len(events)-1].Data.Code, c.prompt)
			require.Equal(t, 1, r.link.seen(c.prompt).requests, c.prompt)
		}
	}
	await(t, "a hint in the log for each run", func() bool { return strings.Count(server.Log(), "--agent-repeatable") == 4 })
}

func (r *rig) stop(t *testing.T) {
	c := &chat{t: t, server: r.serve(t, "--agent-repeatable"), id: "s"}
	r.requireNoToolAfter(c, "task to stop", func() { c.post(protocol.Cancel, map[string]any{}) })
}

func (r *rig) takeover(t *testing.T) {
	flags := []string{"--agent-repeatable", "--store", pgtest.Open(t).Database(t), "--lease", "2s"}
	c := &chat{t: t, server: r.serve(t, flags...), id: "s"}
	r.requireNoToolAfter(c, "task to take over", func() {
		// The first instance keeps its request to the agent open.
		require.NoError(t, syscall.Kill(c.server.PID, syscall.SIGSTOP))
		c.server = r.serve(t, flags...)
		c.until(protocol.RunRecovered, 1)
	})
	r.requireWhole(c)
}

func (r *rig) unreachable(t *testing.T) {
	c, asked := &chat{t: t, server: r.serve(t, "--agent-repeatable"), id: "s"}, r.claims.asked.Load()
	r.claims.target.Store(new(""))
	c.ask("r", "task with no answer to claims", "")
	c.until(protocol.ToolResult, 2)
	c.post(protocol.Cancel, map[string]any{})
	require.Greater(t, r.claims.asked.Load(), asked+2, "a claim is tried again")
	for _, call := range runtimetest.All(c.log(), protocol.ToolCall) {
		require.Zero(t, r.effects()[effectOf(call.Args)])
	}
}

// requireNoToolAfter lets an agent that hears of no closed request claim its first two calls, but only after end.
func (r *rig) requireNoToolAfter(c *chat, prompt string, end func()) {
	t, asked, refused := c.t, r.claims.asked.Load(), r.claims.refused.Load()
	r.link.deaf.Store(true)
	defer r.link.deaf.Store(false)
	var calls []protocol.Data
	func() {
		r.claims.gate.Lock()
		defer r.claims.gate.Unlock()
		c.ask("r", prompt, "")
		c.until(protocol.ToolCall, 2)
		await(t, "both claims", func() bool { return r.claims.asked.Load() >= asked+2 })
		calls = runtimetest.All(c.log(), protocol.ToolCall)
		end()
	}()
	await(t, "both refusals", func() bool { return r.claims.refused.Load() >= refused+2 })
	time.Sleep(200 * time.Millisecond) // A tool that ignores its refusal needs a moment to print.
	for _, call := range calls {
		require.Zero(t, r.effects()[effectOf(call.Args)])
	}
}
