package runtime_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	. "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

const (
	relayedTokens = 200
	relayPeriod   = 20 * time.Millisecond
)

// relay is an agent whose upstream sends tokens at a steady pace, each with the time at which it came.
type relay struct{ waits, steps atomic.Int64 }

func (r *relay) Step(ctx context.Context, turn *runtime.Turn) error {
	r.steps.Add(1)
	defer r.steps.Add(-1)
	began := time.Now()
	for i := 0; i < relayedTokens && ctx.Err() == nil; i++ {
		came := began.Add(time.Duration(i) * relayPeriod)
		if wait := time.Until(came); wait > 0 {
			time.Sleep(wait)
			r.waits.Add(1)
			turn.Pace()
		}
		turn.Text(fmt.Sprint(came.UnixMilli(), " "))
	}
	return nil
}

func startRelays(t *testing.T, budget float64) (*relay, []Session) {
	agent := &relay{}
	rt := Start(t, runtime.Config{Agent: agent})
	rt.SetBudget(budget)
	sessions := make([]Session, 20)
	for i := range sessions {
		sessions[i] = Open(t, rt, fmt.Sprint("s", i))
		sessions[i].Prompt("r1", "go")
		time.Sleep(7 * time.Millisecond)
	}
	return agent, sessions
}

func TestAnAgentThatPacesItselfReadsLessOftenUnderLoadAndIsNotHeldTwice(t *testing.T) {
	for name, c := range map[string]struct {
		budget       float64
		delayMs      int64
		fewest, most int
	}{
		"light": {1e6, 5, relayedTokens - 1, relayedTokens - 1},
		"heavy": {20, 185, relayedTokens / 10, relayedTokens / 6},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T) {
				agent, sessions := startRelays(t, c.budget)
				time.Sleep(2 * relayedTokens * relayPeriod)
				for _, s := range sessions {
					var times []int64
					for _, e := range s.Until(Ended("r1")) {
						for token := range strings.FieldsSeq(e.Data.Text) {
							if came, _ := strconv.ParseInt(token, 10, 64); e.Type == protocol.MessageDelta {
								require.LessOrEqual(t, e.Time-came, c.delayMs)
								times = append(times, came)
							}
						}
					}
					require.Len(t, times, relayedTokens)
					require.IsIncreasing(t, times)
				}
				waits := int(agent.waits.Load()) / len(sessions)
				require.True(t, c.fewest <= waits && waits <= c.most, "%d waits", waits)
			})
		})
	}
}

func TestACancelEndsTheWaitOfAnAgentThatPacesItself(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		agent, sessions := startRelays(t, 20)
		time.Sleep(time.Second)
		for _, s := range sessions {
			s.Do(cancelFrame("r1"))
		}
		time.Sleep(relayPeriod)
		synctest.Wait()
		require.Zero(t, agent.steps.Load())
	})
}

func TestSpeakersOnSeveralGoroutinesLoseNoText(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	s.Prompt("r1", "go")
	step := agent.next()
	const each = 3000
	var speaking sync.WaitGroup
	for _, speak := range []func(string){step.Text, step.Text, step.Reasoning, step.Subagent("helper").Text} {
		speaking.Go(func() {
			for range each {
				speak("é.")
			}
		})
	}
	speaking.Wait()
	step.say("")
	said := map[string]string{}
	for _, e := range s.Until(Ended("r1")) {
		said[fmt.Sprint(e.Type, " ", e.Data.SubagentID != "")] += e.Data.Text
	}
	text := strings.Repeat("é.", each)
	for kind, want := range map[string]string{protocol.MessageDelta + " false": text + text, protocol.ReasoningDelta + " false": text, protocol.MessageDelta + " true": text} {
		require.True(t, said[kind] == want, "%s has %d bytes, not %d", kind, len(said[kind]), len(want))
	}
}

func TestTextAndReasoningMayEachBeCutInsideAnyCharacter(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	s.Prompt("r1", "go")
	step := agent.next()
	random := rand.New(rand.NewPCG(1, 2))
	want := strings.Repeat("aé€😀", 300)
	left, speak := []string{want, want}, []func(string){step.Text, step.Reasoning}
	for kind := 0; left[0]+left[1] != ""; {
		n := min(1+random.IntN(5), len(left[kind]))
		speak[kind](left[kind][:n])
		left[kind] = left[kind][n:]
		switch random.IntN(10) {
		case 0:
			step.AwaitCommit()
		case 1, 2:
			kind = 1 - kind
		}
	}
	step.say("")
	said := map[string]string{}
	for _, e := range s.Until(Ended("r1")) {
		said[e.Type] += e.Data.Text
	}
	require.Equal(t, want, said[protocol.MessageDelta])
	require.Equal(t, want, said[protocol.ReasoningDelta])
}
