//go:build unix

package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
)

// failoverUser follows one session on one instance, and approves all that it is asked.
type failoverUser struct {
	session string
	random  *rand.Rand
	// Until it rests, an author sends a prompt whenever the session is idle, and a restless user resumes now and then.
	author, restless, resting bool

	mu     sync.Mutex
	events []protocol.Event
	resets int
	// admitted holds the seq that each prompt's ack gave.
	admitted map[string]int64
	// attached is set by a resume's ack, and asking while a frame has no answer yet.
	attached, asking bool
}

// follow goes on until ctx ends, and gives what else ended it.
func (u *failoverUser) follow(ctx context.Context, url string) error {
	link, err := client.Target{URL: url}.Socket(ctx)
	if err != nil {
		return err
	}
	defer link.Reset()
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for err == nil {
		select {
		case <-link.Broken:
			err = link.Err()
		case m := <-link.Messages:
			err = u.receive(m)
		case <-tick.C:
			if f := u.next(); f.Type != "" {
				f.ID, f.SessionID = f.Type, u.session
				link.Send(f)
			}
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("session %s: %w", u.session, err)
}

// next gives the frame that the user would send now, if any.
func (u *failoverUser) next() (f protocol.Frame) {
	u.mu.Lock()
	defer u.mu.Unlock()
	var last protocol.Event
	if len(u.events) > 0 {
		last = u.events[len(u.events)-1]
	}
	// A prompt that was sent on the strength of lost events may be queued behind the request.
	var approval string
	for _, e := range u.events {
		switch e.Type {
		case protocol.ApprovalRequested:
			approval = e.Data.ApprovalID
		case protocol.ApprovalResolved:
			approval = ""
		}
	}
	switch {
	case u.asking:
		return f
	case !u.attached || u.restless && !u.resting && u.random.IntN(8) == 0:
		f.Type, u.attached = protocol.Resume, false
		if last.Type != "" {
			f.After, f.AfterTime = &last.Seq, &last.Time
		}
	case approval != "":
		f = protocol.Frame{Type: protocol.Approve, ApprovalID: approval, Approved: new(true)}
	case u.author && !u.resting && (last.Type == "" || runtimetest.Ended(last.Data.RunID)(last)):
		// The same log gives the same prompt, so it is safe to send again.
		n := len(u.events) + int(u.session[1])
		f = protocol.Frame{Type: protocol.Prompt, RunID: fmt.Sprint("r", n, "-", last.Time), Text: []string{"60", "4 pay", "20", "4 look", "2 pay"}[n%5]}
	}
	u.asking = f.Type != ""
	return f
}

func (u *failoverUser) receive(m client.Message) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.asking = u.asking && m.ID == ""
	switch {
	case m.Error != nil && m.Code != protocol.Unavailable && (m.ID != protocol.Approve || m.Code != protocol.NotFound):
		return m.Error // the approval may have been lost with the tail
	case m.ID == "" && !u.attached:
		return nil // it was sent before the resume
	case m.Type == "reset":
		u.events = nil
		u.resets++
	case m.Type == "ack" && m.ID == protocol.Resume:
		u.attached = true
	case m.Type == "ack" && m.ID == protocol.Prompt:
		u.admitted[m.RunID] = *m.Seq
	}
	for _, raw := range m.Events {
		e, err := protocol.DecodeEvent(raw)
		if err != nil || e.Seq != int64(len(u.events)) {
			return errors.Join(err, fmt.Errorf("got %s in place of seq %d", raw, len(u.events)))
		}
		u.events = append(u.events, e)
	}
	return nil
}

func (u *failoverUser) seen() []protocol.Event {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.events)
}

// sawSince reports whether the user has an event that was logged after a moment.
func (u *failoverUser) sawSince(moment time.Time) bool {
	events := u.seen()
	return len(events) > 0 && events[len(events)-1].Time > moment.UnixMilli()+1
}

// rest ends the user's prompts, and reports whether all its frames have been answered.
func (u *failoverUser) rest() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.resting = true
	return !u.asking
}

func (u *failoverUser) String() string {
	u.mu.Lock()
	defer u.mu.Unlock()
	return fmt.Sprintf("a user of session %s (attached: %t, asking: %t) whose last events are %s",
		u.session, u.attached, u.asking, protocol.AppendJSON(nil, u.events[max(len(u.events)-4, 0):]))
}
