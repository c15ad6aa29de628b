package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	. "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/stretchr/testify/require"
)

func openDisk(t *testing.T, fs vfs.FS) *embedded.Store {
	store, err := embedded.Open("/store", embedded.Options{FS: fs})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

// server is a runtime on a disk that loses what was not synced.
type server struct {
	Session
	t    *testing.T
	cfg  runtime.Config
	disk *vfs.MemFS
}

func boot(t *testing.T, cfg runtime.Config, disk *vfs.MemFS) *server {
	cfg.Store = openDisk(t, disk)
	return &server{Open(t, Start(t, cfg), "a"), t, cfg, disk}
}

func bootPuppet(t *testing.T, tools ...runtime.Tool) (puppet, *server) {
	t.Parallel()
	agent := make(puppet)
	return agent, boot(t, runtime.Config{Agent: agent, Tools: tools}, vfs.NewCrashableMem())
}

func (s *server) crash() {
	disk := s.disk.CrashClone(vfs.CrashCloneCfg{})
	s.Runtime.Close()
	*s = *boot(s.t, s.cfg, disk)
}

func (s *server) restart() {
	s.Runtime.Close()
	s.crash()
}

func TestAfterACrashMidMessageTheStepIsTakenAgainAndTheQueueFollows(t *testing.T) {
	agent, s := bootPuppet(t)
	s.Prompt("r1", "one")
	s.Prompt("r2", "two")
	agent.next().Text("half")
	s.Until(Is(protocol.MessageDelta))
	s.crash()
	again := agent.next() // with no client attached
	require.Equal(t, []string{"one"}, again.texts(t))
	again.say("whole")
	agent.next().say("second")
	events := s.Until(Ended("r2"))
	require.Equal(t, []protocol.Data{{RunID: "r1", Attempt: 2}}, All(events, protocol.RunRecovered))
	require.Equal(t, []string{"superseded", "completed", "completed"}, statuses(events, protocol.MessageCompleted))
	require.True(t, *s.Prompt("r1", "one").Duplicate)
}

func TestAToolThatStartedOrFinishedNeverRunsAgain(t *testing.T) {
	var runs counter
	began := make(chan struct{})
	agent, s := bootPuppet(t, counted("quick", false, &runs), runtime.Tool{Name: "slow", Run: func(ctx context.Context, _ runtime.Invocation) (any, error) {
		close(began)
		runs.Add(1)
		<-ctx.Done()
		return nil, ctx.Err()
	}})
	s.Prompt("r1", "go")
	agent.next().call("quick", "slow")
	<-began
	s.Until(Is(protocol.ToolResult))
	s.crash()
	calls := agent.next().history(t)[1].Calls
	require.Equal(t, []string{"completed", "unknown"}, []string{calls[0].Status, calls[1].Status})
	require.Contains(t, string(calls[1].Output), "may or may not")
	require.EqualValues(t, 2, runs.Load())
}

func TestAnApprovalWaitsThroughACrashAndACancelStands(t *testing.T) {
	var runs counter
	agent, s := bootPuppet(t, counted("write", true, &runs))
	s.Prompt("r1", "go")
	agent.next().call("write")
	before := s.Until(Is(protocol.ApprovalRequested))
	s.crash()
	s.Do(approveFrame(lastData(before).ApprovalID, true))
	agent.next()
	s.Do(cancelFrame("r1"))
	s.crash()
	s.Prompt("r2", "next")
	require.Equal(t, "r2", agent.next().RunID)
	events := s.Until(Ended("r1"))
	require.Equal(t, before, events[:len(before)])
	require.Equal(t, []string{"approval.resolved", "tool.result", "run.cancelled"}, Types(events[len(before):]))
	require.EqualValues(t, 1, runs.Load())
}

func TestAStepThatIsNotSafeToRepeatFailsAndItsOutputStays(t *testing.T) {
	agent, s := bootPuppet(t)
	s.Prompt("r1", "go")
	first := agent.next()
	first.Text("kept")
	require.NoError(t, first.Unrepeatable(first.ctx))
	s.crash()
	events := s.Until(Ended("r1"))
	require.Equal(t, "interrupted", lastData(events).Code)
	require.Equal(t, []string{"failed"}, statuses(events, protocol.MessageCompleted))
	require.Equal(t, "kept", Text(events))
}

func TestTheThirdCrashFailsTheRunAndCleanStopsDoNotCount(t *testing.T) {
	agent, s := bootPuppet(t)
	s.Prompt("r1", "go")
	for _, stop := range []func(){s.restart, s.crash, s.restart, s.restart, s.crash, s.restart, s.crash} {
		agent.next()
		stop()
	}
	events := s.Until(Ended("r1"))
	require.Equal(t, "crashed", lastData(events).Code)
	require.Len(t, All(events, protocol.RunRecovered), 6)
}

func TestADrainLetsTheActiveRunFinishAndStartsNoOther(t *testing.T) {
	agent, s := bootPuppet(t, counted("look", false, new(counter)))
	s.Prompt("r1", "go")
	first := agent.next()
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	s.Runtime.Drain(expired)
	require.Error(t, s.Runtime.Ready(t.Context()))
	first.call("look")
	agent.next().say("done")
	s.Runtime.Drain(t.Context())
	s.Prompt("r2", "later")
	require.Len(t, All(s.Until(Is(protocol.RunQueued)), protocol.RunCompleted), 1)
	s.restart()
	agent.next().say("after the restart")
	require.Empty(t, All(s.Until(Ended("r2")), protocol.RunRecovered))
}

// hooked calls around before and after each commit.
type hooked struct {
	runtime.Store
	around func(commit func() error) error
}

func (h hooked) Update(ctx context.Context, changes []*runtime.Change, decide func(runtime.Tx) error) error {
	return h.around(func() error { return h.Store.Update(ctx, changes, decide) })
}

// ledger sets up an agent that streams, pays with approval, and streams again. Each
// payment is a byte appended to a real file.
func ledger(path string) runtime.Config {
	pay := func(context.Context, runtime.Invocation) (any, error) {
		file, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		if err != nil {
			return nil, err
		}
		_, err = file.WriteString("$")
		return "paid", errors.Join(err, file.Close())
	}
	return runtime.Config{
		Tools: []runtime.Tool{{Name: "pay", NeedsApproval: true, Run: pay}, counted("look", false, new(counter))},
		Agent: runtime.AgentFunc(func(_ context.Context, turn *runtime.Turn) error {
			turn.Text("one ")
			turn.AwaitCommit()
			turn.Text("two")
			turn.AwaitCommit()
			if turn.Step == 0 && turn.Prompt == "pay" {
				turn.Call(runtime.CallRequest{Name: "look"})
				turn.Call(runtime.CallRequest{Name: "pay"})
			}
			return nil
		}),
	}
}

// payUp plays the user of a ledger to the end, sending each command until it is acknowledged.
func payUp(s Session, acked func(string)) []protocol.Event {
	send := func(name string, frame protocol.Frame) {
		for s.Try(frame).Error != nil {
			continue
		}
		acked(name)
	}
	send("r1", protocol.Frame{Type: protocol.Prompt, RunID: "r1", Text: "pay"})
	send("r2", protocol.Frame{Type: protocol.Prompt, RunID: "r2", Text: "chat"})
	send("approval", approveFrame(awaitApproval(s), true))
	return s.Until(Ended("r2"))
}

func TestAPowerCutBeforeOrAfterAnyCommitLosesNothingAndPaysAtMostOnce(t *testing.T) {
	t.Parallel()
	const seed = 20270102
	type cut struct {
		disk  *vfs.MemFS
		paid  []byte
		acked map[string]bool
		seen  int64
	}
	var mu sync.Mutex
	var cuts []cut
	now := cut{acked: map[string]bool{}}
	path, disk, rng := filepath.Join(t.TempDir(), "ledger"), vfs.NewCrashableMem(), rand.New(rand.NewPCG(seed, 0))
	var reader *runtime.Cursor
	cutPower := func() {
		mu.Lock()
		defer mu.Unlock()
		for more := true; more; {
			batch, _ := reader.Next(t.Context(), nil)
			more = batch.More
		}
		paid, _ := os.ReadFile(path)
		cuts = append(cuts, cut{
			disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: rng.IntN(2) * 50, RNG: rng}),
			paid, maps.Clone(now.acked), reader.Position() + 1,
		})
	}
	cfg := ledger(path)
	cfg.Store = hooked{openDisk(t, disk), func(commit func() error) error {
		cutPower()
		defer cutPower()
		return commit()
	}}
	s := Open(t, Start(t, cfg), "a")
	reader = s.Runtime.Attach(s.Key, func() {})
	original := payUp(s, func(name string) {
		mu.Lock()
		defer mu.Unlock()
		now.acked[name] = true
	})
	s.Runtime.Close()
	require.Greater(t, len(cuts), 20)

	endings := map[string]bool{}
	for i, c := range cuts {
		t.Run(fmt.Sprintf("seed %d cut %d", seed, i), func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "ledger")
			require.NoError(t, os.WriteFile(path, c.paid, 0o600))
			s := boot(t, ledger(path), c.disk)
			for id, text := range map[string]string{"r1": "pay", "r2": "chat"} {
				require.True(t, !c.acked[id] || *s.Prompt(id, text).Duplicate, "prompt %s was acknowledged, and lost", id)
			}
			if c.acked["approval"] {
				require.Equal(t, "approved", s.Do(approveFrame(awaitApproval(s.Session), false)).Outcome)
			}
			events := payUp(s.Session, func(string) {})
			require.Equal(t, original[:c.seen], events[:c.seen], "an event that was seen has changed")
			require.Len(t, All(events, protocol.RunCompleted), 2)
			paid, _ := os.ReadFile(path)
			payment := All(events, protocol.ApprovalRequested)[0].CallID
			for _, result := range All(events, protocol.ToolResult) {
				if result.CallID == payment {
					require.Contains(t, []string{"completed $", "unknown $", "unknown "}, result.Status+" "+string(paid))
					endings[result.Status] = true
				}
			}
		})
	}
	require.Len(t, endings, 2, "no cut fell inside the tool")
}

