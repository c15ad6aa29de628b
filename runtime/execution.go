package runtime

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/holdfast-gateway/holdfast/protocol"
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
	// pacing says that the agent waits in the schedule's line, and waited for how many deltas it has done so.
	pacing bool
	waited int
	// The buffers of the last commit, for the next deltas.
	spareInputs []input
	spareText   []byte
}

type prepared struct {
	ctx  context.Context
	info RunInfo
}

// reconcile makes what executes here agree with the session's committed state.
// It looks at the state and not at what changed, so it is right after a commit
// whose reply was lost, too. The mutex is held.
func (rt *Runtime) reconcile(s *session) {
	st := s.state
	if s.exec != nil && s.exec.term != st.Lease.Term {
		rt.stopExecution(s)
	}
	if st.Lease.Owner != rt.id || rt.stopping.Load() {
		return
	}
	view, r := rt.view(s), st.Run
	view.patient = true
	if s.exec == nil {
		s.exec = rt.newExecution(s, view)
	}
	e := s.exec
	if r.Stepping && e.step != r.Step {
		e.step = r.Step
		rt.working.Go(func() { e.takeStep(view) })
	}
	for _, c := range r.Calls {
		if c.Phase == started && !e.calls[c.ID] {
			if e.calls == nil {
				e.calls = map[string]bool{}
			}
			e.calls[c.ID] = true
			rt.working.Go(func() { e.runTool(view, c) })
		}
	}
}

func (rt *Runtime) newExecution(s *session, view logView) *execution {
	r := view.state.Run
	e := &execution{rt: rt, session: s, term: view.state.Lease.Term, user: r.User, step: -1}
	e.awaitsToken = rt.cfg.Observer.FirstToken != nil && r.Step == 0 && r.Recoveries == 0
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.prepare = sync.OnceValues(func() (prepared, error) {
		name := promptName(r.ID)
		entries, err := view.entries(e.ctx, EntryRange{From: name, To: name + " ", Limit: 1})
		if err != nil {
			return prepared{}, err
		}
		var p promptEntry
		if len(entries) == 0 || json.Unmarshal(entries[0].Value, &p) != nil {
			return prepared{}, errGone
		}
		info := RunInfo{Session: s.key, RunID: r.ID, User: r.User, Thread: view.state.Thread, Prompt: p.Text, Context: p.Context}
		ctx, end := rt.trace(e.ctx, Operation{Kind: "run", Name: rt.cfg.AgentName, Session: s.key, RunID: r.ID, Parent: p.Trace})
		if rt.cfg.Tracer != nil {
			context.AfterFunc(e.ctx, func() { end(nil) })
		}
		return prepared{ctx, info}, nil
	})
	rt.admission.add(e.user, 1)
	return e
}

// stopExecution cancels whatever the session executes here, without waiting for it. The mutex is held.
func (rt *Runtime) stopExecution(s *session) {
	if e := s.exec; e != nil {
		e.halt()
		s.exec = nil
		rt.admission.add(e.user, -1)
	}
}

func (e *execution) halt() {
	e.over = true
	e.cancel()
	e.session.seal()
	e.session.room.Broadcast()
}

func (rt *Runtime) trace(ctx context.Context, op Operation) (context.Context, func(error)) {
	if rt.cfg.Tracer == nil {
		return ctx, func(error) {}
	}
	return rt.cfg.Tracer(ctx, op)
}

// awaitRoom waits until the session may take more output, and reports whether the
// turn still counts. The mutex is held, as for submit.
func (e *execution) awaitRoom(t *Turn) bool {
	for !e.over && !t.over {
		if e.session.size < pendingBytes {
			return true
		}
		e.session.room.Wait()
	}
	return false
}

// submit sends an output to the next commit.
func (e *execution) submit(in input) {
	e.outputs++
	in.term, in.n = e.term, e.outputs
	e.rt.enqueue(e.session, in)
}

// awaitCommit returns once all that was submitted is durable under this lease.
func (e *execution) awaitCommit(ctx context.Context) error {
	committed := make(chan struct{})
	e.session.mu.Lock()
	if !e.over {
		e.submit(input{done: func(protocol.Answer) { close(committed) }})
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
