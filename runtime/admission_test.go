package runtime_test

import (
	"encoding/json"
	"fmt"
	"sync"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	. "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func TestTheSameRunIDStartsOneRun(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	answers := make([]protocol.Answer, 8)
	var sent sync.WaitGroup
	for i := range answers {
		sent.Go(func() { answers[i] = s.Try(promptFrame("r1", "")) })
	}
	sent.Wait()
	fresh := 0
	for _, a := range answers {
		require.Zero(t, *a.Seq)
		if !*a.Duplicate {
			fresh++
		}
	}
	require.Equal(t, 1, fresh)
	agent.next().say("one")
	s.Until(Ended("r1"))
	require.True(t, *s.Do(promptFrame("r1", protocol.Interrupt)).Duplicate)
	refused(t, s, protocol.Frame{Type: protocol.Prompt, RunID: "r1", Text: "other"}, protocol.Conflict)
}

func TestQueuedPromptsRunInOrderWithTheirContext(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	for i := range 3 {
		frame := promptFrame(fmt.Sprint("r", i), "")
		frame.Context = json.RawMessage(fmt.Sprintf("{\n\"page\": %d}", i))
		s.Do(frame)
	}
	var last *step
	for i := range 3 {
		last = agent.next()
		require.Equal(t, fmt.Sprint("r", i), last.Prompt)
		require.JSONEq(t, fmt.Sprintf(`{"page":%d}`, i), string(last.Context))
		require.Equal(t, "tester", last.User)
		if i == 2 {
			require.Equal(t, []string{"r0", "ok", "r1", "ok", "r2"}, last.texts(t))
		}
		last.say("ok")
	}
	require.Len(t, All(s.Until(Ended("r2")), protocol.RunQueued), 2)
}

func TestABusySessionRefusesWhatItMust(t *testing.T) {
	_, s := startPuppet(t, runtime.Config{Limits: protocol.Limits{QueuedPrompts: 2}})
	s.Do(promptFrame("r1", protocol.Reject))
	refused(t, s, promptFrame("r2", protocol.Reject), protocol.Busy)
	refused(t, s, protocol.Frame{Type: protocol.Prompt, Text: "x", Replaces: "r1"}, protocol.Busy)
	s.Do(promptFrame("r2", ""))
	s.Do(promptFrame("r3", protocol.Steer))
	refused(t, s, promptFrame("r4", ""), protocol.Busy)
	refused(t, s, protocol.Frame{Type: protocol.Prompt, Text: "x", Replaces: "nothing"}, protocol.NotFound)
}

func TestInterruptCancelsTheActiveRunAndGoesFirst(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	s.Do(promptFrame("r1", ""))
	s.Do(promptFrame("r2", ""))
	first := agent.next()
	s.Do(promptFrame("r3", protocol.Interrupt))
	<-first.ctx.Done()
	for _, want := range []string{"r3", "r2"} {
		next := agent.next()
		require.Equal(t, want, next.RunID)
		next.say("ok")
	}
	require.Equal(t, []protocol.Data{{RunID: "r1"}}, All(s.Until(Ended("r2")), protocol.RunCancelled))
}

func TestSteerJoinsBeforeTheNextModelCallOrRunsInItsTurn(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{Tools: []runtime.Tool{counted("look", false, new(counter))}})
	s.Do(promptFrame("r1", ""))
	first := agent.next()
	s.Do(promptFrame("left", protocol.Steer))
	first.call("look")
	second := agent.next()
	require.Equal(t, []string{"r1", "", "left"}, second.texts(t))
	require.False(t, *s.Do(cancelFrame("left")).Cancelled)
	require.True(t, *s.Do(promptFrame("left", protocol.Steer)).Duplicate)

	s.Do(promptFrame("late", protocol.Steer))
	second.say("done")
	agent.next().say("its own answer")
	users := All(s.Until(Ended("late")), protocol.MessageUser)
	require.Equal(t, [][2]string{{"r1", "left"}, {"late", ""}}, [][2]string{{users[1].RunID, users[1].Joined}, {users[2].RunID, users[2].Joined}})
}

func TestCancelStopsOnlyTheRunThatItNames(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	require.False(t, *s.Do(cancelFrame("")).Cancelled)
	_, err := s.Runtime.Session(t.Context(), s.Key)
	require.Equal(t, protocol.NotFound, err.Code, "a cancel made the session exist")

	for _, id := range []string{"r1", "r2", "r3"} {
		s.Do(promptFrame(id, ""))
	}
	require.True(t, *s.Do(cancelFrame("r2")).Cancelled)
	agent.next().say("one")
	third := agent.next()
	require.False(t, *s.Do(cancelFrame("r1")).Cancelled)
	require.NoError(t, third.ctx.Err())
	require.Equal(t, "r3", s.Do(cancelFrame("")).RunID)
	require.Equal(t, []protocol.Data{{RunID: "r2"}, {RunID: "r3"}}, All(s.Until(Ended("r3")), protocol.RunCancelled))
}

func TestNoOldOutputLandsInTheRunAfterACancel(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	s.Do(promptFrame("r1", ""))
	old := agent.next()
	old.StartUsage("m", 7)
	old.Text("12345678")
	s.Runtime.Submit(runtime.Command{Session: s.Key, Body: cancelFrame("").Command()}, func(protocol.Answer) {})
	old.Text("late")
	s.Do(promptFrame("r2", ""))
	old.Text("later")
	agent.next().say("new")
	events := s.Until(Ended("r2"))
	require.Equal(t, "12345678new", Text(events))
	require.Equal(t, []string{"cancelled", "completed"}, statuses(events, protocol.MessageCompleted))
	require.Equal(t, &protocol.Usage{Model: "m", InputTokens: 7, OutputTokens: 2, Estimated: true}, All(events, protocol.RunUsage)[0].Usage)
}

func TestReplacesMakesTheModelForgetButNotTheLog(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	var seqs []int64
	for _, id := range []string{"r1", "r2", "r3"} {
		seqs = append(seqs, *s.Do(promptFrame(id, "")).Seq)
		agent.next().say("to " + id)
		s.Until(Ended(id))
	}
	s.Do(protocol.Frame{Type: protocol.Prompt, RunID: "r4", Text: "edited", Replaces: "r2"})
	edited := agent.next()
	require.Equal(t, []string{"r1", "to r1", "edited"}, edited.texts(t))
	edited.say("!")
	events := s.Until(Ended("r4"))
	require.Equal(t, &seqs[1], All(events, protocol.RunStarted)[3].Replaces)
	require.Equal(t, "to r1to r2to r3!", Text(events))
}
