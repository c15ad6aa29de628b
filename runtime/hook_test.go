package runtime_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/stretchr/testify/require"
)

// obeying is a hook that answers as the prompt's context says.
func obeying(_ context.Context, request runtime.HookRequest) (answer runtime.HookAnswer, err error) {
	if request.Context != nil {
		err = json.Unmarshal(request.Context, &answer)
	}
	return answer, err
}

func promptWith(runID string, ifBusy protocol.IfBusy, answer runtime.HookAnswer) protocol.Frame {
	frame := promptFrame(runID, ifBusy)
	frame.Context = protocol.AppendJSON(nil, answer)
	return frame
}

func submitted(s runtimetest.Session, user string, frame protocol.Frame) <-chan protocol.Answer {
	answered := make(chan protocol.Answer, 1)
	s.Runtime.Submit(runtime.Command{Session: s.Key, User: user, Body: frame.Command()}, func(a protocol.Answer) { answered <- a })
	return answered
}

func namedTool(name string) runtime.Tool {
	return runtime.Tool{Name: name, Run: func(context.Context, runtime.Invocation) (any, error) { return name, nil }}
}

func toolNames(s *step) (names []string) {
	for _, tool := range s.Tools {
		names = append(names, tool.Name)
	}
	return names
}

func memoryStore(t *testing.T) runtime.Store {
	store, err := embedded.OpenMemory()
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func TestARunKeepsItsAgentThroughTheQueueAndARestart(t *testing.T) {
	t.Parallel()
	first, second := make(puppet), make(puppet)
	cfg := runtime.Config{Store: memoryStore(t), Tools: []runtime.Tool{namedTool("common")}, Agents: []runtime.NamedAgent{
		{Name: "first", Agent: first}, {Name: "second", Agent: second, Tools: []runtime.Tool{namedTool("own")}},
		{Name: "hidden", Agent: first, Unlisted: true}, {Name: "leaving", Agent: first},
	}}
	s := runtimetest.Open(t, runtimetest.Start(t, cfg), "a")
	ask := func(runID, agent string) protocol.Frame {
		return protocol.Frame{Type: protocol.Prompt, RunID: runID, Text: "hi", Agent: agent}
	}
	require.Equal(t, `there is no agent "hidden"; the agents are first, second, leaving`, s.Try(ask("r0", "hidden")).Message)
	s.Do(ask("r1", ""))
	s.Do(ask("r2", "second"))
	s.Do(ask("r3", "leaving"))
	refused(t, s, ask("r2", "first"), protocol.Conflict)
	require.Equal(t, []string{"common"}, toolNames(first.next()))
	s.Runtime.Close()

	cfg.Agents = []runtime.NamedAgent{cfg.Agents[1], cfg.Agents[0]}
	s.Runtime = runtimetest.Start(t, cfg)
	require.True(t, *s.Do(ask("r3", "leaving")).Duplicate)
	first.next().say("one")
	step := second.next()
	require.Equal(t, []string{"common", "own"}, toolNames(step))
	step.say("two")
	events := s.Until(runtimetest.Ended("r3"))
	require.Equal(t, []protocol.Data{{RunID: "r1", Agent: "first"}, {RunID: "r2", Agent: "second"}, {RunID: "r3", Agent: "leaving"}},
		runtimetest.All(events, protocol.RunStarted))
	require.Equal(t, protocol.Data{RunID: "r3", Code: "unknown_agent", Message: `the server no longer has this run's agent, "leaving"`}, lastData(events))
}

func TestAPromptThatTheHookDoesNotAcceptLeavesNoTrace(t *testing.T) {
	stuck := make(chan struct{})
	defer close(stuck)
	answers := map[string]runtime.HookAnswer{
		"agent": {Agent: "nobody"}, "blank": {Text: " "}, "note": {Note: strings.Repeat("x", 256<<10+1)}, "tools": {Tools: make([]string, 1001)},
	}
	_, s := startPuppet(t, runtime.Config{HookTimeout: time.Second, Hook: func(_ context.Context, r runtime.HookRequest) (runtime.HookAnswer, error) {
		switch r.Text {
		case "quota":
			return runtime.HookAnswer{}, &runtime.Refusal{Code: "quota", Message: "Used up."}
		case "error":
			return runtime.HookAnswer{}, errors.New("the database is away")
		case "panic":
			panic("oops")
		case "hang":
			<-stuck
		}
		return answers[r.Text], nil
	}})
	require.Equal(t, &protocol.Error{Code: protocol.Refused, Reason: "quota", Message: "Used up."}, s.Try(promptFrame("quota", "")).Error)
	for _, text := range []string{"error", "panic", "hang", "agent", "blank", "note", "tools"} {
		refused(t, s, promptFrame(text, ""), protocol.Unavailable)
	}
	_, missing := s.Runtime.Session(t.Context(), s.Key)
	require.Equal(t, protocol.NotFound, missing.Code)
}

func TestWhatTheHookGaveLastsThroughARestartAnExportAndAForkAndStaysPrivate(t *testing.T) {
	t.Parallel()
	var asked atomic.Int32
	agent := make(puppet)
	cfg := runtime.Config{
		Store: memoryStore(t), Agent: make(puppet), Agents: []runtime.NamedAgent{{Name: "costly", Agent: agent, Unlisted: true}},
		Tools: []runtime.Tool{namedTool("allowed"), namedTool("forbidden")},
		Hook: func(context.Context, runtime.HookRequest) (runtime.HookAnswer, error) {
			asked.Add(1)
			return runtime.HookAnswer{Agent: "costly", Text: "my card is …", System: "private system", Note: "private note", Tools: []string{"allowed"}}, nil
		},
	}
	s := runtimetest.Open(t, runtimetest.Start(t, cfg), "a")
	prompt := protocol.Frame{Type: protocol.Prompt, RunID: "r1", Text: "my card is 4111", Metadata: json.RawMessage(`{"page":1}`)}
	s.Do(prompt)
	agent.next()
	s.Runtime.Close()
	s.Runtime = runtimetest.Start(t, cfg)
	require.True(t, *s.Do(prompt).Duplicate)
	step := agent.next() // The recovery has been logged, so the session is at rest.
	refused(t, s, promptFrame("r1", ""), protocol.Conflict)
	require.Equal(t, "private system", step.System)
	require.Equal(t, []string{"allowed"}, toolNames(step))
	step.call("forbidden")
	agent.next().say("done")
	events := s.Until(runtimetest.Ended("r1"))
	require.EqualValues(t, 1, asked.Load())
	require.Equal(t, []string{protocol.Failed}, statuses(events, protocol.ToolResult))
	require.JSONEq(t, `{"page":1}`, string(events[1].Data.Metadata))
	row, _ := s.Runtime.Session(t.Context(), s.Key)
	require.Equal(t, "my card is …", row.Title)

	var whole, forUser bytes.Buffer
	_, err := runtime.ExportForUser(t.Context(), cfg.Store, &forUser, s.Key)
	require.NoError(t, err)
	require.NotContains(t, forUser.String(), "private")
	_, err = runtime.Export(t.Context(), cfg.Store, &whole, s.Key)
	require.NoError(t, err)
	require.NotContains(t, whole.String(), "4111")
	other := runtime.Config{Store: memoryStore(t), Agent: agent}
	_, err = runtime.Import(t.Context(), other.Store, &whole)
	require.NoError(t, err)
	rt := runtimetest.Start(t, other)
	require.Nil(t, rt.Fork(t.Context(), s.Key, "fork", protocol.ForkPoint{}))
	for _, id := range []string{"a", "fork"} {
		runtimetest.Open(t, rt, id).Prompt("r2", "and then?")
		step = agent.next()
		require.Equal(t, "private note", step.history(t)[0].Note)
		require.Empty(t, step.System)
	}
}

func TestPromptsKeepTheirOrderAtTheHookAndOnlyTheirOwnCancelWaits(t *testing.T) {
	release := make(chan struct{})
	agent, s := startPuppet(t, runtime.Config{HookTimeout: time.Hour, Hook: func(ctx context.Context, r runtime.HookRequest) (runtime.HookAnswer, error) {
		if r.RunID == "slow" || r.RunID == "never" {
			select {
			case <-release:
			case <-ctx.Done():
				return runtime.HookAnswer{}, ctx.Err()
			}
		}
		return runtime.HookAnswer{}, nil
	}})
	s.Prompt("active", "hi")
	agent.next()
	slow, fast := submitted(s, "tester", promptFrame("slow", "")), submitted(s, "tester", promptFrame("fast", ""))
	cancelled := submitted(s, "tester", cancelFrame("slow"))
	require.Equal(t, "active", s.Do(cancelFrame("")).RunID)
	runtimetest.Open(t, s.Runtime, "other").Prompt("r", "not held up")
	require.Zero(t, len(slow)+len(fast)+len(cancelled))
	release <- struct{}{}
	require.Less(t, *(<-slow).Seq, *(<-fast).Seq)
	require.True(t, *(<-cancelled).Cancelled)

	never := submitted(s, "tester", promptFrame("never", ""))
	s.Runtime.Close()
	require.Equal(t, protocol.Unavailable, (<-never).Code)
}

func TestAPromptSteersOnlyARunThatWouldAnswerItAlike(t *testing.T) {
	other := runtime.AgentFunc(func(context.Context, *runtime.Turn) error { return nil })
	agent, s := startPuppet(t, runtime.Config{Hook: obeying, Tools: []runtime.Tool{namedTool("a")}, Agents: []runtime.NamedAgent{{Name: "other", Agent: other}}})
	same := runtime.HookAnswer{System: "s", Tools: []string{"a", "b"}}
	s.Do(promptWith("r", "", same))
	step := agent.next()
	require.Nil(t, (<-submitted(s, "somebody else", promptWith("user", protocol.Steer, same))).Error)
	for runID, answer := range map[string]runtime.HookAnswer{
		"agent": {Agent: "other", System: "s", Tools: same.Tools}, "system": {Tools: same.Tools}, "tools": {System: "s"},
		"nobody": {NoAgent: true, System: "s", Tools: same.Tools}, "alike": {System: "s", Tools: []string{"b", "a"}, Note: "n"},
	} {
		s.Do(promptWith(runID, protocol.Steer, answer))
	}
	step.call("a")
	step = agent.next()
	require.Equal(t, []string{"r", "", "alike"}, step.texts(t))
	require.Equal(t, "n", step.history(t)[2].Note)
}

func TestTheHookCanLetNoAgentAnswer(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{Hook: obeying})
	nobody := runtime.HookAnswer{NoAgent: true}
	s.Do(promptWith("r1", "", nobody))
	events := s.Until(runtimetest.Ended("r1"))
	require.Equal(t, []string{protocol.RunStarted, protocol.MessageUser, protocol.RunCompleted}, runtimetest.Types(events))
	require.Empty(t, events[0].Data.Agent)
	s.Prompt("r2", "r2")
	s.Do(promptWith("r3", "", nobody))
	s.Do(promptWith("r4", "", nobody))
	s.Do(promptWith("r5", "", runtime.HookAnswer{Tools: []string{}}))
	agent.next().say("two")
	step := agent.next()
	require.Equal(t, []string{"r1", "r2", "two", "r3", "r4", "r5"}, step.texts(t))
	require.Equal(t, []string{}, step.AllowedTools)
}
