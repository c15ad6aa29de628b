package runtime_test

import (
	"context"
	"encoding/json"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	. "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

type counter = atomic.Int32

func counted(name string, needsApproval bool, runs *counter) runtime.Tool {
	return runtime.Tool{Name: name, NeedsApproval: needsApproval, Run: func(_ context.Context, call runtime.Invocation) (any, error) {
		runs.Add(1)
		return call.Args, nil
	}}
}

func awaitApproval(s Session) string {
	return lastData(s.Until(Is(protocol.ApprovalRequested))).ApprovalID
}

func TestTheFirstAnswerStandsAndTheToolRunsAtMostOnce(t *testing.T) {
	var runs counter
	agent, s := startPuppet(t, runtime.Config{Tools: []runtime.Tool{counted("write", true, &runs)}})
	s.Prompt("r1", "go")
	agent.next().call("write")
	id := awaitApproval(s)
	outcomes := make([]string, 6)
	var sent sync.WaitGroup
	for i := range outcomes {
		sent.Go(func() { outcomes[i] = s.Try(approveFrame(id, i%2 == 0)).Outcome })
	}
	sent.Wait()
	agent.next().say("ok")
	stands := All(s.Until(Ended("r1")), protocol.ApprovalResolved)[0].Outcome
	for _, outcome := range append(outcomes, s.Do(approveFrame(id, true)).Outcome) {
		require.Equal(t, stands, outcome)
	}
	require.Equal(t, map[string]int32{"approved": 1, "denied": 0}[stands], runs.Load())
}

func TestOfTwoParallelCallsOneIsDeniedAndTheModelHearsOfBoth(t *testing.T) {
	var runs counter
	agent, s := startPuppet(t, runtime.Config{Tools: []runtime.Tool{counted("write", true, &runs)}})
	s.Prompt("r1", "go")
	agent.next().call("write", "write")
	asked := All(s.Until(func(e protocol.Event) bool { return e.Type == protocol.ApprovalRequested && e.Data.CallID == "c3" }), protocol.ApprovalRequested)
	s.Do(approveFrame(asked[1].ApprovalID, true))
	s.Until(Is(protocol.ToolResult)) // it does not wait for the other
	denial := approveFrame(asked[0].ApprovalID, false)
	denial.Reason = "Wrong file."
	s.Do(denial)
	calls := agent.next().history(t)[1].Calls
	require.Equal(t, []string{"denied", "completed"}, []string{calls[0].Status, calls[1].Status})
	require.Contains(t, string(calls[0].Output), "Wrong file.")
	require.EqualValues(t, 1, runs.Load())
}

func TestAnAnswerAfterCancelOrExpiryRunsNothing(t *testing.T) {
	for outcome, timeout := range map[string]time.Duration{protocol.Cancelled: time.Hour, protocol.Expired: time.Millisecond} {
		t.Run(outcome, func(t *testing.T) {
			var runs counter
			agent, s := startPuppet(t, runtime.Config{ApprovalTimeout: timeout, Tools: []runtime.Tool{counted("write", true, &runs)}})
			s.Prompt("r1", "go")
			agent.next().call("write")
			id := awaitApproval(s)
			if outcome == protocol.Cancelled {
				s.Do(cancelFrame("r1"))
			} else {
				agent.next().say("nobody answered")
			}
			s.Until(Ended("r1"))
			require.Equal(t, outcome, s.Do(approveFrame(id, true)).Outcome)
			refused(t, s, approveFrame("unknown", true), protocol.NotFound)
			require.Zero(t, runs.Load())
		})
	}
}

func TestAQuestionTakesOnlyAValueThatFitsItsSchema(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	s.Prompt("r1", "go")
	first := agent.next()
	first.Ask(runtime.Question{Prompt: "How many?", Schema: json.RawMessage(`{"type":"integer","maximum":5}`), Private: json.RawMessage(`"secret"`)})
	first.say("Well")
	answer := approveFrame(awaitApproval(s), true)
	for _, bad := range []json.RawMessage{nil, []byte(`6`), []byte(`"3"`), []byte(`1e999999999`)} {
		answer.Value = bad
		refused(t, s, answer, protocol.BadFrame)
	}
	answer.Value = json.RawMessage(`3`)
	s.Do(answer)
	second := agent.next()
	require.Equal(t, []runtime.Approval{{ID: answer.ApprovalID, Private: []byte(`"secret"`), Outcome: "approved", Value: []byte(`3`)}}, second.history(t)[1].Approvals)
	second.say("ok")
	require.NotContains(t, string(protocol.AppendJSON(nil, s.Until(Ended("r1")))), "secret")
}

func TestASchemaReadsNoFile(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	path := t.TempDir() + "/schema.json"
	require.NoError(t, os.WriteFile(path, []byte(`{}`), 0o600))
	s.Prompt("r1", "go")
	first := agent.next()
	first.Ask(runtime.Question{Schema: protocol.AppendJSON(nil, map[string]string{"$ref": "file://" + path})})
	first.say("")
	require.Equal(t, "agent_error", lastData(s.Until(Ended("r1"))).Code)
}

func TestRunsParkedOnApprovalsCannotPassTheLimitOnRuns(t *testing.T) {
	agent, parked := startPuppet(t, runtime.Config{MaxRunsPerUser: 1, Tools: []runtime.Tool{counted("write", true, new(counter))}})
	parked.Prompt("r1", "go")
	agent.next().call("write")
	answer := approveFrame(awaitApproval(parked), true)
	other := Open(t, parked.Runtime, "b")
	other.Prompt("r1", "go")
	refused(t, parked, answer, protocol.RateLimited)
	other.Do(cancelFrame("r1"))
	parked.Do(answer)
}
