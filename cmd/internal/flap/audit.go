package flap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
)

// auditor reads a retired session from a cursor on, until each of its runs has ended.
type auditor struct {
	reader
	progress time.Time // when the cursor last moved
}

// audit checks a session that all of its clients have left, and deletes it.
func (r *run) audit(ctx context.Context, s *session) error {
	// After a replay from seq 0, each client's view is taken to the end from where it stopped.
	for _, cursor := range append([]int64{-1}, s.cursors...) {
		if err := r.readToEnd(ctx, s, cursor); err != nil || ctx.Err() != nil {
			return err
		}
	}
	if err := s.settle(); err != nil {
		return err
	}
	stored, err := r.stored(ctx, s)
	if err != nil {
		return err
	}
	if err := s.equals(stored); err != nil {
		return err
	}
	r.tally.audited()
	if r.Audited != nil {
		r.Audited(s.id, stored)
	}
	return r.forget(ctx, s)
}

func (r *run) readToEnd(ctx context.Context, s *session, cursor int64) error {
	a := auditor{reader: reader{session: s, cursor: cursor}, progress: time.Now()}
	random := rand.New(rand.NewPCG(r.Seed, 0))
	for !a.complete() {
		if time.Since(a.progress) > r.Patience {
			return cmp.Or(a.overdue(), r.stuck())
		}
		ok, err := r.connect(ctx, &a.reader, random, true)
		if ok {
			if err = a.follow(); err != nil {
				err = r.lost(ctx, err)
			}
			a.link.Reset()
		}
		if err != nil || !a.complete() && !sleep(ctx, 100*time.Millisecond) {
			return err
		}
	}
	return nil
}

// follow reads until the log is complete, or silent for a while, and says yes to what waits.
func (a *auditor) follow() error {
	for !a.complete() {
		for _, id := range a.waiting() {
			pending := slices.ContainsFunc(a.outbox, func(f protocol.Frame) bool { return f.ApprovalID == id })
			if !pending && len(a.approvals[id].acked) == 0 {
				f := approve(id, true)
				f.SessionID = a.id
				a.sent(f)
				a.send(f)
			}
		}
		select {
		case m := <-a.link.Messages:
			if len(m.Events) > 0 {
				a.progress = time.Now()
			}
			if err := a.receive(m); err != nil {
				return err
			}
		case <-a.link.Broken:
			return errors.Join(errRetry, a.link.Err())
		case <-time.After(2 * time.Second):
			return nil
		}
	}
	return nil
}

// complete reports whether the auditor has all that anyone saw or was promised, and nothing is unfinished.
func (a *auditor) complete() bool {
	for _, p := range a.prompts {
		if p.ackSeq != nil && *p.ackSeq > a.cursor {
			return false
		}
	}
	return a.caughtUp() && a.cursor == int64(len(a.seen))-1 && len(a.outbox) == 0 && a.log.Finished() == nil
}

// overdue says what is wrong with a log that stays incomplete, if the server answers at all.
func (a *auditor) overdue() error {
	if a.head == nil {
		return nil
	}
	if lost := a.event(a.cursor + 1); lost != nil {
		return a.broken(agreement, fmt.Sprintf("seq %d was seen, and a replay ends before it", lost.Seq), lost)
	}
	return a.settle()
}

// forget deletes a session, unless the user wants it kept.
func (r *run) forget(ctx context.Context, s *session) error {
	if !r.Keep {
		if err := r.call(ctx, s, http.MethodDelete, client.SessionPath(s.id), nil); err != nil {
			return fmt.Errorf("delete session %s: %w", s.id, err)
		}
	}
	r.sessions.Delete(s)
	return nil
}

// call makes a request of any instance, until one answers it or refuses for good.
func (r *run) call(ctx context.Context, s *session, method, path string, result any) error {
	ctx, cancel := context.WithTimeout(ctx, r.Patience)
	defer cancel()
	for random := rand.New(rand.NewPCG(r.Seed, 0)); ; {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := client.Target{URL: r.fleet.pick(random), Token: s.token}.Call(attempt, method, path, nil, result)
		cancel()
		if refused, ok := errors.AsType[*protocol.Error](err); err == nil || ok && !refused.Retry || !sleep(ctx, 200*time.Millisecond) {
			return err
		}
	}
}
