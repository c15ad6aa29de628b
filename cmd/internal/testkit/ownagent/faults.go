//go:build unix

package ownagent

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

// sideBySide is how many runs one fault hits, each at a moment of its own.
const sideBySide = 20

// longestHold is how long a stream may have been held and still flow on. A claim that
// waits much longer for its call is refused, and an agent may then rightly fail its run.
const longestHold = 4 * time.Second

// faults puts runs through each kind of fault: at 4 moments, or at 100 with HOLDFAST_TEST_LONG=1.
func (r *rig) faults(t *testing.T) {
	seed, err := strconv.ParseUint(os.Getenv("HOLDFAST_TEST_SEED"), 10, 64)
	if err != nil {
		seed = rand.Uint64()
	}
	t.Logf("HOLDFAST_TEST_SEED=%d", seed)
	random, count := rand.New(rand.NewPCG(seed, 0)), 4
	if os.Getenv("HOLDFAST_TEST_LONG") == "1" {
		count = 100
	}
	server, before := r.serve(t, "--agent-repeatable", "--drain", "10ms"), r.effects()
	calm := &chat{t: t, server: server, id: "calm"}
	calm.ask("r", "task with no fault", "")
	logged := r.requireWhole(calm)
	require.Len(t, r.model.callsFor(calm.prompt), 3)
	require.Len(t, r.effects(), len(before)+4)
	events := r.link.seen(calm.prompt).events

	for _, fault := range []struct {
		name string
		// held is what the link does with the streams that it holds.
		held   order
		strike func()
	}{
		{"kill-holdfast", stall, func() { r.restart(server, server.Kill) }},
		{"drain", stall, func() { r.restart(server, server.Stop) }},
		{"kill-agent", cut, func() { r.killAgent(); r.startAgent(t) }},
		{"cut-link", cut, nil},
	} {
		// The moments are spread over the run, so that 100 leave out no event.
		var moments []int
		for _, i := range random.Perm(count) {
			moments = append(moments, int((float64(i)+random.Float64())*float64(events)/float64(count)))
		}
		disturbed := 0
		for batch := range slices.Chunk(moments, sideBySide) {
			chats, held := r.reach(t, server, fmt.Sprint(fault.name, "-", len(logged)), batch)
			for _, m := range held {
				if fault.strike != nil && random.IntN(4) == 0 && time.Since(m.since) < longestHold {
					m.next <- flow
				} else {
					m.next <- fault.held
				}
			}
			if fault.strike != nil {
				time.Sleep(time.Duration(random.IntN(5000)) * time.Microsecond)
				fault.strike()
			}
			await(t, "the runs to end", func() bool { return len(slices.DeleteFunc(slices.Clone(chats), (*chat).advance)) == 0 })
			for _, c := range chats {
				logged = append(logged, r.requireWhole(c)...)
				if slices.ContainsFunc(c.log(), wentOn) {
					disturbed++
				}
			}
		}
		t.Logf("%s: %d runs of %d events each are whole; %d had to go on", fault.name, count, events, disturbed)
		require.GreaterOrEqual(t, disturbed, count/5, "the fault hits too few runs")
	}
	for effect, times := range r.effects() {
		require.Equal(t, 1, times, "how often %q happened", effect)
		require.True(t, before[effect] > 0 || slices.Contains(logged, effect), "%q is in no log", effect)
	}
}

func wentOn(e protocol.Event) bool {
	return e.Type == protocol.RunRecovered || e.Type == protocol.RunRetrying
}

// reach starts a run for each moment, and returns when all are held at theirs.
func (r *rig) reach(t *testing.T, server *testkit.Server, name string, moments []int) (chats []*chat, held []*moment) {
	for i, after := range moments {
		c := &chat{t: t, server: server, id: fmt.Sprintf("%s-%d-after-%d", name, i, after)}
		chats, held = append(chats, c), append(held, r.link.holdAfter("task "+c.id, after))
		c.ask("r", "task "+c.id, "")
	}
	for there := 0; there < len(chats); {
		last := there
		await(t, "the runs to reach their moments", func() bool {
			there = 0
			for i, m := range held {
				select {
				case <-m.reached:
					there++
				default:
					if chats[i].advance() { // This run had fewer events.
						there++
					}
				}
			}
			return there > last
		})
	}
	return chats, held
}

// requireWhole checks a task's run, and gives its outline.
func (r *rig) requireWhole(c *chat) []string {
	t, seen := c.t, r.requireAnswer(c)
	calls, events, effects := r.model.callsFor(c.prompt), c.log(), r.effects()
	replies := slices.DeleteFunc(slices.Clone(seen), func(line string) bool { return !strings.HasPrefix(line, "[") })
	require.Len(t, replies, 3, "the replies to %s", c.prompt)
	for _, reply := range replies {
		i := slices.IndexFunc(calls, func(call modelCall) bool { return call.reply == reply })
		require.GreaterOrEqual(t, i, 0, "%s: the model never said %q", c.prompt, reply)
		for _, later := range calls[i+1:] {
			same := slices.Equal(calls[i].input, later.input) && calls[i].unknown == later.unknown
			require.False(t, same, "%s: the model call that gave %q was repeated", c.prompt, reply)
		}
	}
	results, approvals := runtimetest.All(events, protocol.ToolResult), runtimetest.All(events, protocol.ApprovalResolved)
	for _, call := range runtimetest.All(events, protocol.ToolCall) {
		effect := effectOf(call.Args)
		result := results[slices.IndexFunc(results, func(d protocol.Data) bool { return d.CallID == call.CallID })]
		if result.Status == protocol.Completed {
			require.Equal(t, 1, effects[effect], "%s: %q is logged as done", c.prompt, effect)
		}
		if call.Name == "refund" && effects[effect] > 0 {
			require.NotEmpty(t, approvals, "%s: %q had no approval", c.prompt, effect)
		}
	}
	return seen
}
