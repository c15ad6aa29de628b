package flap

import (
	"crypto/rand"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"slices"
	"sync"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// room is where some clients meet. Its session is retired after a number of
// prompts, audited and forgotten, which is what keeps flap's memory flat.
type room struct {
	token   string
	mu      sync.Mutex
	current *session
}

// session is a ledger that several clients share.
type session struct {
	token string
	// holders counts its clients, and cursors has the last seq of each that left. The room's mutex guards both.
	holders int
	cursors []int64

	mu sync.Mutex
	*ledger
	// fault is the first error in any reader. The ledger takes nothing after it.
	fault error
}

// join gives the room's session, or a new one if that is full.
func (r *run) join(room *room) *session {
	room.mu.Lock()
	defer room.mu.Unlock()
	if room.current == nil || room.current.full(r.Prompts) {
		// Not from the seed: the id must never be one that the server already has.
		room.current = &session{token: room.token, ledger: newLedger("flap-"+rand.Text(), r.tally.event)}
		r.sessions.Store(room.current, nil)
	}
	room.current.holders++
	return room.current
}

// leave reports whether the caller was the last in s, and must audit it.
func (room *room) leave(s *session, cursor int64) (last bool) {
	room.mu.Lock()
	defer room.mu.Unlock()
	s.cursors = append(s.cursors, cursor)
	if s.holders--; s.holders == 0 && room.current == s {
		room.current = nil
	}
	return s.holders == 0
}

func (s *session) full(prompts int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.prompts) >= prompts
}

// resume makes the frame that asks for what follows a seq that was seen.
func (s *session) resume(after int64) protocol.Frame {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := protocol.Frame{Type: protocol.Resume, SessionID: s.id, After: &after}
	if after >= 0 {
		f.AfterTime = new(s.seen[after].time)
	}
	return f
}

// backlog is how many unfinished prompts make the clients of a session wait.
const backlog = 3

// choose picks a client's next command, if there is one that makes sense, and notes it as sent.
func (s *session) choose(random *mathrand.Rand, prompts int) (f protocol.Frame, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	unfinished, waiting, roll := s.unfinished(), s.waiting(), random.IntN(100)
	switch {
	case roll < 4 && len(unfinished) > 0:
		f = protocol.Frame{Type: protocol.Cancel, RunID: pick(random, unfinished...)}
	case roll < 12 && len(s.prompts) > 0: // as if the ack had been lost
		f = s.prompts[pick(random, slices.Sorted(maps.Keys(s.prompts))...)].frame
	case roll < 15 && len(s.approvals) > 0: // as from a tab that is behind
		f = approve(pick(random, slices.Sorted(maps.Keys(s.approvals))...), random.IntN(2) == 0)
	case len(waiting) > 0:
		f = approve(pick(random, waiting...), random.IntN(4) > 0)
	case len(unfinished) < backlog && len(s.prompts) < prompts:
		f = newPrompt(random, fmt.Sprint("r", len(s.prompts)))
	default:
		return f, false
	}
	f.SessionID = s.id
	s.sent(f)
	return f, true
}

func approve(approvalID string, yes bool) protocol.Frame {
	return protocol.Frame{Type: protocol.Approve, ApprovalID: approvalID, Approved: &yes}
}

func newPrompt(random *mathrand.Rand, runID string) protocol.Frame {
	f := protocol.Frame{Type: protocol.Prompt, RunID: runID, Text: "Hello from " + runID + ": <b>\x00\u2028 é 🌊"}
	f.IfBusy = pick(random, "", "", "", "", "", protocol.Queue, protocol.Queue, protocol.Reject, protocol.Interrupt, protocol.Steer)
	if f.IfBusy != protocol.Steer {
		stream := fmt.Sprintf(streamFormat, 5+random.IntN(60), 50)
		burst := fmt.Sprintf(streamFormat, 1+random.IntN(500), 0)
		f.Text = pick(random, f.Text, f.Text, stream, stream, stream, burst, approvePrompt, approvePrompt, planPrompt, failPrompt)
	}
	return f
}

func pick[T any](random *mathrand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