func TestACommitWhoseReplyIsLostAddsNothingWhenSentAgain(t *testing.T) {
	t.Parallel()
	path, commits := filepath.Join(t.TempDir(), "ledger"), 0
	cfg := ledger(path)
	cfg.Store = forgetful{hooked{openDisk(t, vfs.NewMem()), func(commit func() error) error {
		err := commit()
		if commits++; commits%2 == 1 {
			return errors.New("the reply was lost")
		}
		return err
	}}}
	events := payUp(Open(t, Start(t, cfg), "a"), func(string) {})
	require.Equal(t, "one twoone twoone two", Text(events))
	paid, _ := os.ReadFile(path)
	require.Equal(t, "$", string(paid))
}

// forgetful reads each record again, as a store must whose commits can fail and still happen.
type forgetful struct{ runtime.Store }

func (f forgetful) Update(ctx context.Context, changes []*runtime.Change, decide func(runtime.Tx) error) error {
	for _, c := range changes {
		c.Known = false
	}
	return f.Store.Update(ctx, changes, decide)
}

// handingOver is a store that calls itself shared, so that a draining runtime starts no tool in it.
type handingOver struct{ runtime.Store }

func (handingOver) Watch(ctx context.Context, _ func([]runtime.Key)) { <-ctx.Done() }

func (handingOver) Changed(context.Context, []runtime.Key, []int64) ([]runtime.Key, error) {
	return nil, nil
}

func TestAToolThatWasClearedButNotStartedRunsOnce(t *testing.T) {
	var runs counter
	disk, tools := vfs.NewCrashableMem(), []runtime.Tool{counted("write", true, &runs)}
	agent, s := startPuppet(t, runtime.Config{Store: handingOver{openDisk(t, disk)}, Tools: tools})
	s.Prompt("r1", "go")
	agent.next().call("write")
	id := awaitApproval(s)
	s.Runtime.Drain(t.Context())
	s.Do(approveFrame(id, true))
	require.Zero(t, runs.Load())
	boot(t, runtime.Config{Agent: agent, Tools: tools}, disk.CrashClone(vfs.CrashCloneCfg{}))
	require.Equal(t, "completed", agent.next().history(t)[1].Calls[0].Status)
	require.EqualValues(t, 1, runs.Load())
}
