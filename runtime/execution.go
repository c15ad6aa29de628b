package runtime

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
)

// execution does the work of one lease: it begins each step and tool that the
// committed state shows as started, and sends back what they put out.
type execution struct {
	rt      *Runtime
	session *session
	term    int64
	user    string
	cancel  context.CancelFunc
	// ctx ends with the lease.
	ctx context.Context
	// prepare reads the prompt, and opens the run's span, once.
	prepare func() (prepared, error)

	// The rest is guarded by the session's mutex.
	over        bool
	outputs     int64
	step        int // the last one begun
	calls       map[string]bool
	awaitsToken bool
	renewing    bool
	// reports has, by ref, the number of the output that reported each call which may not be
	// committed yet. lastReport is the highest. nextCall, unless it is nil, is closed by the next one.
	reports    map[string]int64
	lastReport int64
	nextCall   chan struct{}
	// waited is how many more deltas may skip the line, since the agent has stood in it for them.
	waited int
	// The buffers of the last commit, for the next deltas.
	spareInputs []pendingInput
	spareText   []byte
}

type prepared struct {
	ctx   context.Context
	info  RunInfo
	agent *NamedAgent
	// declared holds the tools of the prompt.
	declared []protocol.ClientTool
}

// ownInfo gives a copy that an agent or a tool may change in place.
func (p prepared) ownInfo() RunInfo {
	info := p.info
	info.Context, info.Claims = bytes.Clone(info.Context), bytes.Clone(info.Claims)
	info.SessionMetadata, info.AllowedTools = maps.Clone(info.SessionMetadata), slices.Clone(info.AllowedTools)
	info.Files = slices.Clone(info.Files)
	return info
}

// reconcileLocked makes what executes here agree with the session's committed state.
// It looks at the state and not at what changed, so it is right after a commit
// whose reply was lost, too. Only a commit calls it, since a decision checks the lease first.
func (rt *Runtime) reconcileLocked(s *session) {
	st := s.state
	s.reconciled = st
	if s.exec != nil && s.exec.term != st.Lease.Term {
		rt.stopExecutionLocked(s)
	}
	if user, waits := st.Waiter(); waits {
		rt.admission.Wait(s.key, user)
	}
	if st.Lease.Owner != rt.id || rt.stopping.Load() {
		return
	}
	view, r := rt.viewLocked(s), st.Run
	view.Retry = true
	if s.exec == nil {
		s.exec = rt.newExecutionLocked(s, view)
	}
	e := s.exec
	if r.Stepping && e.step != r.Step {
		e.step = r.Step
		rt.working.Go(func() { e.takeStep(view) })
	}
	for _, c := range r.Calls {
		if c.Phase == machine.Started && !e.calls[c.ID] {
			if e.calls == nil {
				e.calls = map[string]bool{}
			}
			e.calls[c.ID] = true
			rt.working.Go(func() { e.runTool(view, c) })
		}
	}
}

func (rt *Runtime) newExecutionLocked(s *session, view logread.View) *execution {
	r := view.State.Run
	e := &execution{rt: rt, session: s, term: view.State.Lease.Term, user: r.User, step: -1}
	e.awaitsToken = rt.cfg.Observer.FirstToken != nil && r.Step == 0 && r.Recoveries == 0
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.prepare = sync.OnceValues(func() (prepared, error) {
		agent, err := rt.agents.named(r.Agent)
		if err != nil {
			return prepared{}, err
		}
		value, err := view.Entry(e.ctx, machine.PromptName(r.ID))
		if err != nil {
			return prepared{}, err
		}
		var p machine.PromptEntry
		if json.Unmarshal(value, &p) != nil {
			return prepared{}, logread.ErrGone
		}
		info := RunInfo{
			Session: s.key, RunID: r.ID, User: r.User, Thread: view.State.Thread, Prompt: p.Text, Files: p.Files, Context: p.Context,
			Claims: p.Claims, SessionMetadata: view.State.Metadata, System: p.System, AllowedTools: p.Tools,
		}
		ctx, end := rt.trace(e.ctx, Operation{Kind: "run", Name: agent.Name, Session: s.key, RunID: r.ID, Parent: p.Trace})
		if rt.cfg.Tracer != nil {
			context.AfterFunc(e.ctx, func() { end(nil) })
		}
		return prepared{ctx, info, agent, p.ClientTools}, nil
	})
	rt.admission.Take(s.key, e.user)
	return e
}

// stopExecutionLocked cancels whatever the session executes here, without waiting for it.
func (rt *Runtime) stopExecutionLocked(s *session) {
	if e := s.exec; e != nil {
		e.haltLocked()
		s.exec = nil
		rt.admission.Release(s.key, e.user)
	}
}

func (e *execution) haltLocked() {
	e.over = true
	e.cancel()
	e.session.flushDraftLocked()
	e.session.room.Broadcast()
}

func (rt *Runtime) trace(ctx context.Context, op Operation) (context.Context, func(error)) {
	if rt.cfg.Tracer == nil {
		return ctx, func(error) {}
	}
	return rt.cfg.Tracer(ctx, op)
}

// awaitRoomLocked waits until the session may take more output, and reports whether the
// turn still counts.
func (e *execution) awaitRoomLocked(t *Turn) bool {
	for !e.over && !t.over {
		if e.session.size < pendingBytes {
			return true
		}
		e.session.room.Wait()
	}
	return false
}

// submitLocked sends an output to the next commit. done may be nil.
func (e *execution) submitLocked(out machine.Output, done func(protocol.Answer)) {
	e.outputs++
	out.Term, out.N = e.term, e.outputs
	e.rt.enqueueLocked(e.session, pendingInput{Input: machine.Input{Output: out}, done: done})
	e.noteCallsLocked(out)
}

// awaitCommit returns once all that was submitted is durable under this lease.
func (e *execution) awaitCommit(ctx context.Context) error {
	committed := make(chan struct{})
	e.session.mu.Lock()
	if !e.over {
		e.submitLocked(machine.Output{}, func(protocol.Answer) { close(committed) })
	}
	e.session.mu.Unlock()
	select {
	case <-committed:
	case <-ctx.Done():
	case <-e.ctx.Done():
	}
	if err := errors.Join(ctx.Err(), e.ctx.Err()); err != nil {
		return fmt.Errorf("the step is over: %w", err)
	}
	return nil
}
