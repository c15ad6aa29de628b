package runtime_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

func withTools(runID string, names ...string) protocol.Frame {
	frame := promptFrame(runID, "")
	for _, name := range names {
		frame.Tools = append(frame.Tools, protocol.ClientTool{Name: name})
	}
	return frame
}

func claimFrame(callID, claimID string) protocol.Frame {
	return protocol.Frame{Type: protocol.Claim, CallID: callID, ClaimID: claimID}
}

func resultFrame(callID, claimID, output string) protocol.Frame {
	return protocol.Frame{Type: protocol.Result, CallID: callID, ClaimID: claimID, Output: json.RawMessage(output)}
}

// awaitCalls gives the first n calls.
func awaitCalls(s runtimetest.Session, n int) []protocol.Data {
	return runtimetest.All(s.Until(func(e protocol.Event) bool {
		if e.Type == protocol.ToolCall {
			n--
		}
		return n == 0
	}), protocol.ToolCall)
}

func lastCalls(t *testing.T, turn *step) (all []string) {
	messages := turn.history(t)
	for _, call := range messages[len(messages)-1].Calls {
		all = append(all, fmt.Sprintf("%s %s %.24s", call.Name, call.Status, call.Output))
	}
	return all
}

func TestAClientsCallWaitsThroughCrashesAndIsGrantedOnce(t *testing.T) {
	agent, s := bootPuppet(t)
	s.Do(withTools("r", "locate"))
	agent.next().call("locate")
	call := awaitCalls(s.Session, 1)[0]
	require.True(t, call.Client)
	row, _ := s.Runtime.Session(t.Context(), s.Key)
	require.Equal(t, "waiting", row.Status)

	s.crash()
	require.Equal(t, protocol.Forbidden, doAs(s.Session, "bob", claimFrame(call.CallID, "bobs")).Code)
	require.Equal(t, protocol.Forbidden, doAs(s.Session, "bob", resultFrame(call.CallID, "bobs", `1`)).Code)
	require.True(t, *s.Do(claimFrame(call.CallID, "first")).Granted)
	s.crash()
	require.False(t, *s.Do(claimFrame(call.CallID, "second")).Granted)
	refused(t, s.Session, resultFrame(call.CallID, "second", `"there"`), protocol.Conflict)
	refused(t, s.Session, resultFrame("c999", "first", `"there"`), protocol.NotFound)
	require.True(t, *s.Do(claimFrame(call.CallID, "first")).Granted)
	require.Equal(t, protocol.Completed, s.Do(resultFrame(call.CallID, "first", `"here"`)).Status)

	turn := agent.next()
	require.Equal(t, []string{`locate completed "here"`}, lastCalls(t, turn))
	turn.say("done")
	events := s.Until(runtimetest.Ended("r"))
	require.Empty(t, runtimetest.All(events, protocol.RunRecovered), "it held a lease while it waited")
	require.False(t, *s.Do(claimFrame(call.CallID, "first")).Granted)
	failure := protocol.Frame{Type: protocol.Result, CallID: call.CallID, ClaimID: "first", Error: new("no")}
	require.Equal(t, protocol.Completed, s.Do(failure).Status)
}

func TestAClientsCallEndsByItsDeadlineOrWithItsRun(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		agent := make(puppet)
		s := runtimetest.Open(t, runtimetest.Start(t, runtime.Config{Agent: agent, ApprovalTimeout: 50 * time.Second, ToolTimeout: 5 * time.Second}), "a")
		s.Do(withTools("r", "claimed", "ignored"))
		agent.next().call("claimed", "ignored")
		calls := awaitCalls(s, 2)
		s.Do(claimFrame(calls[0].CallID, "tab"))
		time.Sleep(4 * time.Second)
		s.Do(claimFrame(calls[0].CallID, "tab")) // which buys no time
		time.Sleep(2 * time.Second)
		require.Equal(t, protocol.Unknown, s.Do(resultFrame(calls[0].CallID, "tab", `1`)).Status)
		turn := agent.next()
		require.Equal(t, []string{`claimed unknown "The outcome is unknown:`, `ignored denied "No browser took up this`}, lastCalls(t, turn))

		turn.call("claimed", "ignored")
		calls = awaitCalls(s, 4)[2:]
		s.Do(claimFrame(calls[0].CallID, "tab"))
		s.Do(cancelFrame("r"))
		require.False(t, *s.Do(claimFrame(calls[1].CallID, "tab")).Granted)
		results := runtimetest.All(s.Until(runtimetest.Ended("r")), protocol.ToolResult)
		require.Contains(t, string(results[2].Output), "while the tool ran")
		require.Contains(t, string(results[3].Output), "before the tool started")
	})
}

