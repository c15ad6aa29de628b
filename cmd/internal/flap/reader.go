package flap

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
)

// errRetry marks trouble that another link may not have.
var errRetry = errors.New("the server cannot serve a link")

// reader is one client's place in a session. It outlives its links.
type reader struct {
	*session
	cursor int64 // the last seq that it has
	// outbox holds the commands that have no final answer yet, oldest first.
	outbox []protocol.Frame

	link   *client.Link
	asked  map[string]protocol.Frame // on this link, by id
	frames int
	// head is what the latest resume's ack gave, or nil while this link has had none.
	head *int64
}

// attach takes a new link, on which resume is under way, and
// sends the outbox again.
func (r *reader) attach(link *client.Link, resume protocol.Frame) {
	r.link, r.head, r.asked = link, nil, map[string]protocol.Frame{resume.ID: resume}
	again := r.outbox
	r.outbox = nil
	for _, f := range again {
		r.mu.Lock()
		r.sent(f)
		r.mu.Unlock()
		r.send(f)
	}
}

// send sends a frame. A command must have been noted as sent.
func (r *reader) send(f protocol.Frame) {
	r.frames++
	f.ID = strconv.Itoa(r.frames)
	r.asked[f.ID] = f
	if f.Type != protocol.Resume && f.Type != protocol.Ping {
		r.outbox = append(r.outbox, f)
	}
	r.link.Send(f)
}

func (r *reader) caughtUp() bool { return r.head != nil && r.cursor >= *r.head }

// receive checks a message. Any error but errRetry ends the whole run.
func (r *reader) receive(m client.Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fault != nil {
		return r.fault
	}
	err := r.check(m)
	if !errors.Is(err, errRetry) {
		r.fault = err
	}
	return err
}

func (r *reader) check(m client.Message) error {
	f, asked := r.asked[m.ID]
	delete(r.asked, m.ID)
	switch {
	case m.Type == "hello":
		return checkAgent(m.Agent)
	case m.Type == "events":
		for _, raw := range m.Events {
			if err := r.saw(r.cursor, raw); err != nil {
				return err
			}
			r.cursor++
		}
	case m.Type == "reset":
		return r.broken(agreement, "the server no longer has what a reader saw: reset, "+m.Reason, r.event(r.cursor))
	case m.Type == "pong":
		if head, ok := m.Heads[r.id]; ok && head > r.cursor {
			return r.broken(logcheck.Sequence, fmt.Sprintf("seq %d was written to a socket, and never came", head), r.event(r.cursor))
		}
	case m.Error != nil && (m.Code == protocol.Unauthorized || m.Code == protocol.Forbidden):
		return tokenError(m.Error)
	case asked && f.Type != protocol.Resume && f.Type != protocol.Ping:
		return r.commandAnswered(f, m.Answer)
	case m.Error != nil && m.Retry:
		return fmt.Errorf("%w: %w", errRetry, m.Error)
	case asked && m.Head != nil:
		r.cursor, r.head = *f.After, m.Head
	case m.Type == "ack" || m.Type == "error":
		return r.unexpected(f, m.Answer)
	}
	return nil
}

func (r *reader) commandAnswered(f protocol.Frame, a protocol.Answer) error {
	again, err := r.answered(f, a)
	if again {
		return fmt.Errorf("%w: %w", errRetry, a.Error)
	}
	r.outbox = slices.DeleteFunc(r.outbox, func(sent protocol.Frame) bool { return sent.ID == f.ID })
	return err
}

func checkAgent(name string) error {
	if name != "demo" {
		return fmt.Errorf("the server's agent is %q; flap runs only against --agent demo, since it would spend real money and approve real tools", name)
	}
	return nil
}

func tokenError(err error) error {
	return fmt.Errorf("%w; set HOLDFAST_TOKEN to a token that may write to any session, and that outlasts the run", err)
}
