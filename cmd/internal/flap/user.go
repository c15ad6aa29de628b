package flap

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
)

// user is one flapping client: a goroutine with its own dice.
type user struct {
	*run
	reader
	random *rand.Rand
	room   *room
	// abandoned is the one link that this user has left half-open, until a time.
	abandoned      *client.Link
	abandonedUntil time.Time
}

// work goes from session to session until the run winds down.
func (u *user) work(ctx context.Context) error {
	defer u.releaseAbandoned()
	sleep(ctx, u.about(u.Think))
	for !u.ending.Load() && ctx.Err() == nil {
		u.reader = reader{session: u.join(u.room), cursor: -1}
		for failures := 0; !u.done() && ctx.Err() == nil; {
			if err := u.visit(ctx); err != nil {
				return err
			}
			if failures++; u.head != nil {
				failures = 0
			}
			sleep(ctx, u.about(10*time.Millisecond<<min(failures, 6)))
		}
		if s := u.session; u.room.leave(s, u.cursor) {
			u.spawn(func() error { return u.audit(ctx, s) })
		}
	}
	return nil
}

// done reports whether the user has no more business in its session.
func (u *user) done() bool { return len(u.outbox) == 0 && (u.ending.Load() || u.full(u.Prompts)) }

// about draws a time with the given mean.
func (u *user) about(mean time.Duration) time.Duration {
	return time.Duration(2 * u.random.Float64() * float64(mean))
}

// visit lives through one link, from dialling to its drop.
func (u *user) visit(ctx context.Context) error {
	if time.Now().After(u.abandonedUntil) {
		u.releaseAbandoned()
	}
	if u.random.IntN(20) == 0 {
		u.cursor = -1 // a reload
	}
	began, socket := time.Now(), u.random.IntN(5) > 0
	if ok, err := u.connect(ctx, &u.reader, u.random, socket); !ok {
		return err
	}
	err := u.stay(began, socket)
	if err != nil {
		u.link.Reset()
		return u.lost(ctx, err)
	}
	u.drop(ctx)
	return nil
}

// stay reads and acts until it is time to drop the link.
func (u *user) stay(began time.Time, socket bool) error {
	end, act := time.NewTimer(u.about(u.Lifetime)), time.NewTimer(u.about(u.Think))
	defer end.Stop()
	defer act.Stop()
	resumed, stalled := false, false
	for {
		select {
		case <-u.link.Broken:
			return errors.Join(errRetry, u.link.Err())
		case m := <-u.link.Messages:
			live := u.caughtUp() && !stalled
			if err := u.receive(m); err != nil {
				return err
			}
			if m.Type == "events" {
				u.tally.delivered(m.Events, live)
			}
			if !resumed && u.caughtUp() {
				resumed = true
				u.tally.resumed(time.Since(began))
			}
		case <-act.C:
			if u.done() {
				return nil
			}
			u.act(socket)
			act.Reset(u.about(u.Think))
		case <-end.C:
			switch roll := u.random.IntN(8); {
			case u.head == nil || u.ending.Load() && len(u.outbox) > 0: // a slow server must still get its say
				if time.Since(began) > 5*time.Second+2*u.Lifetime {
					return fmt.Errorf("%w: it does not answer", errRetry)
				}
			case roll < 2 && !stalled:
				stalled = true
				u.tally.dropped("stalled")
				select {
				case <-time.After(u.about(min(u.Lifetime, u.Patience/4))):
				case <-u.link.Broken:
				}
			case roll == 2: // the command may arrive, but its answer will not
				u.act(socket)
				return nil
			default:
				return nil
			}
			end.Reset(u.about(u.Lifetime))
		}
	}
}

func (u *user) act(socket bool) {
	switch roll := u.random.IntN(20); {
	case u.ending.Load() || u.head == nil:
	case roll == 0 && socket: // gap repair, on the same socket
		u.send(u.resume(max(-1, u.cursor-u.random.Int64N(20))))
	case roll == 1 && socket:
		u.send(protocol.Frame{Type: protocol.Ping})
	default:
		if f, ok := u.choose(u.random, u.Prompts); ok {
			u.tally.count(u.tally.report.Commands, f.Type)
			u.send(f)
		}
	}
}

func (u *user) drop(ctx context.Context) {
	switch roll := u.random.IntN(3); {
	case ctx.Err() != nil:
		u.link.Reset()
	case roll == 0 && u.abandoned == nil:
		// A few stay for long enough that the server must notice by itself.
		hold := u.about(2 * time.Second)
		if u.random.IntN(20) == 0 {
			hold = 2 * time.Minute
		}
		u.abandoned, u.abandonedUntil = u.link, time.Now().Add(hold)
		u.tally.dropped("half-open")
	case roll == 1:
		u.link.Close()
		u.tally.dropped("closed")
	default:
		u.link.Reset()
		u.tally.dropped("reset")
	}
}

func (u *user) releaseAbandoned() {
	if u.abandoned != nil {
		u.abandoned.Reset()
		u.abandoned = nil
	}
}

// connect gives r a link to any instance. It reports false, with no error, if that is worth another try.
func (r *run) connect(ctx context.Context, reader *reader, random *rand.Rand, socket bool) (bool, error) {
	reader.head = nil
	target := client.Target{URL: r.fleet.pick(random), Token: reader.token}
	if target.URL == "" {
		return false, nil
	}
	resume := reader.resume(reader.cursor)
	resume.ID = "resume"
	var link *client.Link
	var err error
	if !socket {
		link, err = target.Stream(ctx, resume)
	} else if link, err = target.Socket(ctx); err == nil {
		// No command goes out before the hello has named the agent.
		timeout := time.AfterFunc(5*time.Second, link.Reset)
		var hello client.Message
		if hello, err = link.Next(); !timeout.Stop() || err != nil {
			link.Reset()
			return false, r.lost(ctx, errors.Join(errRetry, err))
		}
		if err := reader.receive(hello); err != nil {
			link.Reset()
			return false, r.lost(ctx, err)
		}
		link.Send(resume)
	}
	if err != nil {
		return false, r.lost(ctx, errors.Join(errRetry, err))
	}
	reader.attach(link, resume)
	return true, nil
}

// lost sorts the end of a link that flap did not choose. It gives back what must end the run.
func (r *run) lost(ctx context.Context, err error) error {
	refused, _ := errors.AsType[*protocol.Error](err)
	switch {
	case !errors.Is(err, errRetry) || errors.Is(err, client.ErrGarbled):
		return err
	case refused != nil && (refused.Code == protocol.Unauthorized || refused.Code == protocol.Forbidden):
		return tokenError(refused)
	case refused != nil && !refused.Retry:
		return refused
	case refused != nil:
		r.tally.count(r.tally.report.Lost, string(refused.Code))
	case ctx.Err() == nil:
		r.tally.count(r.tally.report.Lost, "broken")
	}
	r.lastTrouble.Store(&err)
	return nil
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
