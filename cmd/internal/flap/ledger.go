package flap

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
)

// The invariants that take more than a log to check. Package logcheck has the rest.
const (
	// agreement is that what was seen once is the same for every reader, for ever.
	agreement logcheck.Invariant = "agreement"
	// content is that a message says what the agent wrote.
	content logcheck.Invariant = "content"
	// survival is that a drop never ends a run, nor cuts its answer short.
	survival logcheck.Invariant = "survival"
	// noFailure is that no run fails, but for /fail or a third crash.
	noFailure logcheck.Invariant = "no-failure"
	// answers is that each command gets a documented answer, which the log bears out.
	answers logcheck.Invariant = "answers"
)

// ledger holds all that the clients of one session sent and saw, and checks the
// one against the other. It is not safe for concurrent use.
type ledger struct {
	id        string
	log       logcheck.Log
	content   Content
	seen      []sighting // by seq
	prompts   map[string]*prompt
	approvals map[string]*approval
	active    *prompt
	// gated holds the open calls of the tool that needs approval, and whether each has it.
	gated map[string]bool
	// onNew hears of each event once.
	onNew func(protocol.Event)
}

type sighting struct {
	raw  json.RawMessage
	time int64
}

// prompt is the story of one runId.
type prompt struct {
	frame protocol.Frame

	sends, refusals, admissions int
	ackSeq                      *int64
	cancelSent, cancelAcked     bool

	first, last *protocol.Event // the events that admit and end it
	recoveries  int
}

type approval struct {
	asked           protocol.Event
	resolved        *protocol.Event
	yesSent, noSent bool
	acked           []string
}

func newLedger(id string, onNew func(protocol.Event)) *ledger {
	return &ledger{id: id, onNew: onNew, prompts: map[string]*prompt{}, approvals: map[string]*approval{}, gated: map[string]bool{}}
}

// broken makes a violation whose evidence is the events that are not nil.
func (l *ledger) broken(invariant logcheck.Invariant, detail string, evidence ...*protocol.Event) error {
	v := &logcheck.Violation{Invariant: invariant, SessionID: l.id, Detail: detail}
	for _, e := range evidence {
		if e != nil {
			v.Evidence = append(v.Evidence, *e)
		}
	}
	return v
}

// event gives the event that was seen at seq, or nil.
func (l *ledger) event(seq int64) *protocol.Event {
	if seq < 0 || seq >= int64(len(l.seen)) {
		return nil
	}
	e, _ := protocol.DecodeEvent(l.seen[seq].raw) // it was decoded once already
	return &e
}

// saw checks what a reader got as its next event after a cursor.
func (l *ledger) saw(after int64, raw json.RawMessage) error {
	seq := after + 1
	known := seq < int64(len(l.seen))
	if known && bytes.Equal(l.seen[seq].raw, raw) {
		return nil
	}
	e, err := protocol.DecodeEvent(raw)
	switch {
	case err != nil:
		return l.broken(logcheck.Sequence, fmt.Sprintf("%v: %.200q", err, raw), l.event(after))
	case e.Seq != seq || e.SessionID != l.id:
		return l.broken(logcheck.Sequence, fmt.Sprintf("a reader that waited for seq %d got another event", seq), l.event(after), &e)
	case known:
		return l.broken(agreement, fmt.Sprintf("two reads of seq %d differ", seq), l.event(seq), &e)
	}
	l.seen = append(l.seen, sighting{raw, e.Time})
	if err := l.log.Add(e); err != nil {
		return err
	}
	l.onNew(e)
	if err := l.expect(&e); err != nil {
		return err
	}
	return l.content.Add(e)
}

// sent must be told of a command before it goes out, each time.
func (l *ledger) sent(f protocol.Frame) {
	switch f.Type {
	case protocol.Prompt:
		if l.prompts[f.RunID] == nil {
			l.prompts[f.RunID] = &prompt{frame: f}
		}
		l.prompts[f.RunID].sends++
	case protocol.Cancel:
		l.prompts[f.RunID].cancelSent = true
	case protocol.Approve:
		a := l.approvals[f.ApprovalID]
		a.yesSent, a.noSent = a.yesSent || *f.Approved, a.noSent || !*f.Approved
	}
}

// answered notes the answer to a command, and reports whether to send it again.
func (l *ledger) answered(f protocol.Frame, a protocol.Answer) (again bool, err error) {
	p := l.prompts[f.RunID]
	switch {
	case a.Error != nil && (a.Code == protocol.Unavailable || a.Code == protocol.RateLimited):
		return true, nil
	case a.Error != nil && a.Code == protocol.Busy && f.Type == protocol.Prompt:
		p.refusals++
	case a.Error != nil:
		return false, l.unexpected(f, a)
	case f.Type == protocol.Prompt:
		if a.RunID != f.RunID || a.Seq == nil || a.Duplicate == nil {
			return false, l.unexpected(f, a)
		}
		if !*a.Duplicate {
			p.admissions++
		}
		if p.admissions > 1 || p.ackSeq != nil && *p.ackSeq != *a.Seq {
			return false, l.broken(logcheck.OneRun, "prompt "+f.RunID+" was admitted twice", p.first, l.event(*a.Seq))
		}
		p.ackSeq = a.Seq
	case f.Type == protocol.Cancel:
		p.cancelAcked = p.cancelAcked || a.Cancelled != nil && *a.Cancelled
	case f.Type == protocol.Approve:
		l.approvals[f.ApprovalID].acked = append(l.approvals[f.ApprovalID].acked, a.Outcome)
	}
	return false, nil
}

func (l *ledger) unexpected(f protocol.Frame, a protocol.Answer) error {
	return l.broken(answers, fmt.Sprintf("%s was answered with %s", protocol.AppendJSON(nil, f), protocol.AppendJSON(nil, a)))
}

// unfinished gives the prompts that may still be queued or running.
func (l *ledger) unfinished() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.prompts)), func(id string) bool {
		p := l.prompts[id]
		return p.last != nil || p.first == nil && p.refusals > 0
	})
}

// waiting gives the approvals that are not known to be resolved.
func (l *ledger) waiting() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.approvals)), func(id string) bool { return l.approvals[id].resolved != nil })
}
