package logcheck

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// history turns a script such as "start:a msg:m done:m end:a" into a log.
func history(script string) (log []protocol.Event) {
	add := func(eventType string, d protocol.Data) {
		log = append(log, protocol.Event{SessionID: "s", Seq: int64(len(log)), Time: 5, Type: eventType, Data: d})
	}
	var run string
	for word := range strings.FieldsSeq(script) {
		args := append(strings.Split(word, ":"), "", "")
		id, more, fresh := args[1], args[2], fmt.Sprint("u", len(log))
		switch args[0] {
		case "queue":
			add(protocol.RunQueued, protocol.Data{RunID: id})
		case "start":
			run = id
			add(protocol.RunStarted, protocol.Data{RunID: id})
			add(protocol.MessageUser, protocol.Data{RunID: id, MessageID: fresh})
		case "bare":
			add(protocol.RunStarted, protocol.Data{RunID: id})
		case "join":
			add(protocol.MessageUser, protocol.Data{RunID: run, MessageID: fresh, Joined: id})
		case "msg":
			add(protocol.MessageStarted, protocol.Data{RunID: run, MessageID: id, SubagentID: more})
		case "delta":
			add(protocol.MessageDelta, protocol.Data{MessageID: id})
		case "done":
			add(protocol.MessageCompleted, protocol.Data{MessageID: id})
		case "call":
			add(protocol.ToolCall, protocol.Data{RunID: run, CallID: id})
		case "result":
			add(protocol.ToolResult, protocol.Data{CallID: id, Status: more})
		case "ask":
			add(protocol.ApprovalRequested, protocol.Data{RunID: run, ApprovalID: id, CallID: more})
		case "answer":
			add(protocol.ApprovalResolved, protocol.Data{ApprovalID: id, Outcome: more})
		case "sub":
			add(protocol.SubagentStarted, protocol.Data{RunID: run, SubagentID: id})
		case "subdone":
			add(protocol.SubagentCompleted, protocol.Data{RunID: run, SubagentID: id})
		case "end":
			add(protocol.RunCompleted, protocol.Data{RunID: id})
		case "cancel":
			add(protocol.RunCancelled, protocol.Data{RunID: id})
		default:
			add(word, protocol.Data{RunID: run})
		}
	}
	return log
}

func verdict(l *Log, events []protocol.Event) Invariant {
	err := l.Add(events...)
	if err == nil {
		err = l.Finished()
	}
	if v, ok := errors.AsType[*Violation](err); ok {
		return v.Invariant
	}
	return ""
}

func TestEachCheckerFailsOnAHistoryMadeToBreakIt(t *testing.T) {
	for script, want := range map[string]Invariant{
		"start:a msg:m delta:m call:c ask:p:c queue:b queue:c queue:d answer:p:approved result:c:completed " +
			"join:b cancel:c sub:x msg:n:x done:n subdone:x done:m new.type end:a start:d cancel:d": "",
		"start:a call:c ask:p:c answer:p:denied result:c:denied end:a": "",

		"start:a":                            OneRun,
		"start:a queue:b end:a":              OneRun,
		"start:a end:a start:a end:a":        OneRun,
		"start:a queue:a":                    OneRun,
		"start:a start:b":                    OneRun,
		"start:a end:a end:a":                OneRun,
		"start:a end:a cancel:a":             OneRun,
		"start:a queue:b end:b end:a":        OneRun,
		"start:a queue:b join:b cancel:b":    OneRun,
		"start:a join:b end:a":               OneRun,
		"start:a join end:a":                 OneRun,
		"bare:a end:a":                       OneRun,
		"start:a msg:m end:a":                Ending,
		"start:a sub:x end:a":                Ending,
		"start:a ask:p end:a":                Ending,
		"start:a msg:m done:m end:a delta:m": Ending,
		"start:a end:a run.usage":            Ending,
		"start:a msg:m done:m msg:m":         Ending,
		"start:a msg:m:x done:m end:a":       Ending,

		"start:a call:c end:a":                                      Calls,
		"start:a call:c result:c result:c end:a":                    Calls,
		"start:a call:c result:c call:c result:c end:a":             Calls,
		"start:a call:c ask:p:c result:c:completed":                 Calls,
		"start:a call:c ask:p:c answer:p:denied result:c:completed": Calls,
		"start:a ask:p answer:p:denied answer:p:approved end:a":     Calls,
		"start:a ask:p:c":                                           Calls,
	} {
		if got := verdict(new(Log), history(script)); got != want {
			t.Errorf("%s: broke %q, want %q", script, got, want)
		}
	}
}

func TestSequenceAllowsOnlyTheNextSeq(t *testing.T) {
	type log = []protocol.Event
	for name, c := range map[string]struct {
		change func(log) log
		want   Invariant
	}{
		"hole":          {func(l log) log { return append(l[:3], l[4:]...) }, Sequence},
		"repeat":        {func(l log) log { l[4] = l[3]; return l }, Sequence},
		"no start":      {func(l log) log { return l[1:] }, Sequence},
		"time falls":    {func(l log) log { l[4].Time--; return l }, Sequence},
		"other session": {func(l log) log { l[4].SessionID = "t"; return l }, Sequence},
		"range":         {func(l log) log { l[4].From = new(int64(3)); return append(l[:3], l[4:]...) }, ""},
	} {
		if got := verdict(new(Log), c.change(history("start:a msg:m delta:m delta:m done:m end:a"))); got != c.want {
			t.Errorf("%s: broke %q, want %q", name, got, c.want)
		}
	}
}

func TestAWindowMayNamePromptsQueuedBeforeIt(t *testing.T) {
	const script = "queue:a queue:b start:a join:b end:a"
	if got := verdict(&Log{Window: true}, history(script)[2:]); got != "" {
		t.Errorf("broke %q", got)
	}
	if got := verdict(&Log{Window: true}, history(script + " cancel:b")[2:]); got != OneRun {
		t.Errorf("a second ending broke %q", got)
	}
}

func TestMemoryDoesNotFollowTheLog(t *testing.T) {
	var script strings.Builder
	for i := range 3 * remembered {
		fmt.Fprintf(&script, "start:r%d end:r%[1]d ", i)
	}
	var l Log
	if got := verdict(&l, history(script.String())); got != "" || len(l.used)+len(l.older) > 2*remembered {
		t.Errorf("broke %q, and holds %d ids", got, len(l.used)+len(l.older))
	}
}
