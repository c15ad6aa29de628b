package runtime_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	. "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	valueLimit = 4 << 10
	textLimit  = 40 << 10
	dataLimit  = 400 << 10
)

func withSmallOutputs(cfg runtime.Config) runtime.Config {
	cfg.MaxValueBytes, cfg.MaxRunTextBytes, cfg.MaxRunDataBytes = valueLimit, textLimit, dataLimit
	return cfg
}

func objectOf(size int) json.RawMessage {
	return json.RawMessage(`{"a":"` + strings.Repeat("x", size-8) + `"}`)
}

func TestAnAgentThatPassesABoundFailsItsRunAndIsStopped(t *testing.T) {
	large, long := objectOf(valueLimit+1), strings.Repeat("x", valueLimit+1)
	fine := objectOf(valueLimit / 2)
	for name, c := range map[string]struct {
		times int
		emit  func(turn *runtime.Turn, i int)
		cause string
	}{
		"text":                {20, func(turn *runtime.Turn, _ int) { turn.Text(long) }, "text"},
		"text in one piece":   {1, func(turn *runtime.Turn, _ int) { turn.Text(strings.Repeat(long, 20)) }, "text"},
		"reasoning":           {20, func(turn *runtime.Turn, _ int) { turn.Reasoning(long) }, "text"},
		"a sub-agent's text":  {20, func(turn *runtime.Turn, _ int) { turn.Subagent("s").Text(long) }, "text"},
		"text that is undone": {20, func(turn *runtime.Turn, _ int) { turn.Text(long); turn.Retry() }, "text"},
		"a custom event":      {1, func(turn *runtime.Turn, _ int) { turn.Custom("chart", large) }, "custom event"},
		"its name":            {1, func(turn *runtime.Turn, _ int) { turn.Custom(long, 1) }, "custom event"},
		"custom events":       {400, func(turn *runtime.Turn, _ int) { turn.Custom("chart", fine) }, "events"},
		"empty messages":      {4000, func(turn *runtime.Turn, _ int) { turn.StartMessage(); turn.EndMessage() }, "events"},
		"a plan":              {1, func(turn *runtime.Turn, _ int) { turn.Plan(make([]protocol.PlanStep, valueLimit)...) }, "plan"},
		"a plan, as JSON": {1, func(turn *runtime.Turn, _ int) {
			turn.Plan(protocol.PlanStep{Text: strings.Repeat("\x01", valueLimit/4)})
		}, "plan"},
		"a question":   {1, func(turn *runtime.Turn, _ int) { turn.Ask(runtime.Question{Prompt: long}) }, "question"},
		"its schema":   {1, func(turn *runtime.Turn, _ int) { turn.Ask(runtime.Question{Schema: large}) }, "schema"},
		"questions":    {1001, func(turn *runtime.Turn, _ int) { turn.Ask(runtime.Question{}) }, "questions"},
		"private data": {1, func(turn *runtime.Turn, _ int) { turn.Keep(objectOf(dataLimit + 1)) }, "private data"},
		"that of a call": {1, func(turn *runtime.Turn, _ int) {
			turn.Call(runtime.CallRequest{Name: "t", Private: objectOf(2 * valueLimit)})
		}, "calls"},
		"calls":               {1001, func(turn *runtime.Turn, _ int) { turn.Call(runtime.CallRequest{Name: "t"}) }, "calls"},
		"their sum":           {10, func(turn *runtime.Turn, _ int) { turn.Call(runtime.CallRequest{Name: "t", Args: fine}) }, "calls"},
		"reported arguments":  {1, func(turn *runtime.Turn, _ int) { turn.ReportCall("x", runtime.CallRequest{Name: "t", Args: large}) }, "arguments"},
		"open reported calls": {1001, func(turn *runtime.Turn, i int) { turn.ReportCall(fmt.Sprint(i), runtime.CallRequest{Name: "t"}) }, "open calls"},
		"a message's calls": {1, func(turn *runtime.Turn, _ int) {
			call := runtime.ReportedCall{CallRequest: runtime.CallRequest{Name: "t", Args: fine}}
			turn.EndMessageWith(runtime.MessageEnd{Calls: slices.Repeat([]runtime.ReportedCall{call}, 10)})
		}, "calls"},
		"open sub-agents": {1001, func(turn *runtime.Turn, _ int) { turn.Subagent("s") }, "open sub-agents"},
	} {
		t.Run(name, func(t *testing.T) {
			var ran counter
			agent, s := startPuppet(t, withSmallOutputs(runtime.Config{Tools: []runtime.Tool{counted("t", false, &ran)}}))
			s.Prompt("r1", "go")
			step := agent.next()
			for i := range c.times {
				c.emit(step.Turn, i)
			}
			events := s.Until(Ended("r1")) // the step has not returned
			require.Equal(t, "output_limit", lastData(events).Code)
			require.Contains(t, lastData(events).Message, c.cause)
			<-step.ctx.Done()
			require.LessOrEqual(t, len(Text(events)), textLimit)
			require.Zero(t, ran.Load())

			s.Prompt("r2", "again")
			next := agent.next()
			next.Custom("chart", fine)
			next.say(strings.Repeat("y", textLimit))
			require.Len(t, All(s.Until(Ended("r2")), protocol.RunCompleted), 1, "each run has bounds of its own")
		})
	}
}