func TestAClientsToolNeverTakesAServersNameOrPassesTheHook(t *testing.T) {
	run := func(context.Context, runtime.Invocation) (any, error) { return "the server's", nil }
	agent, s := startPuppet(t, runtime.Config{
		Tools: []runtime.Tool{{Name: "pay", Run: run, NeedsApproval: true}, {Name: "erase", Run: run}},
		Hook: func(context.Context, runtime.HookRequest) (runtime.HookAnswer, error) {
			return runtime.HookAnswer{Tools: []string{"pay", "locate"}}, nil
		},
	})
	s.Do(withTools("r", "pay", "erase", "locate", "barred"))
	turn := agent.next()
	require.Len(t, turn.Tools, 2)
	turn.call("pay", "erase", "locate", "barred")
	calls := awaitCalls(s, 4)
	for i, call := range calls {
		require.Equal(t, i == 2, call.Client, call.Name)
		require.Equal(t, i == 2, *s.Do(claimFrame(call.CallID, "tab")).Granted, call.Name)
	}
	refused(t, s, resultFrame(calls[0].CallID, "tab", `"paid"`), protocol.NotFound)
}

func TestAPromptWithOtherToolsIsAnotherPromptAndDoesNotSteer(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	s.Do(withTools("r", "locate"))
	refused(t, s, withTools("r", "other"), protocol.Conflict)
	same, other := withTools("same", "locate"), withTools("other", "other")
	same.IfBusy, other.IfBusy = protocol.Steer, protocol.Steer
	turn := agent.next()
	s.Do(other)
	s.Do(same)
	turn.call("missing")
	require.Equal(t, []string{"r", "", "same"}, agent.next().texts(t))
}

func TestAClientsResultsCountAgainstTheRunsOutput(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{MaxRunDataBytes: 4 << 10})
	s.Do(withTools("r", "read"))
	agent.next().call("read")
	s.Do(resultFrame(awaitCalls(s, 1)[0].CallID, "tab", `"`+strings.Repeat("x", 5<<10)+`"`))
	require.Equal(t, "output_limit", lastData(s.Until(runtimetest.Ended("r"))).Code)
}

func TestOfClaimsOnTwoInstancesOneIsGranted(t *testing.T) {
	t.Parallel()
	const calls = 8
	url, agent := pgtest.URL(t), make(puppet)
	var tabs []runtimetest.Session
	for range 2 {
		tabs = append(tabs, runtimetest.Open(t, runtimetest.Start(t, runtime.Config{Store: storeOn(t, url), Agent: agent}), "a"))
	}
	tabs[0].Do(withTools("r", "locate"))
	agent.next().call(strings.Fields(strings.Repeat("locate ", calls))...)
	var granted atomic.Int64
	var racing sync.WaitGroup
	for _, call := range awaitCalls(tabs[1], calls) {
		for i := range 4 {
			racing.Go(func() {
				if answer := tabs[i%2].Try(claimFrame(call.CallID, fmt.Sprint(i))); answer.Error == nil && *answer.Granted {
					granted.Add(1)
					tabs[(i+1)%2].Try(resultFrame(call.CallID, fmt.Sprint(i), `1`))
				}
			})
		}
	}
	racing.Wait()
	require.EqualValues(t, calls, granted.Load())
	require.Len(t, lastCalls(t, agent.next()), calls)
}
