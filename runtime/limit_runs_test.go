package runtime_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	. "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

// park leaves a session's run at a question that lasts for timeout.
func park(agent puppet, s Session, timeout time.Duration) (approvalID string) {
	s.Prompt("parked", "go")
	step := agent.next()
	step.Ask(runtime.Question{Prompt: "Sure?", Timeout: timeout})
	step.say("")
	return awaitApproval(s)
}

func doAs(s Session, user string, frame protocol.Frame) protocol.Answer {
	return s.Runtime.Do(s.T.Context(), runtime.Command{Session: s.Key, User: user, Body: frame.Command()})
}

// begun gives the steps that begin before a minute of fake time has passed without one.
func begun(agent puppet) (steps []*step) {
	for {
		select {
		case step := <-agent:
			steps = append(steps, step)
		case <-time.After(time.Minute):
			return steps
		}
	}
}

// finishInTurn takes n steps, and requires that exactly limit of them are under way whenever that many are left.
func finishInTurn(t *testing.T, agent puppet, n, limit int) {
	t.Helper()
	var open []*step
	for ; n > 0; n-- {
		open = append(open, begun(agent)...)
		require.Len(t, open, min(n, limit))
		open[0].say("done")
		open = open[1:]
	}
}

func TestARunThatNoCommandOfItsOwnSetsGoingWaitsForAPlace(t *testing.T) {
	const sessions, limit = 5, 2
	for name, c := range map[string]struct {
		timeout time.Duration
		then    func(Session)
	}{
		"a queued prompt after a cancel": {time.Hour, func(s Session) {
			s.Prompt("queued", "go")
			s.Do(cancelFrame("parked"))
		}},
		"a run whose approval expires": {time.Second, func(Session) {}},
	} {
		for scope, cfg := range map[string]runtime.Config{"of the user": {MaxRunsPerUser: limit}, "of the server": {MaxRuns: limit}} {
			t.Run(name+" "+scope, func(t *testing.T) {
				inFakeTime(t, func(t *testing.T) {
					agent := make(puppet)
					cfg.Agent, cfg.Store = agent, emptyStore(t)
					rt := Start(t, cfg)
					for i := range sessions {
						park(agent, Open(t, rt, fmt.Sprint(i)), c.timeout)
					}
					for i := range sessions {
						c.then(Open(t, rt, fmt.Sprint(i)))
					}
					finishInTurn(t, agent, sessions, limit)
				})
			})
		}
	}
}

func TestRecoveredRunsWaitForAPlaceAndCountOneCrash(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		agent := make(puppet)
		s := boot(t, runtime.Config{Agent: agent}, vfs.NewCrashableMem())
		for i := range 5 {
			Open(t, s.Runtime, fmt.Sprint(i)).Prompt("r1", "go")
			agent.next()
		}
		s.cfg.MaxRunsPerUser = 2
		s.crash()
		finishInTurn(t, agent, 5, 2)
		for i := range 5 {
			events := Open(t, s.Runtime, fmt.Sprint(i)).Until(Is(protocol.RunCompleted))
			require.Equal(t, []protocol.Data{{RunID: "r1", Attempt: 2}}, All(events, protocol.RunRecovered))
		}
	})
}

func TestAnInstanceWithRoomTakesARunThatWaitsOnAFullOne(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		agent, store := make(puppet), handingOver{emptyStore(t)}
		full := Start(t, runtime.Config{Agent: agent, Store: store, MaxRuns: 1})
		s := Open(t, full, "a")
		park(agent, s, time.Hour)
		s.Prompt("queued", "go")
		Open(t, full, "b").Prompt("long", "go")
		agent.next()
		s.Do(cancelFrame("parked"))
		require.Empty(t, begun(agent))
		full.Close()
		Start(t, runtime.Config{Agent: agent, Store: store})
		require.ElementsMatch(t, []string{"long", "queued"}, []string{agent.next().RunID, agent.next().RunID})
	})
}

func TestAWithdrawnPromptPassesItsPlaceOn(t *testing.T) {
	agent, first := startPuppet(t, runtime.Config{MaxRunsPerUser: 1})
	second, running := Open(t, first.Runtime, "b"), Open(t, first.Runtime, "c")
	park(agent, first, time.Hour)
	park(agent, second, time.Hour)
	running.Prompt("running", "go")
	step := agent.next()
	for _, s := range []Session{first, second} {
		s.Prompt(s.Key.ID, "go")
		s.Do(cancelFrame("parked"))
	}
	require.True(t, *first.Do(cancelFrame("a")).Cancelled)
	step.say("done")
	require.Equal(t, "b", agent.next().RunID)
	require.Len(t, All(first.Until(Ended("a")), protocol.RunStarted), 1, "the withdrawn prompt had started")
}

func TestInASharedSessionEachRunCountsForTheUserWhoSentIt(t *testing.T) {
	agent, parked := startPuppet(t, runtime.Config{MaxRunsPerUser: 1})
	yes := approveFrame(park(agent, parked, time.Hour), true)
	own, bobs := Open(t, parked.Runtime, "own"), Open(t, parked.Runtime, "bobs")
	own.Prompt("own", "go")
	ownStep := agent.next()
	require.NotNil(t, doAs(parked, "bob", yes).Error, "another user's yes set the run going")

	require.Nil(t, doAs(bobs, "bob", promptFrame("bobs", "")).Error)
	bobsStep := agent.next()
	refused(t, bobs, promptFrame("cuts-in", protocol.Interrupt), protocol.RateLimited)
	bobs.Prompt("queued", "go")
	bobsStep.say("done")
	bobs.Until(Ended("bobs"))
	row, _ := bobs.Runtime.Session(t.Context(), bobs.Key)
	require.EqualValues(t, len(bobs.Until(Ended("bobs")))-1, row.Head, "the queued prompt took over another user's place")
	ownStep.say("done")
	require.Equal(t, "queued", agent.next().RunID)
	bobs.Do(promptFrame("cuts-in", protocol.Interrupt))
}

func TestPipelinedPromptsThatOnlyQueueAreNoRuns(t *testing.T) {
	var disk slowDisk
	_, s := startPuppet(t, runtime.Config{MaxRunsPerUser: 3, Store: disk.open(t)})
	release := disk.hold()
	answers := make(chan protocol.Answer, 120)
	for i := range cap(answers) {
		cmd := runtime.Command{Session: Open(t, s.Runtime, fmt.Sprint(i/30)).Key, User: "tester", Body: protocol.PromptCommand{Text: "go"}}
		s.Runtime.Submit(cmd, func(answer protocol.Answer) { answers <- answer })
	}
	release()
	refusals := 0
	for range cap(answers) {
		if answer := <-answers; answer.Error != nil {
			refusals++
		}
	}
	require.Equal(t, 30, refusals, "only the fourth session is past the limit")
}

func TestAnEmbeddingProgramHasTheLimitsOnRunsOfTheBinary(t *testing.T) {
	t.Parallel()
	rt := Start(t, runtime.Config{Agent: runtime.AgentFunc(func(ctx context.Context, _ *runtime.Turn) error {
		<-ctx.Done()
		return nil
	})})
	for i := range 50 {
		require.Nil(t, doAs(Open(t, rt, fmt.Sprint(i)), "alice", promptFrame("r1", "")).Error)
	}
	require.ErrorContains(t, doAs(Open(t, rt, "more"), "alice", promptFrame("r1", "")).Error, "you have 50 active runs")
}
