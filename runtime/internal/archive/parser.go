package archive

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// entryBytes is about what an entry adds to a commit, beside its value.
const entryBytes = 256

// sessionParser checks one session of an export, and turns its lines into blocks and
// entries. It checks what the runtime and its readers rely on, and not what agents
// did, so that no log which a server wrote is refused.
type sessionParser struct {
	*importedSession
	packer *eventlog.Packer
	floor  int64
	// next is the seq that must come next, and lines holds the events below it that are in no block yet.
	next      int64
	lines     []byte
	canonical []byte
	// active and queued hold the runs that have yet to end.
	active string
	queued map[string]bool
	// named counts the entries that were read, and lastName is the name of the last.
	named    int64
	lastName string
	files    parsedFiles
}

func newSessionParser(m *marker, p *eventlog.Packer) (*sessionParser, error) {
	const maxSeq, maxThreads = 1 << 53, 1 << 20
	switch {
	case m.Space == "":
		return nil, errors.New("the session has no space")
	case !protocol.ValidID(m.SessionID):
		return nil, errors.New("sessionId must be " + protocol.IDRule)
	case len(m.Title) > 3*protocol.TitleBytes: // a stray byte was stored as U+FFFD
		return nil, fmt.Errorf("title is %d bytes; the limit is %d", len(m.Title), protocol.TitleBytes)
	case m.Thread != "" && !protocol.ValidID(m.Thread):
		return nil, errors.New("thread must be " + protocol.IDRule)
	case m.IDBase < 0 || m.IDBase >= maxSeq:
		return nil, errors.New("idBase is out of range")
	case m.Origin != (machine.Origin{}) && (!protocol.ValidID(m.Origin.SessionID) || m.Origin.RunID != "" && !protocol.ValidID(m.Origin.RunID)):
		return nil, errors.New("each id in origin must be " + protocol.IDRule)
	case m.ThreadNumber > maxThreads:
		return nil, fmt.Errorf("threadNumber is over %d", maxThreads)
	case m.Head == nil || m.Floor < 0 || *m.Head < m.Floor && (*m.Head != -1 || m.Floor != 0) || *m.Head >= maxSeq || m.FloorTime < 0 || m.UpdatedAt < 0 || m.ThreadNumber < 0:
		return nil, errors.New("the session needs a head that is not below its floor, and no number below 0")
	}
	if err := protocol.CheckMetadata(m.Metadata); err != nil {
		return nil, errors.New(err.Message)
	}
	state := machine.State{
		Thread: m.Thread, ThreadNumber: m.ThreadNumber, Title: m.Title, Renamed: m.Renamed, Metadata: m.Metadata, Unlisted: m.Unlisted,
		Origin: m.Origin, IDBase: m.IDBase, Floor: m.Floor, FloorTime: m.FloorTime, Packed: *m.Head + 1,
	}
	s := &sessionParser{importedSession: newImportedSession(store.Key{Space: m.Space, ID: m.SessionID}, state), packer: p, floor: m.Floor, next: m.Floor, queued: map[string]bool{}}
	s.record.Next, s.record.Time, s.record.Updated = *m.Head+1, m.FloorTime, m.UpdatedAt
	if *m.Head < 0 { // with no event, retention goes by when it was made
		s.record.Time, s.record.Times[store.Oldest] = m.UpdatedAt, max(m.UpdatedAt, 1)
	}
	return s, nil
}

func (s *sessionParser) event(line []byte) error {
	e, line, err := s.normalize(line)
	switch {
	case err != nil:
		return err
	case e.SessionID != s.key.ID:
		return fmt.Errorf("the event is of session %q; a line is missing before this one", e.SessionID)
	case s.next == s.record.Next:
		return fmt.Errorf("seq %d comes after the head, which is seq %d", e.Seq, s.next-1)
	case e.Seq != s.next:
		return fmt.Errorf("expected seq %d, not %d; the log has a hole or a repeat", s.next, e.Seq)
	case e.Time < s.record.Time || e.Time >= 1<<53:
		return fmt.Errorf("the time of seq %d is before that of the last event, or out of range", e.Seq)
	case e.Seq == s.floor && s.floor > 0 && e.Type != protocol.RunStarted:
		return fmt.Errorf("the log must begin at seq 0 or with a %s", protocol.RunStarted)
	}
	return s.add(&e, line)
}

// add takes the next event, of which only a run's own need their data decoded.
func (s *sessionParser) add(e *protocol.Event, line []byte) error {
	if err := s.follow(e); err != nil {
		return err
	}
	if len(s.lines)+len(line) >= eventlog.BlockBytes {
		s.finishBlock()
	}
	s.lines = append(append(s.lines, line...), '\n')
	if s.next == s.floor {
		s.record.Times[store.Oldest] = max(e.Time, 1)
	}
	s.next++
	s.events++
	s.record.Time = e.Time
	if !machine.IsCopyTime(e.Time) {
		s.lastSeq, s.lastTime = e.Seq, e.Time
	}
	return nil
}

