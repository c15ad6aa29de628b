package runtime

import (
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// draft is the text of the last pending input, while that is a delta which can
// still grow. Tokens that join it share its seq. The session's mutex guards it.
type draft struct {
	from      *Speaker // nil if there is none
	eventType string
	text      []byte
}

// seal ends the draft. It must come before anything else reads or adds to the pending inputs.
func (s *session) seal() {
	if s.draft.from != nil {
		s.pending[len(s.pending)-1].text = s.draft.text
		s.size += len(s.draft.text)
		s.draft = draft{}
	}
}

func (s *Speaker) delta(eventType string, split *string, text string) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if *split != "" {
		text = *split + text
	}
	whole := wholeCharacters(text)
	if whole < len(text) || *split != "" {
		text, *split = text[:whole], text[whole:]
	}
	for text != "" {
		n := len(text)
		if n > deltaBytes {
			n = wholeCharacters(text[:deltaBytes])
		}
		s.add(eventType, text[:n])
		text = text[n:]
	}
}

// add adds text to the draft, or to a new one. The mutex is held.
func (s *Speaker) add(eventType, text string) {
	d := &s.session.draft
	if d.from == s && d.eventType == eventType && len(d.text)+len(text) <= deltaBytes || s.startDraft(eventType) {
		d.text = append(d.text, text...)
	}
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
	session.pending = append(session.pending, input{output: output{term: e.term, n: e.outputs, scope: s.scope, eventType: eventType}})
	session.size += inputBytes
	session.draft, e.spareText = draft{from: s, eventType: eventType, text: e.spareText}, nil
	if s.streaming != eventType || session.size >= deltaBytes {
		s.streaming = eventType
		e.rt.schedule.hurry(session)
		return true
	}
	units := 1 + session.readers
	if e.rt.shared != nil {
		units += sharedUnits
	}
	e.rt.schedule.hold(session, units)
	return true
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
