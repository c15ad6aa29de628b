package runtime

import (
	"strings"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/internal/pacing"
)

// draft is a speaker's text for the session's last pending input, while that is a delta
// which can still grow. Tokens that join it share its seq. With thousands of streams each
// object that a token touches is a cache miss, so one that joins touches nothing else.
type draft struct {
	// mu is taken after the session's.
	mu sync.Mutex
	// eventType is "" unless this is the session's draft.
	eventType string
	// splitting says that the speaker holds the start of a character, which the next text ends.
	splitting bool
	text      []byte
	start     [200]byte // of text
}

// flushDraftLocked moves the draft's text into its input, and ends the draft.
// It must come before anything else reads or adds to the pending inputs.
func (s *session) flushDraftLocked() {
	d := s.drafting
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	in := &s.pending[len(s.pending)-1]
	in.Text = append(in.Text, d.text...)
	s.size += len(d.text)
	s.drafting, d.eventType, d.splitting, d.text = nil, "", false, d.text[:0]
}

// join adds text to the draft if it is of that type and has room, and reports whether it did.
func (d *draft) join(eventType, text string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	joins := d.eventType == eventType && !d.splitting && len(d.text)+len(text) <= deltaBytes
	if joins {
		d.text = append(d.text, text...)
	}
	return joins
}

func (d *draft) setSplitting(eventType string, splitting bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.eventType == eventType {
		d.splitting = splitting
	}
}

func (s *Speaker) delta(eventType string, split *string, text string) {
	if machine.WholeCharacters(text) == len(text) {
		joined := s.draft.join(eventType, text)
		if joined {
			return
		}
	}
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if *split != "" {
		text = *split + text
		s.draft.setSplitting(eventType, false)
	}
	whole := machine.WholeCharacters(text)
	text, *split = text[:whole], strings.Clone(text[whole:])
	for text != "" {
		n := len(text)
		if n > deltaBytes {
			n = machine.WholeCharacters(text[:deltaBytes])
		}
		s.addLocked(eventType, text[:n])
		text = text[n:]
	}
	if *split != "" {
		s.draft.setSplitting(eventType, true)
	}
}

// addLocked adds text to the draft, or to a new one.
func (s *Speaker) addLocked(eventType, text string) {
	d := &s.draft
	joined := d.join(eventType, text)
	if joined {
		return
	}
	counts := s.startDraftLocked(eventType)
	if !counts {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.text == nil {
		d.text = d.start[:0]
	}
	d.eventType, d.text = eventType, append(d.text, text...)
}

// startDraftLocked puts a new delta in line, and reports whether the turn still counts.
func (s *Speaker) startDraftLocked(eventType string) bool {
	e, session := s.turn.exec, s.session
	session.flushDraftLocked()
	counts := e.awaitRoomLocked(s.turn)
	if !counts {
		return false
	}
	session.flushDraftLocked() // another goroutine may have begun one during the wait
	e.outputs++
	delta := machine.Output{Term: e.term, N: e.outputs, Scope: s.scope, EventType: eventType, Text: e.spareText}
	session.pending = append(session.pending, pendingInput{Input: machine.Input{Output: delta}})
	session.size += machine.InputBytes
	session.drafting, e.spareText = &s.draft, nil
	switch {
	case s.streaming != eventType || session.size >= deltaBytes:
		s.streaming = eventType
		e.rt.schedule.CommitNow(&session.slot)
	case e.waited > 0:
		e.waited--
		e.rt.schedule.CommitNextTick(&session.slot)
	case !session.slot.In(pacing.Urgent):
		e.delayLocked(0)
	}
	return true
}

// delayLocked puts the session in line, as if it had come that much earlier.
func (e *execution) delayLocked(early time.Duration) {
	units := 1 + e.session.readers
	if e.rt.shared != nil {
		units += pacing.SharedUnits
	}
	e.rt.schedule.Delay(&e.session.slot, units, early)
}

// Pace makes an agent that reads a network stream cheaper under load. Call it when all
// that has come is emitted, before reading on. If deltas are being delayed, the agent waits in
// their place, and then finds many tokens in one read, which are not delayed again.
// Whatever else comes meanwhile, such as the answer's end, waits as long. With no
// load, and before a message's first token, it returns at once.
func (t *Turn) Pace() {
	e, s := t.exec, t.session
	s.mu.Lock()
	defer s.mu.Unlock()
	e.waited = 0
	if e.over || t.over || s.slot.Agent != pacing.NotWaiting || t.streaming == "" || !e.rt.schedule.Loaded() {
		return
	}
	e.delayLocked(2 * pacing.TickEvery) // the agent has yet to read, and may miss the commit of its turn
	s.slot.Agent = pacing.Waiting
	for s.slot.Agent == pacing.Waiting && !e.over && !t.over {
		s.room.Wait()
	}
	if s.slot.Agent == pacing.Released {
		e.rt.schedule.Waking.Done()
	}
	// A commit may cut in while the agent catches up, so the delta after it has waited too.
	s.slot.Agent, e.waited = pacing.NotWaiting, 2
}

// recycleLocked keeps the buffers of inputs that have been committed, if they are small.
func (e *execution) recycleLocked(inputs []pendingInput) {
	const keepInputs, keepBytes = 4, 1 << 10
	if text := inputs[0].Text; text != nil && cap(text) <= keepBytes {
		e.spareText = text[:0]
	}
	clear(inputs)
	if cap(inputs) <= keepInputs {
		e.spareInputs = inputs[:0]
	}
}

// endCharacters gives up on split characters. Unless told to drop them, it logs each as U+FFFD.
func (s *Speaker) endCharacters(drop bool) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.splitReasoning != "" && !drop {
		s.addLocked(protocol.ReasoningDelta, "\uFFFD")
	}
	if s.splitText != "" && !drop {
		s.addLocked(protocol.MessageDelta, "\uFFFD")
	}
	s.splitText, s.splitReasoning = "", ""
}