// normalize gives an event in the very form that a server writes, which readers cut
// without decoding. A tool that the file passed through may have spelt it otherwise.
func (s *sessionParser) normalize(line []byte) (protocol.Event, []byte, error) {
	e, err := protocol.DecodeEvent(line)
	if err != nil {
		return e, nil, fmt.Errorf("the line is cut short, or is %.200v", strings.Replace(err.Error(), "the event has", "an event with", 1))
	}
	d := &e.Data
	if e.From != nil {
		return e, nil, errors.New("a range of deltas cannot be stored")
	}
	delta := e.Type == protocol.MessageDelta || e.Type == protocol.ReasoningDelta
	if !delta {
		s.canonical = protocol.AppendJSON(s.canonical[:0], &e)
	} else if protocol.ValidID(d.MessageID) && (d.SubagentID == "" || protocol.ValidID(d.SubagentID)) && d.Text != "" {
		s.canonical = eventlog.AppendDelta(s.canonical[:0], e.SessionID, e.Seq, e.Time, e.Type, d.MessageID, d.SubagentID, []byte(d.Text))
	} else {
		return e, nil, errors.New("a delta needs a valid messageId and some text")
	}
	// A server spells U+FFFD in two ways, and the bytes of its events must not change.
	plain := func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(`\ufffd`), []byte("\uFFFD")) }
	if bytes.Equal(line, s.canonical) || bytes.Equal(plain(line), plain(s.canonical)) {
		return e, line, nil
	}
	if err := decodeExactly(line, &protocol.Event{}); err != nil {
		return e, nil, err
	}
	if delta && !bytes.Equal(protocol.AppendJSON(nil, &e), s.canonical) {
		return e, nil, errors.New("a delta holds only messageId, subagentId and text")
	}
	return e, s.canonical, nil
}

// follow keeps track of the runs that are open.
func (s *sessionParser) follow(e *protocol.Event) error {
	d := &e.Data
	switch e.Type {
	case protocol.RunQueued:
		s.queued[d.RunID] = true
	case protocol.RunStarted:
		if s.active != "" || d.RunID == "" {
			return fmt.Errorf("run %.128q has no id, or starts before run %.128q has ended", d.RunID, s.active)
		}
		if d.Replaces != nil && (*d.Replaces < 0 || *d.Replaces >= e.Seq) {
			return errors.New("replaces must be an earlier seq")
		}
		s.active = d.RunID
		delete(s.queued, d.RunID)
		s.put(store.Entry{Name: machine.StartName(e.Seq), Seq: e.Seq, Value: protocol.AppendJSON(nil, machine.StartEntry{Time: e.Time, Replaces: d.Replaces})})
	case protocol.MessageUser:
		delete(s.queued, d.Joined)
	case protocol.RunCompleted, protocol.RunCancelled, protocol.RunFailed:
		s.state.LastRun = machine.LastRunOf(e.Type, *d)
		delete(s.queued, d.RunID)
		if s.active == d.RunID {
			s.active = ""
		}
	}
	return nil
}

func (s *sessionParser) finishBlock() {
	if len(s.lines) > 0 && !s.dropped {
		b := s.packer.Block(s.next-eventlog.CountLines(s.lines), s.lines)
		s.blocks, s.size = append(s.blocks, b), s.size+len(b.Data)
	}
	s.lines = s.lines[:0]
}

func (s *sessionParser) put(e store.Entry) {
	s.entries, s.size = append(s.entries, e), s.size+entryBytes+len(e.Value)
}

func (s *sessionParser) entry(m *marker) error {
	if err := s.eventsEnded(); err != nil {
		return err
	}
	if m.Seq == nil || *m.Seq < s.floor || *m.Seq >= s.next || m.Value == nil {
		return errors.New("an entry needs a value, and the seq of one of the session's events")
	}
	kind, id, _ := strings.Cut(m.Name, "/")
	var value any = m.Value
	var err error
	switch {
	case m.Name == machine.PrivateName(*m.Seq) || m.Name == machine.StepPrivateName(*m.Seq):
	case kind == "approval" && protocol.ValidID(id):
		value = &machine.ApprovalEntry{}
		err = decodeExactly(m.Value, value)
	case kind == "run" && protocol.ValidID(id):
		var run machine.RunEntry
		value = &run
		if err = decodeExactly(m.Value, &run); err == nil && (run.Seq < 0 || run.Seq > *m.Seq || run.Started != nil && *run.Started != *m.Seq) {
			err = fmt.Errorf("entry %s does not agree with its seq", m.Name)
		}
	default:
		err = fmt.Errorf("%.200q is not the name of an entry at seq %d", m.Name, *m.Seq)
	}
	if err == nil && m.Name <= s.lastName {
		err = fmt.Errorf("entry %s is repeated or out of order", m.Name)
	}
	if err == nil {
		s.named, s.lastName = s.named+1, m.Name
		s.put(store.Entry{Name: m.Name, Seq: *m.Seq, Value: protocol.AppendJSON(nil, value)})
	}
	return err
}

func (s *sessionParser) eventsEnded() error {
	if s.next != s.record.Next {
		return fmt.Errorf("expected seq %d; the log has a hole up to its head, seq %d", s.next, s.record.Next-1)
	}
	return nil
}

// end checks that the session is whole.
func (s *sessionParser) end(m *marker) error {
	switch err := s.eventsEnded(); {
	case err != nil:
		return err
	case m.Entries == nil || *m.Entries != s.named:
		return fmt.Errorf("it does not end after %d entries, so one is missing or was added", s.named)
	case s.active != "" || len(s.queued) > 0:
		return errors.New("one of its runs has no ending")
	case s.state.Thread == "":
		return errors.New("it has no thread")
	}
	s.finishBlock()
	return s.files.finish(m.Files, &s.state, &s.record)
}
