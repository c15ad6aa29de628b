package runtime_test

import (
	"context"
	"encoding/json"
	"errors"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	. "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

// misbehave does what name says, ignoring any context. A hang lasts until the test ends.
func misbehave(t *testing.T, name string) error {
	switch name {
	case "panic":
		panic("boom")
	case "goexit":
		goruntime.Goexit()
	case "hang":
		<-t.Context().Done()
	case "error":
		return errors.New("the password is hunter2")
	}
	return nil
}

func TestABadAgentHarmsOnlyItsOwnRun(t *testing.T) {
	t.Parallel()
	agent := runtime.AgentFunc(func(_ context.Context, turn *runtime.Turn) error {
		turn.Subagent("helper").Text("so")
		return misbehave(t, turn.Prompt)
	})
	s := Open(t, Start(t, runtime.Config{Agent: agent}), "a")
	for _, name := range []string{"panic", "goexit", "error"} {
		s.Prompt(name, name)
		failure := lastData(s.Until(Ended(name)))
		require.Equal(t, "agent_error", failure.Code)
		require.NotContains(t, failure.Message, "hunter2")
	}
	s.Prompt("hang", "hang")
	s.Prompt("fine", "fine")
	s.Do(cancelFrame("hang"))
	require.Len(t, All(s.Until(Ended("fine")), protocol.RunCompleted), 1)

	s = Open(t, Start(t, runtime.Config{Agent: agent, StepTimeout: time.Millisecond}), "a")
	s.Prompt("hang", "hang")
	require.Equal(t, "timeout", lastData(s.Until(Ended("hang"))).Code)
}

func TestABadToolGivesAFailedResultAndTheRunGoesOn(t *testing.T) {
	for name, want := range map[string]string{"panic": "broke off", "goexit": "broke off", "hang": "longer than", "error": "hunter2", "missing": "no tool named"} {
		t.Run(name, func(t *testing.T) {
			cfg := runtime.Config{}
			if name == "hang" {
				cfg.ToolTimeout = time.Millisecond
			}
			if name != "missing" {
				cfg.Tools = []runtime.Tool{{Name: name, Run: func(context.Context, runtime.Invocation) (any, error) { return nil, misbehave(t, name) }}}
			}
			agent, s := startPuppet(t, cfg)
			s.Prompt("r1", "go")
			agent.next().call(name)
			call := agent.next().history(t)[1].Calls[0]
			require.Equal(t, "failed", call.Status)
			require.Contains(t, string(call.Output), want)
		})
	}
}

func TestBrokenArgumentsRunNothingAndAreNotKept(t *testing.T) {
	var runs counter
	agent, s := startPuppet(t, runtime.Config{Tools: []runtime.Tool{counted("look", false, &runs)}})
	s.Prompt("r1", "go")
	first := agent.next()
	first.Call(runtime.CallRequest{Name: "look", Args: json.RawMessage(`{"path":"a`)})
	first.say("")
	call := agent.next().history(t)[1].Calls[0]
	require.Equal(t, []string{"{}", "failed"}, []string{string(call.Args), call.Status})
	require.Zero(t, runs.Load())
}

func TestAnAgentThatLoopsMeetsTheStepLimit(t *testing.T) {
	t.Parallel()
	var runs counter
	loop := runtime.AgentFunc(func(_ context.Context, turn *runtime.Turn) error {
		turn.Call(runtime.CallRequest{Name: "look"})
		return nil
	})
	s := Open(t, Start(t, runtime.Config{Agent: loop, MaxSteps: 3, Tools: []runtime.Tool{counted("look", false, &runs)}}), "a")
	s.Prompt("r1", "go")
	require.Equal(t, "step_limit", lastData(s.Until(Ended("r1"))).Code)
	require.EqualValues(t, 3, runs.Load())
}

func TestCancelDuringParallelToolsGivesEachAResult(t *testing.T) {
	began, ended := make(chan struct{}, 2), make(chan struct{}, 2)
	slow := runtime.Tool{Name: "slow", Run: func(ctx context.Context, _ runtime.Invocation) (any, error) {
		began <- struct{}{}
		<-ctx.Done()
		ended <- struct{}{}
		return nil, ctx.Err()
	}}
	agent, s := startPuppet(t, runtime.Config{Tools: []runtime.Tool{counted("quick", false, new(counter)), slow}})
	s.Prompt("r1", "go")
	agent.next().call("quick", "slow", "slow")
	_, _ = <-began, <-began
	s.Until(Is(protocol.ToolResult))
	s.Do(cancelFrame("r1"))
	_, _ = <-ended, <-ended
	require.Equal(t, []string{"completed", "cancelled", "cancelled"}, statuses(s.Until(Ended("r1")), protocol.ToolResult))
}

func TestLargeToolOutputIsCutAndMarked(t *testing.T) {
	const limit = 1000
	for name, value := range map[string]any{"text": strings.Repeat("😀", 5000), "escapes": strings.Repeat("\x00", 900), "object": map[string]any{"a": make([]int, 5000)}} {
		t.Run(name, func(t *testing.T) {
			tool := runtime.Tool{Name: "big", Run: func(context.Context, runtime.Invocation) (any, error) { return value, nil }}
			agent, s := startPuppet(t, runtime.Config{Tools: []runtime.Tool{tool}, Limits: protocol.Limits{ToolOutputBytes: limit}})
			s.Prompt("r1", "go")
			agent.next().call("big")
			result := lastData(s.Until(Is(protocol.ToolResult)))
			require.True(t, result.Truncated)
			require.InDelta(t, limit*0.9, len(result.Output), limit*0.1)
			require.NotContains(t, string(result.Output), `\ufffd`)
		})
	}
}

func TestTextArrivesAsItWasSaidWhereverItIsSplit(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	const awkward = "a\x00b\u2028\n<script>😀é\"\\"
	long := strings.Repeat("😀x", 100_000)
	s.Prompt("r1", awkward)
	first := agent.next()
	for i := range len(awkward) {
		first.Text(awkward[i : i+1])
		s.Do(cancelFrame("none")) // so that each byte gets a commit of its own
	}
	first.Text(long)
	first.say("\xf0\x9f")
	want := awkward + long + "\uFFFD"
	require.True(t, want == Text(s.Until(Ended("r1"))))
	s.Prompt("r2", "next")
	require.True(t, slices.Equal([]string{awkward, want, "next"}, agent.next().texts(t)))
}

func TestHistoryLeavesOutWhatWasSupersededAndKeepsPrivateData(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{Tools: []runtime.Tool{counted("look", false, new(counter))}})
	s.Prompt("r1", "go")
	first := agent.next()
	first.Text("a false start")
	first.Call(runtime.CallRequest{Name: "forgotten"})
	first.Retry()
	first.Reasoning("hm")
	first.Subagent("helper").Text("aside")
	first.Keep(json.RawMessage(`{"signature":"x"}`))
	first.Call(runtime.CallRequest{Name: "look", Private: json.RawMessage(`"call_1"`)})
	first.say("Looking.")
	said := agent.next().history(t)[1:]
	require.Equal(t, []runtime.Message{{
		ID: said[0].ID, MessageID: "m5", Text: "Looking.", Reasoning: "hm", Private: []byte(`{"signature":"x"}`),
		Calls: []runtime.Call{{ID: said[0].Calls[0].ID, Name: "look", Args: []byte(`{}`), Private: []byte(`"call_1"`), Status: "completed", Output: []byte(`{}`)}},
	}}, said)
	require.Equal(t, []string{"superseded", "completed", "completed"}, statuses(s.Until(Is(protocol.ToolResult)), protocol.MessageCompleted))
}

func TestARunThatWaitsForApprovalLeavesMemory(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{Tools: []runtime.Tool{counted("write", true, new(counter))}})
	s.Prompt("r1", "go")
	first := agent.next()
	first.call("write")
	awaitApproval(s)
	<-first.ctx.Done()
	require.Eventually(t, func() bool {
		s.Runtime.ForgetRecent()
		return s.Runtime.SessionsInMemory() == 0
	}, time.Minute, time.Millisecond)
}
