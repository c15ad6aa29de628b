package runtime

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
)

// Command is a verified user's request to change a session.
type Command struct {
	Session Key
	User    string
	// Claims, unless nil, is a JSON object of what the login says of the user.
	Claims json.RawMessage
	// Body comes from a frame that has passed [protocol.DecodeFrame], or would.
	Body protocol.Command
	// Trace is the W3C traceparent of the request, if it had one.
	Trace string
}

// Submit applies a command, and calls done once with its answer. An ack means that
// the command is durable. One session's commands take effect in the order of the
// calls, but a prompt that waits for the hook holds up only prompts and its own cancel.
// Submit does not wait; done must not block, and must not call the runtime.
func (rt *Runtime) Submit(cmd Command, done func(protocol.Answer)) {
	if cmd.Session.Space == "" || !protocol.ValidID(cmd.Session.ID) {
		done(protocol.Refusal(protocol.Errorf(protocol.BadFrame, "a session needs a space and a valid sessionId")))
		return
	}
	from := machine.Sender{User: cmd.User, Claims: cmd.Claims, Trace: cmd.Trace}
	if prompt, ok := cmd.Body.(protocol.PromptCommand); ok {
		if prompt.RunID == "" {
			prompt.RunID = "r" + strings.ToLower(rand.Text()[:15])
		}
		if rt.vetting != nil {
			rt.vetting.Prompt(cmd.Session, prompt, from, done)
			return
		}
		cmd.Body = prompt
	}
	a := machine.ActionOf(cmd.Body, from)
	if a == nil {
		done(protocol.Refusal(protocol.Errorf(protocol.BadFrame, "expected a prompt, a cancel, a claim, a result, or an approve with approved")))
		return
	}
	if cancel, ok := cmd.Body.(protocol.CancelCommand); ok && rt.vetting != nil {
		rt.vetting.After(cmd.Session, cancel, func() { rt.submit(cmd.Session, a, done) })
		return
	}
	rt.submit(cmd.Session, a, done)
}

// Do is like [Runtime.Submit], but waits for the answer. If ctx ends first, the
// answer is "unavailable", and the command may still take effect.
func (rt *Runtime) Do(ctx context.Context, cmd Command) protocol.Answer {
	return Await(ctx, func(done func(protocol.Answer)) { rt.Submit(cmd, done) })
}

// submit sends an action to the next commit. done may be nil.
func (rt *Runtime) submit(key Key, a machine.Action, done func(protocol.Answer)) {
	s := rt.lock(key)
	defer rt.unlock(s)
	if !rt.closed.Load() {
		rt.enqueueLocked(s, pendingInput{Input: machine.Input{Action: a}, done: done})
	} else if done != nil {
		done(protocol.Refusal(errStopped))
	}
}

// do submits an action and waits for its answer.
func (rt *Runtime) do(ctx context.Context, key Key, a machine.Action) protocol.Answer {
	return Await(ctx, func(done func(protocol.Answer)) { rt.submit(key, a, done) })
}

// enqueueLocked adds an input, and has it committed at once.
func (rt *Runtime) enqueueLocked(s *session, in pendingInput) {
	s.flushDraftLocked()
	s.pending = append(s.pending, in)
	s.size += in.Weight()
	rt.schedule.CommitNow(&s.slot)
}

// Await calls submit, and waits for the answer that it gives to done, as [Runtime.Submit]
// does. If ctx ends first, the answer is "unavailable".
func Await(ctx context.Context, submit func(done func(protocol.Answer))) protocol.Answer {
	answered := make(chan protocol.Answer, 1)
	submit(func(answer protocol.Answer) { answered <- answer })
	select {
	case answer := <-answered:
		return answer
	case <-ctx.Done():
		return protocol.Refusal(protocol.Errorf(protocol.Unavailable, "the request ended before its answer"))
	}
}
