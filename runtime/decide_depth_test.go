package runtime_test

import (
	"context"
	"encoding/json"
	"io/fs"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

// encoding/json takes a value of this depth by itself, but not inside an event.
func TestDeeplyNestedValuesLeaveTheSessionReadable(t *testing.T) {
	t.Parallel()
	deep := json.RawMessage(`{"a":` + strings.Repeat("[", 9_999) + strings.Repeat("]", 9_999) + `}`)
	agents := map[string]func(*runtime.Turn){
		"args":     func(turn *runtime.Turn) { turn.Call(runtime.CallRequest{Name: "deep", Args: deep}) },
		"output":   func(turn *runtime.Turn) { turn.Call(runtime.CallRequest{Name: "deep"}) },
		"reported": func(turn *runtime.Turn) { turn.ReportCall("x", runtime.CallRequest{Name: "own", Args: deep}) },
		"custom":   func(turn *runtime.Turn) { turn.Custom("deep", deep) },
		"private":  func(turn *runtime.Turn) { turn.Keep(deep) },
	}
	store := emptyStore(t)
	rt := runtimetest.Start(t, runtime.Config{
		Store: store,
		Tools: []runtime.Tool{{Name: "deep", Run: func(context.Context, runtime.Invocation) (any, error) { return deep, nil }}},
		Agent: runtime.AgentFunc(func(ctx context.Context, turn *runtime.Turn) error {
			if emit := agents[turn.Prompt]; emit != nil && turn.Step == 0 {
				emit(turn)
			}
			for _, err := range turn.History(ctx) {
				if err != nil {
					return err
				}
			}
			return nil
		}),
	})
	for name := range agents {
		t.Run(name, func(t *testing.T) {
			s := story{runtimetest.Open(t, rt, name), t, store, true}
			s.tell("r1", name)
			s.tell("r2", "go on")
			require.NotPanics(t, func() { protocol.AppendJSON(nil, rt.History(t.Context(), s.Key, protocol.HistoryQuery{})) })
			events := s.Until(runtimetest.Ended("r2"))
			require.Equal(t, protocol.RunCompleted, events[len(events)-1].Type)
			switch results := runtimetest.All(events, protocol.ToolResult); name {
			case "args":
				require.Equal(t, protocol.Failed, results[0].Status, "the tool does not run with other arguments than the model's")
			case "output":
				require.True(t, results[0].Status == protocol.Completed && results[0].Truncated)
			}
		})
	}
	require.EqualValues(t, len(agents), importAll(t, emptyStore(t), exportAll(t, store)).Sessions)
}

func TestAnErrorThatIsMalformedStillFailsItsRun(t *testing.T) {
	t.Parallel()
	errs := map[string]error{"nil-pointer": (*fs.PathError)(nil), "no-code": &runtime.RunError{}}
	agent := runtime.AgentFunc(func(_ context.Context, turn *runtime.Turn) error { return errs[turn.Prompt] })
	rt := runtimetest.Start(t, runtime.Config{Agent: agent})
	for name := range errs {
		s := runtimetest.Open(t, rt, name)
		s.Prompt("r", name)
		failure := runtimetest.All(s.Until(runtimetest.Ended("r")), protocol.RunFailed)[0]
		require.Equal(t, "agent_error", failure.Code)
		require.NotEmpty(t, failure.Message)
	}
}
