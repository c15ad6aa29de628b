package runtime

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// Command is a prompt, cancel or approve frame from a verified user.
type Command struct {
	Session Key
	User    string
	// Frame has passed [protocol.DecodeFrame], or would. Its SessionID is not read.
	Frame protocol.Frame
	// Trace is the W3C traceparent of the request, if it had one.
	Trace string
}

// Submit applies a command, and calls done once with its answer. An ack means that
// the command is durable. One session's commands take effect in the order of the
// calls. Submit does not wait; done must not block, and must not call the runtime.
func (rt *Runtime) Submit(cmd Command, done func(protocol.Answer)) {
	switch f := &cmd.Frame; {
	case cmd.Session.Space == "" || !protocol.ValidID(cmd.Session.ID):
		done(refuse(protocol.BadFrame, "a session needs a space and a valid sessionId"))
	case f.Type == protocol.Prompt:
		if f.RunID == "" {
			f.RunID = "r" + strings.ToLower(rand.Text()[:15])
		}
		p := &prompt{Command: cmd, digest: sha256.Sum256([]byte(f.Text))}
		rt.submit(cmd.Session, p, rt.admit(cmd.User, &p.allowance, done))
	case f.Type == protocol.Cancel:
		rt.submit(cmd.Session, cancel{f.RunID}, done)
	case f.Type == protocol.Approve && f.Approved != nil:
		a := &approve{Command: cmd}
		rt.submit(cmd.Session, a, rt.admit(cmd.User, &a.allowance, done))
	default:
		done(refuse(protocol.BadFrame, "expected a prompt, a cancel, or an approve with approved"))
	}
}

// Do is like [Runtime.Submit], but waits for the answer. If ctx ends first, the
// answer is "unavailable", and the command may still take effect.
func (rt *Runtime) Do(ctx context.Context, cmd Command) protocol.Answer {
	return await(ctx, func(done func(protocol.Answer)) { rt.Submit(cmd, done) })
}

// submit sends an action to the next commit. done may be nil.
func (rt *Runtime) submit(key Key, a action, done func(protocol.Answer)) {
	s := rt.lock(key)
	defer rt.unlock(s)
	if !rt.closed.Load() {
		rt.enqueue(s, input{action: a, done: done})
	} else if done != nil {
		done(protocol.Refusal(errStopped))
	}
}

// do submits an action and waits for its answer.
func (rt *Runtime) do(ctx context.Context, key Key, a action) protocol.Answer {
	return await(ctx, func(done func(protocol.Answer)) { rt.submit(key, a, done) })
}

// enqueue adds an input that is not held. The mutex is held.
func (rt *Runtime) enqueue(s *session, in input) {
	s.seal()
	s.pending = append(s.pending, in)
	s.size += in.weight()
	rt.schedule.hurry(s)
}

func await(ctx context.Context, submit func(done func(protocol.Answer))) protocol.Answer {
	answered := make(chan protocol.Answer, 1)
	submit(func(answer protocol.Answer) { answered <- answer })
	select {
	case answer := <-answered:
		return answer
	case <-ctx.Done():
		return refuse(protocol.Unavailable, "the request ended before its answer")
	}
}