func TestTheBoundsOfARunHoldAcrossItsStepsAndToolsResultsCount(t *testing.T) {
	for name, c := range map[string]struct {
		text, result int
		steps        int32
	}{"text": {text: textLimit / 4, steps: 5}, "results": {result: dataLimit / 4, steps: 4}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var steps counter
			s := Open(t, Start(t, withSmallOutputs(runtime.Config{
				Tools: []runtime.Tool{{Name: "t", Run: func(context.Context, runtime.Invocation) (any, error) { return strings.Repeat("x", c.result), nil }}},
				Agent: runtime.AgentFunc(func(_ context.Context, turn *runtime.Turn) error {
					steps.Add(1)
					turn.Text(strings.Repeat("x", c.text))
					turn.Call(runtime.CallRequest{Name: "t"})
					return nil
				}),
			})), "a")
			s.Prompt("r1", "go")
			require.Equal(t, "output_limit", lastData(s.Until(Ended("r1"))).Code)
			require.Equal(t, c.steps, steps.Load())
		})
	}
}

func TestACallWithArgumentsPastTheBoundDoesNotRunAndTheModelHearsWhy(t *testing.T) {
	var ran counter
	agent, s := startPuppet(t, withSmallOutputs(runtime.Config{Tools: []runtime.Tool{counted("t", false, &ran)}}))
	s.Prompt("r1", "go")
	step := agent.next()
	step.Call(runtime.CallRequest{Name: "t", Args: objectOf(valueLimit + 1)})
	step.Call(runtime.CallRequest{Name: "t", Args: objectOf(valueLimit)})
	step.say("")
	calls := agent.next().history(t)[1].Calls
	require.Equal(t, []string{"failed", "completed"}, []string{calls[0].Status, calls[1].Status})
	require.Contains(t, string(calls[0].Output), fmt.Sprint("limit of ", valueLimit, " bytes"))
	require.Equal(t, "{}", string(calls[0].Args))
	require.EqualValues(t, 1, ran.Load())
}

func TestPrivateDataMayBeAsLargeAsADocumentThatTheProviderFetched(t *testing.T) {
	agent, s := startPuppet(t, withSmallOutputs(runtime.Config{}))
	document := objectOf(4 * valueLimit)
	s.Prompt("r1", "go")
	step := agent.next()
	step.ReportCall("fetch", runtime.CallRequest{Name: "fetch"})
	step.Report("fetch", runtime.Result{Private: document})
	step.EndMessageWith(runtime.MessageEnd{Private: document})
	step.Mark(json.RawMessage(`{}`), document)
	step.Keep(document)
	step.say("")
	require.Len(t, All(s.Until(Ended("r1")), protocol.RunCompleted), 1)
	s.Prompt("r2", "again")
	heard := agent.next().history(t)
	kept := []json.RawMessage{heard[1].Calls[0].ResultPrivate, heard[2].EndPrivate, heard[2].Marks[0].Private, heard[2].Private}
	require.Equal(t, slices.Repeat([]json.RawMessage{document}, 4), kept)
}

// entryMeter notes the most bytes that one read of entries gave.
type entryMeter struct {
	runtime.Store
	most *atomic.Int64
}

func (w entryMeter) Entries(ctx context.Context, r runtime.EntryRange) ([]runtime.Entry, error) {
	entries, err := w.Store.Entries(ctx, r)
	size := 0
	for _, e := range entries {
		size += len(e.Value)
	}
	if int64(size) > w.most.Load() {
		w.most.Store(int64(size))
	}
	return entries, err
}

func (w entryMeter) Snapshot(_ context.Context, read func(runtime.Reader) error) error {
	return read(w)
}

func TestLargePrivateDataAmongSmallIsReadAPieceAtATime(t *testing.T) {
	const large = 256 << 10
	db := entryMeter{emptyStore(t), new(atomic.Int64)}
	agent, s := startPuppet(t, runtime.Config{Store: db})
	s.Prompt("r1", "go")
	step := agent.next()
	for _, size := range []int{10, large, 10} {
		for range 8 {
			step.Mark(json.RawMessage(`{}`), objectOf(size))
		}
	}
	step.say("")
	s.Prompt("r2", "again")
	step = agent.next()
	for name, read := range map[string]func(){
		"history": func() { require.Len(t, step.history(t)[1].Marks, 24) },
		"fork":    func() { mustFork(s, "b", "r1") },
		"export":  func() { exportAll(t, db) },
	} {
		db.most.Store(0)
		read()
		assert.InDelta(t, large, db.most.Load(), large/2, name)
	}
}

func TestNamesAndErrorsOfAnyLengthAreLoggedShort(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	long := strings.Repeat("é", 100_000)
	s.Prompt("r1", "go")
	step := agent.next()
	step.StartUsage(long, 1)
	step.Retrying(2, long, time.Now())
	step.Usage(protocol.Usage{Model: long})
	step.Subagent(long)
	for _, ref := range []string{long + "1", long + "2", long + "3"} {
		step.ReportCall(ref, runtime.CallRequest{Name: long})
	}
	step.ReportResult(long+"2", nil, errors.New("the second"))
	step.Call(runtime.CallRequest{Name: long})
	step.Ask(runtime.Question{Ref: long + "3"})
	step.say("")
	s.Do(approveFrame(awaitApproval(s), true))
	agent.next().result <- &runtime.RunError{Code: long, Message: long, Reason: long}
	s.Prompt("r2", "go")
	step = agent.next()
	step.Finish(long)
	step.say("")

	events := s.Until(Ended("r2"))
	for _, event := range events {
		require.Less(t, len(protocol.AppendJSON(nil, event)), 20_000, event.Type)
	}
	calls := All(events, protocol.ToolCall)
	require.Equal(t, calls[1].CallID, All(events, protocol.ToolResult)[0].CallID, "long refs still tell calls apart")
	require.Equal(t, calls[2].CallID, All(events, protocol.ApprovalRequested)[0].CallID)
}
