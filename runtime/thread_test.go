package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func TestAnAgentSeesHowRunsEndedAndItsThreadNumberSurvivesAnExport(t *testing.T) {
	t.Parallel()
	agent := runtime.AgentFunc(func(ctx context.Context, turn *runtime.Turn) error {
		if turn.Prompt == "fail" {
			return &runtime.RunError{Code: "blocked"}
		}
		err := turn.NextThread(ctx)
		turn.Text(fmt.Sprint(turn.ThreadNumber()))
		for run, readErr := range turn.History(ctx) {
			err = errors.Join(err, readErr)
			turn.Text(fmt.Sprintf(" %s:%t:%s:%s", run.RunID, run.Replaces, run.Outcome, run.Code))
		}
		return err
	})
	first, moved := emptyStore(t), emptyStore(t)
	s := runtimetest.Open(t, runtimetest.Start(t, runtime.Config{Store: first, Agent: agent}), "s")
	for _, run := range [][3]string{{"r1", "fail", ""}, {"r2", "go", ""}, {"r3", "go", "r2"}} {
		s.Do(protocol.Frame{Type: protocol.Prompt, RunID: run[0], Text: run[1], Replaces: run[2]})
		s.Until(runtimetest.Ended(run[0]))
	}
	importAll(t, moved, exportAll(t, first))
	s = runtimetest.Open(t, runtimetest.Start(t, runtime.Config{Store: moved, Agent: agent}), "s")
	s.Prompt("r4", "go")
	require.Regexp(t, `3 r4:false:: r3:true:completed: r1:false:failed:blocked$`, runtimetest.Text(s.Until(runtimetest.Ended("r4"))))
}
