package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/rs/zerolog"
)

var (
	errTimeout  = errors.New("timed out")
	errToolGone = errors.New("the tool is no longer available, and did not run")
	errPanic    = errors.New("panicked")
)

// supervise calls work, which is an agent's or a tool's code, and then finish, once.
// A panic counts as an error. If work outlasts ctx or the time-out, finish does not wait for it.
func (e *execution) supervise(ctx context.Context, op Operation, timeout time.Duration,
	work func(context.Context) (any, error), finish func(any, error),
) {
	ctx, endSpan := e.rt.trace(ctx, op)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errTimeout)
	defer cancel()
	var once sync.Once
	end := func(value any, err error) {
		once.Do(func() {
			if err != nil && ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			finish(value, err)
			endSpan(err)
		})
	}
	defer context.AfterFunc(ctx, func() { end(nil, ctx.Err()) })()
	defer func() {
		if cause := recover(); cause != nil {
			e.logError(op).Str("panic", fmt.Sprint(cause)).Bytes("stack", debug.Stack()).Msg("an agent or a tool panicked")
		}
		end(nil, errPanic) // also after Goexit
	}()
	end(work(ctx))
}

func (e *execution) logError(op Operation) *zerolog.Event {
	return e.rt.cfg.Log.Error().Str("space", op.Session.Space).Str("session", op.Session.ID).Str("run", op.RunID).Str(op.Kind, op.Name)
}

func (e *execution) takeStep(view logread.View) {
	cfg, r := &e.rt.cfg, view.State.Run
	op := Operation{Kind: "model", Name: cmp.Or(r.Agent, e.rt.AgentName()), Session: view.Key, RunID: r.ID}
	t := &Turn{Step: r.Step, exec: e, view: view}
	t.session, t.turn = e.session, t
	p, err := e.prepare()
	if err != nil {
		e.endStep(t, op, err)
		return
	}
	t.RunInfo = p.ownInfo()
	// Reading the prompt has grown this stack. Thousands of streams are faster on small ones.
	e.rt.working.Go(func() {
		e.supervise(p.ctx, op, cfg.StepTimeout,
			func(ctx context.Context) (any, error) {
				t.Tools = p.agent.toolsFor(ctx, p)
				for i := range t.Tools {
					t.Tools[i].Schema = slices.Clone(t.Tools[i].Schema)
				}
				return nil, wellFormed(p.agent.Agent.Step(ctx, t))
			},
			func(_ any, err error) { e.endStep(t, op, err) })
	})
}

// wellFormed fills in what a RunError lacks, and cuts what is too long.
// It is supervised, since unwrapping runs the error's own code.
func wellFormed(err error) error {
	if known, ok := errors.AsType[*RunError](err); ok {
		return &RunError{
			Code:    clip(cmp.Or(known.Code, machine.CodeAgentError), nameBytes),
			Message: clip(cmp.Or(known.Message, "the agent failed"), messageBytes),
			Reason:  clip(known.Reason, nameBytes),
		}
	}
	return err
}

func (e *execution) endStep(t *Turn, op Operation, err error) {
	if err == nil {
		t.endCharacters(false)
	}
	var end machine.EndStep
	t.set(func(current *machine.EndStep) { end, *current = *current, machine.EndStep{} })
	if known, ok := errors.AsType[*RunError](err); ok {
		end.Failure = known
	} else if errors.Is(err, ErrCancelled) {
		end.Cancelled = true
	} else if errors.Is(err, errTimeout) {
		end.Failure = &RunError{Code: machine.CodeTimeout, Message: fmt.Sprintf("the agent's step took longer than %s", e.rt.cfg.StepTimeout)}
	} else if err != nil {
		end.Failure = &RunError{Code: machine.CodeAgentError, Message: "the agent failed; the server's log has the cause"}
		if e.ctx.Err() == nil && !errors.Is(err, errPanic) {
			e.logError(op).Err(err).Msg("the agent failed")
		}
	}
	t.finish(end)
}

func (e *execution) runTool(view logread.View, c machine.OpenCall) {
	cfg := &e.rt.cfg
	finish := func(result machine.CallResult) {
		result.ID = c.ID
		e.session.mu.Lock()
		defer e.session.mu.Unlock()
		if !e.over {
			e.submitLocked(machine.Output{Op: result}, nil)
		}
	}
	fail := func(err error) { finish(resultOf(nil, err, cfg.Limits.ToolOutputBytes)) }
	p, err := e.prepare()
	var event protocol.Event
	if err == nil {
		event, err = view.Event(e.ctx, c.Seq)
	}
	if err != nil || e.ctx.Err() != nil {
		fail(errToolGone)
		return
	}
	op := Operation{Kind: "tool", Name: event.Data.Name, Session: view.Key, RunID: p.info.RunID}
	e.supervise(p.ctx, op, cfg.ToolTimeout,
		func(ctx context.Context) (any, error) {
			tools := p.agent.toolsFor(ctx, p)
			i := slices.IndexFunc(tools, func(tool Tool) bool {
				return !tool.Client && (tool.id() == c.Tool || c.Tool == "" && tool.Name == event.Data.Name)
			})
			if i < 0 || ctx.Err() != nil {
				return resultOf(nil, errToolGone, cfg.Limits.ToolOutputBytes), errToolGone
			}
			// Encoding runs the tool's own MarshalJSON, so it is supervised too.
			readFile := func(ctx context.Context, id string) ([]byte, error) { return e.rt.readFile(ctx, view, id) }
			value, err := tools[i].Run(ctx, Invocation{RunInfo: p.ownInfo(), CallID: c.ID, Args: event.Data.Args, readFile: readFile})
			return e.result(value, err), err
		},
		func(value any, err error) {
			result, returned := value.(machine.CallResult)
			switch {
			case errors.Is(err, errTimeout):
				fail(fmt.Errorf("the tool took longer than %s, and may have done part of its work", cfg.ToolTimeout))
			case returned:
				finish(result)
			default:
				fail(errors.New("the tool broke off, and may have done part of its work"))
			}
		})
}
