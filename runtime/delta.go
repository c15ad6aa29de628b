package runtime

import (
	"sync"
	"time"
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/protocol"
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

// seal ends the draft. It must come before anything else reads or adds to the pending inputs.
func (s *session) seal() {
	d := s.drafting
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	in := &s.pending[len(s.pending)-1]
	in.text = append(in.text, d.text...)
	s.size += len(d.text)
	s.drafting, d.eventType, d.splitting, d.text = nil, "", false, d.text[:0]
}

// join adds text to the draft, if that is all there is to do.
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
	if wholeCharacters(text) == len(text) && s.draft.join(eventType, text) {
		return
	}
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if *split != "" {
		text = *split + text
		s.draft.setSplitting(eventType, false)
	}
	whole := wholeCharacters(text)
	text, *split = text[:whole], text[whole:]
	for text != "" {
		n := len(text)
		if n > deltaBytes {
			n = wholeCharacters(text[:deltaBytes])
		}
		s.add(eventType, text[:n])
		text = text[n:]
	}
	if *split != "" {
		s.draft.setSplitting(eventType, true)
	}
}

// add adds text to the draft, or to a new one. The session's mutex is held.
func (s *Speaker) add(eventType, text string) {
	d := &s.draft
	if d.join(eventType, text) || !s.startDraft(eventType) {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.text == nil {
		d.text = d.start[:0]
	}
	d.eventType, d.text = eventType, append(d.text, text...)
}

// startDraft puts a new delta in line, and reports whether the turn still counts.
func (s *Speaker) startDraft(eventType string) bool {
	e, session := s.turn.exec, s.session
	session.seal()
	if !e.awaitRoom(s.turn) {
		return false
	}
	session.seal() // another goroutine may have begun one during the wait
	e.outputs++
	session.pending = append(session.pending, input{output: output{term: e.term, n: e.outputs, scope: s.scope, eventType: eventType, text: e.spareText}})
	session.size += inputBytes
	session.drafting, e.spareText = &s.draft, nil
	switch {
	case s.streaming != eventType || session.size >= deltaBytes:
		s.streaming = eventType
		e.rt.schedule.hurry(session)
	case e.waited > 0:
		e.waited--
		e.rt.schedule.pass(session)
	case !session.urgent:
		e.hold(0)
	}
	return true
}

// hold puts the session in line, as if it had come that much earlier. The mutex is held.
func (e *execution) hold(early time.Duration) {
	units := 1 + e.session.readers
	if e.rt.shared != nil {
		units += sharedUnits
	}
	e.rt.schedule.hold(e.session, units, early)
}

// Pace makes an agent that reads a network stream cheaper under load. Call it when a
// read has had to wait, before emitting what it gave. If deltas are being held, the
// agent waits in their place, and then finds many tokens in one read, which are not held
// again. Whatever else the read gave, such as the answer's end, waits as long. With no
// load, and before a message's first token, it returns at once.
func (t *Turn) Pace() {
	e, s := t.exec, t.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.waited = 0; e.over || t.over || e.pacing || t.streaming == "" || !e.rt.schedule.loaded() {
		return
	}
	e.hold(2 * paceEvery) // the commit comes a turn after the wait
	for e.pacing = true; e.pacing && !e.over && !t.over; {
		s.room.Wait()
	}
	// A commit may cut in while the agent catches up, so the delta after it has waited too.
	e.waited = 2
}

// recycle keeps the buffers of inputs that have been committed, if they are small.
func (e *execution) recycle(inputs []input) {
	const keepInputs, keepBytes = 4, 1 << 10
	if text := inputs[0].text; text != nil && cap(text) <= keepBytes {
		e.spareText = text[:0]
	}
	if clear(inputs); cap(inputs) <= keepInputs {
		e.spareInputs = inputs[:0]
	}
}

// flush gives up on split characters. Unless told to drop them, it logs each as U+FFFD.
func (s *Speaker) flush(drop bool) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.splitReasoning != "" && !drop {
		s.add(protocol.ReasoningDelta, "\uFFFD")
	}
	if s.splitText != "" && !drop {
		s.add(protocol.MessageDelta, "\uFFFD")
	}
	s.splitText, s.splitReasoning = "", ""
}

// wholeCharacters gives the length of text without an unfinished character at its end.
func wholeCharacters(text string) int {
	for i := len(text) - 1; i >= 0 && i > len(text)-utf8.UTFMax; i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRuneInString(text[i:]) {
				return i
			}
			break
		}
	}
	return len(text)
}
