package runtime_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime"
	. "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

// deafToEndings loses the reply to each commit that leaves a session with no run.
type deafToEndings struct{ runtime.SharedStore }

func (d deafToEndings) Update(ctx context.Context, changes []*runtime.Change, decide func(runtime.Tx) error) error {
	err := d.SharedStore.Update(ctx, changes, decide)
	if c := changes[0]; len(c.Blocks) > 0 && c.Record.Times[runtime.Due] == 0 {
		return errors.New("the reply was lost")
	}
	return err
}

func TestARunWhoseLastCommitLosesItsReplyIsStillReportedOnce(t *testing.T) {
	store, err := postgres.Open(t.Context(), pgtest.URL(t), postgres.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	outcomes := make(chan string, 4)
	agent, s := startPuppet(t, runtime.Config{
		Store: deafToEndings{store}, Observer: runtime.Observer{RunEnded: func(outcome string) { outcomes <- outcome }},
	})
	s.Prompt("r1", "go")
	agent.next().say("done")
	s.Until(Ended("r1"))
	s.Prompt("r2", "go")
	s.Try(cancelFrame("r2"))
	require.Eventually(t, func() bool { return len(outcomes) == 2 }, time.Minute, time.Millisecond)
	s.Runtime.Close()
	require.Equal(t, []string{"completed", "cancelled"}, []string{<-outcomes, <-outcomes})
	require.Empty(t, outcomes)
}
