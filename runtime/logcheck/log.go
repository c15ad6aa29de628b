package logcheck

import (
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// Log checks one session's events in order. Its memory follows what is open, not
// the log's length: to find an id that is used twice it remembers at least the
// last 4,096. The zero Log expects seq 0. It is not safe for concurrent use, and
// of no use after an error. Each error is a [*Violation].
type Log struct {
	// Window lets the log begin at any run.started, and name prompts queued before it.
	Window bool

	last   *protocol.Event
	active *protocol.Event // its run.started
	queued map[string]protocol.Event
	open   map[part]protocol.Event // the event that opened each
	// asked holds, for each open call that needs approval, the latest event of that approval.
	asked       map[string]protocol.Event
	used, older map[part]protocol.Event
}

// part names a run, or something that a run opens and must close.
type part struct{ kind, id string }

const remembered = 4096

// Check checks a log from seq 0. Its last run may be unfinished.
func Check(events []protocol.Event) error { return new(Log).Add(events...) }

// Add checks the next events. Ranges of deltas and unknown types are accepted.
func (l *Log) Add(events ...protocol.Event) error {
	if l.open == nil {
		l.queued, l.asked = map[string]protocol.Event{}, map[string]protocol.Event{}
		l.open, l.used = map[part]protocol.Event{}, map[part]protocol.Event{}
	}
	for _, e := range events {
		if err := l.follows(e); err != nil {
			return err
		}
		if err := l.apply(e); err != nil {
			return err
		}
		l.last = &e
	}
	return nil
}

// Finished fails unless each prompt so far has ended or joined another run.
func (l *Log) Finished() error {
	if l.active != nil {
		return Broken(OneRun, "a run has no ending", *l.active, *l.last)
	}
	if len(l.queued) > 0 {
		id := slices.Min(slices.Collect(maps.Keys(l.queued)))
		return Broken(OneRun, "a queued prompt never ran", l.queued[id], *l.last)
	}
	return nil
}

func (l *Log) follows(e protocol.Event) error {
	first := e.Seq
	if e.From != nil {
		first = *e.From
	}
	switch {
	case l.last == nil:
		if first != 0 && (!l.Window || e.Type != protocol.RunStarted) {
			return Broken(Sequence, fmt.Sprintf("the log begins at seq %d", first), e)
		}
	case e.SessionID != l.last.SessionID:
		return Broken(Sequence, "an event is of another session", *l.last, e)
	case first != l.last.Seq+1 || e.Seq < first:
		return Broken(Sequence, fmt.Sprintf("seq %d follows seq %d", first, l.last.Seq), *l.last, e)
	case e.Time < l.last.Time:
		return Broken(Sequence, "time falls", *l.last, e)
	case l.last.Type == protocol.RunStarted && !opensRun(e):
		return Broken(OneRun, "a run starts without its prompt", *l.last, e)
	}
	return nil
}

// opensRun reports whether e is a run's own prompt, or an assistant's message that was written in.
func opensRun(e protocol.Event) bool {
	return e.Type == protocol.MessageUser && e.Data.Joined == "" || e.Type == protocol.MessageStarted && e.Data.By != ""
}

func (l *Log) apply(e protocol.Event) error {
	switch e.Type {
	case protocol.RunQueued:
		l.queued[e.Data.RunID] = e
		return l.fresh(OneRun, part{"run", e.Data.RunID}, e)
	case protocol.RunStarted:
		return l.start(e)
	case protocol.RunCompleted, protocol.RunCancelled, protocol.RunFailed:
		return l.end(e)
	case protocol.MessageDelta, protocol.ReasoningDelta:
		return l.isOpen(Ending, part{"message", e.Data.MessageID}, e)
	case protocol.MessageCompleted:
		return l.shut(Ending, part{"message", e.Data.MessageID}, e)
	case protocol.SubagentCompleted:
		return l.shut(Ending, part{"sub-agent", e.Data.SubagentID}, e)
	case protocol.ToolResult:
		return l.result(e)
	case protocol.ApprovalResolved:
		approval := part{"approval", e.Data.ApprovalID}
		call := l.open[approval].Data.CallID
		if _, waits := l.asked[call]; waits {
			l.asked[call] = e
		}
		return l.shut(Calls, approval, e)
	case protocol.MessageUser, protocol.MessageStarted, protocol.ToolCall, protocol.ToolDelegated, protocol.ApprovalRequested,
		protocol.SubagentStarted, protocol.PlanUpdated, protocol.Custom, protocol.Source, protocol.FileEvent, protocol.Mark, protocol.MessageRetracted,
		protocol.RunRecovered, protocol.RunRetrying, protocol.RunUsage:
		return l.inRun(e)
	}
	return nil
}

// inRun checks an event that only the active run may log.
func (l *Log) inRun(e protocol.Event) error {
	d := e.Data
	if l.active == nil || l.active.Data.RunID != d.RunID {
		return Broken(Ending, "an event is of a run that is not active", l.evidence(part{"run", d.RunID}, e)...)
	}
	if d.SubagentID != "" && e.Type != protocol.SubagentStarted {
		if err := l.isOpen(Ending, part{"sub-agent", d.SubagentID}, e); err != nil {
			return err
		}
	}
	switch e.Type {
	case protocol.MessageUser:
		return l.prompt(e)
	case protocol.MessageStarted:
		return l.begin(Ending, part{"message", d.MessageID}, e)
	case protocol.Source, protocol.FileEvent, protocol.Mark:
		if d.CallID != "" {
			return l.isOpen(Calls, part{"call", d.CallID}, e)
		}
		if d.MessageID != "" {
			return l.isOpen(Ending, part{"message", d.MessageID}, e)
		}
	case protocol.MessageRetracted:
		return l.retract(e)
	case protocol.SubagentStarted:
		return l.begin(Ending, part{"sub-agent", d.SubagentID}, e)
	case protocol.ToolCall:
		return l.begin(Calls, part{"call", d.CallID}, e)
	case protocol.ToolDelegated:
		return l.isOpen(Calls, part{"call", d.CallID}, e)
	case protocol.ApprovalRequested:
		if d.CallID != "" {
			if err := l.isOpen(Calls, part{"call", d.CallID}, e); err != nil {
				return err
			}
			l.asked[d.CallID] = e
		}
		return l.begin(Calls, part{"approval", d.ApprovalID}, e)
	}
	return nil
}

func (l *Log) start(e protocol.Event) error {
	if l.active != nil {
		return Broken(OneRun, "a run starts while another is active", *l.active, e)
	}
	l.active = &e
	if _, queued := l.queued[e.Data.RunID]; queued {
		return l.dequeue(e.Data.RunID, e)
	}
	return l.fresh(OneRun, part{"run", e.Data.RunID}, e)
}

func (l *Log) prompt(e protocol.Event) error {
	if e.Data.Joined != "" {
		if err := l.dequeue(e.Data.Joined, e); err != nil {
			return err
		}
	} else if l.last.Type != protocol.RunStarted {
		return Broken(OneRun, "a run has a second prompt that did not join it", *l.active, e)
	}
	return l.fresh(Ending, part{"message", e.Data.MessageID}, e)
}

func (l *Log) end(e protocol.Event) error {
	if l.active == nil || l.active.Data.RunID != e.Data.RunID {
		if e.Type == protocol.RunCompleted {
			return Broken(OneRun, "a run completes that is not active", l.evidence(part{"run", e.Data.RunID}, e)...)
		}
		return l.dequeue(e.Data.RunID, e)
	}
	bySeq := func(a, b part) int { return int(l.open[a].Seq - l.open[b].Seq) }
	if len(l.open) > 0 {
		p, invariant := slices.MinFunc(slices.Collect(maps.Keys(l.open)), bySeq), Ending
		if p.kind == "call" {
			invariant = Calls
		}
		return Broken(invariant, "a run ends with an open "+p.kind, l.open[p], e)
	}
	l.active = nil
	l.remember(part{"run", e.Data.RunID}, e)
	return nil
}

// dequeue takes a prompt off the queue, for e, which starts, ends or joins it.
func (l *Log) dequeue(runID string, e protocol.Event) error {
	run := part{"run", runID}
	if _, queued := l.queued[runID]; !queued {
		if earlier := l.evidence(run, e); len(earlier) > 1 || !l.Window {
			return Broken(OneRun, "prompt "+runID+" is neither active nor queued", earlier...)
		}
	}
	delete(l.queued, runID)
	l.remember(run, e)
	return nil
}

// retract needs a message that the active run has completed, unless it is too old to be remembered.
func (l *Log) retract(e protocol.Event) error {
	evidence := l.evidence(part{"message", e.Data.MessageID}, e)
	last := evidence[0]
	if len(evidence) == 1 && l.older != nil || last.Type == protocol.MessageCompleted && last.Seq > l.active.Seq {
		return nil
	}
	return Broken(Ending, "a message is retracted that its run has not completed", evidence...)
}

func (l *Log) result(e protocol.Event) error {
	approval, asked := l.asked[e.Data.CallID]
	delete(l.asked, e.Data.CallID)
	if asked && e.Data.Status == protocol.Completed && approval.Data.Outcome != protocol.Approved {
		return Broken(Calls, "a tool ran without the approval that it asked for", approval, e)
	}
	return l.shut(Calls, part{"call", e.Data.CallID}, e)
}
