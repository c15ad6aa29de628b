package flap

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	"github.com/stretchr/testify/require"
)

type data = protocol.Data

// history plays a made-up server to a reader, and keeps the first error.
type history struct {
	reader
	err  error
	time int64
}

func (h *history) get(m client.Message) {
	if h.err == nil {
		h.err = h.receive(m)
	}
}

func (h *history) deliver(seq int64, eventType string, d data) {
	raw := protocol.AppendJSON(nil, protocol.Event{SessionID: "s", Seq: seq, Time: h.time, Type: eventType, Data: d})
	h.get(client.Message{Answer: protocol.Answer{Type: "events", Events: []json.RawMessage{raw}}})
}

func (h *history) log(eventType string, d data) { h.deliver(h.cursor+1, eventType, d) }

func (h *history) command(f protocol.Frame, a protocol.Answer) {
	h.sent(f)
	h.asked["1"], a.ID = f, "1"
	h.get(client.Message{Answer: a})
}

func (h *history) prompt(runID, text string, ifBusy protocol.IfBusy, seq int64, duplicate bool) {
	f := protocol.Frame{Type: protocol.Prompt, RunID: runID, Text: text, IfBusy: ifBusy}
	h.command(f, protocol.Answer{Type: "ack", RunID: runID, Seq: &seq, Duplicate: &duplicate})
}

func (h *history) started(runID, text string) {
	h.log(protocol.RunStarted, data{RunID: runID})
	h.log(protocol.MessageUser, data{RunID: runID, MessageID: runID, Text: text})
}

// run admits and starts run "a".
func (h *history) run(text string) {
	h.prompt("a", text, "", 0, false)
	h.started("a", text)
}

func (h *history) end(eventType, code string) { h.log(eventType, data{RunID: "a", Code: code}) }
func (h *history) complete()                  { h.end(protocol.RunCompleted, "") }

func (h *history) say(messageID, status string, deltas ...string) {
	h.log(protocol.MessageStarted, data{RunID: "a", MessageID: messageID})
	for _, text := range deltas {
		h.log(protocol.MessageDelta, data{MessageID: messageID, Text: text})
	}
	h.log(protocol.MessageCompleted, data{MessageID: messageID, Status: status})
}

func (h *history) crash(recoveries int) {
	h.run("hi")
	for range recoveries {
		h.log(protocol.RunRecovered, data{RunID: "a"})
	}
	h.end(protocol.RunFailed, "crashed")
}

func (h *history) cancel() {
	h.command(protocol.Frame{Type: protocol.Cancel, RunID: "a"}, protocol.Answer{Type: "ack", Cancelled: new(true)})
}

func (h *history) interrupt(later int64) {
	h.run("hi")
	h.prompt("b", "hi", protocol.Interrupt, 3, false)
	h.end(protocol.RunCancelled, "")
	h.time += later
	h.started("b", "hi")
	h.log(protocol.RunCompleted, data{RunID: "b"})
}

// write runs the gated tool, with what the user said, what they were told, and what was logged.
func (h *history) write(yes bool, acked, outcome, status string) {
	h.run("/approve")
	h.log(protocol.ToolCall, data{RunID: "a", CallID: "c", Name: gatedTool})
	if outcome != "" {
		h.log(protocol.ApprovalRequested, data{RunID: "a", CallID: "c", ApprovalID: "p"})
		h.command(approve("p", yes), protocol.Answer{Type: "ack", Outcome: acked})
		h.log(protocol.ApprovalResolved, data{ApprovalID: "p", Outcome: outcome})
	}
	h.log(protocol.ToolResult, data{CallID: "c", Status: status})
	h.complete()
}

func (h *history) refuse(code protocol.Code) {
	h.command(protocol.Frame{Type: protocol.Prompt, RunID: "a", Text: "hi"}, protocol.Refusal(protocol.Errorf(code, "no")))
}

func TestEachCheckerFailsOnAHistoryMadeToBreakIt(t *testing.T) {
	const yes, no, done = protocol.Approved, protocol.Denied, protocol.Completed
	for want, plays := range map[logcheck.Invariant]map[string]func(*history){
		"": {
			"a prompt sent twice": func(h *history) { h.run("hi"); h.prompt("a", "hi", "", 0, true); h.complete() },
			"a second reader":     func(h *history) { h.run("hi"); h.cursor = -1; h.started("a", "hi"); h.complete() },
			"a recovered stream": func(h *history) {
				h.run("/stream 3 0")
				h.say("m", protocol.Superseded, "0@1 ")
				h.say("n", done, "0@1 1@1 ", "2@1 ")
				h.complete()
			},
			"/fail":         func(h *history) { h.run(failPrompt); h.end(protocol.RunFailed, "demo_failure") },
			"a third crash": func(h *history) { h.crash(2) },
			"a cancel":      func(h *history) { h.run("hi"); h.cancel(); h.end(protocol.RunCancelled, "") },
			"an interrupt":  func(h *history) { h.interrupt(0) },
			"a yes":         func(h *history) { h.write(true, yes, yes, done) },
			"a no":          func(h *history) { h.write(false, no, no, no) },
			"a refusal":     func(h *history) { h.refuse(protocol.Busy) },
		},
		logcheck.Sequence: {
			"a hole":           func(h *history) { h.run("hi"); h.deliver(3, protocol.RunCompleted, data{RunID: "a"}) },
			"a repeat":         func(h *history) { h.run("hi"); h.deliver(0, protocol.RunStarted, data{RunID: "a"}) },
			"a lost token":     func(h *history) { h.run("/stream 3 0"); h.say("m", done, "0@1 2@1 ") },
			"a repeated token": func(h *history) { h.run("/stream 3 0"); h.say("m", done, "0@1 ", "0@1 ") },
			"a lost frame": func(h *history) {
				h.get(client.Message{Answer: protocol.Answer{Type: "pong", Heads: map[string]int64{"s": 0}}})
			},
		},
		agreement: {
			"readers differ": func(h *history) { h.run("hi"); h.cursor = -1; h.started("a", "ho") },
			"a reset":        func(h *history) { h.run("hi"); h.get(client.Message{Answer: protocol.Answer{Type: "reset"}}) },
			"a replay is short": func(h *history) {
				h.run("hi")
				h.cursor, h.head = 0, new(int64(0))
				h.err = (&auditor{reader: h.reader}).overdue()
			},
		},
		logcheck.OneRun: {
			"an ack with no run":   func(h *history) { h.prompt("a", "hi", "", 0, false) },
			"an ack of a lost seq": func(h *history) { h.prompt("a", "hi", "", 1, false); h.started("a", "hi"); h.complete() },
			"no ending":            func(h *history) { h.run("hi") },
			"two admissions":       func(h *history) { h.run("hi"); h.prompt("a", "hi", "", 0, false); h.complete() },
			"two seqs":             func(h *history) { h.run("hi"); h.prompt("a", "hi", "", 5, true); h.complete() },
			"a stranger's run":     func(h *history) { h.started("a", "hi") },
			"other text":           func(h *history) { h.prompt("a", "hi", "", 0, false); h.started("a", "ho"); h.complete() },
		},
		logcheck.Ending: {
			"output after the end": func(h *history) { h.run("hi"); h.complete(); h.say("m", done) },
		},
		survival: {
			"cancelled unasked":     func(h *history) { h.run("hi"); h.end(protocol.RunCancelled, "") },
			"a later interrupt":     func(h *history) { h.interrupt(1) },
			"half an answer":        func(h *history) { h.run("/stream 3 0"); h.say("m", done, "0@1 "); h.complete() },
			"only a retracted text": func(h *history) { h.run("/stream 1 0"); h.say("m", protocol.Superseded, "0@1 "); h.complete() },
		},
		logcheck.Calls: {
			"never asked":        func(h *history) { h.write(true, "", "", done) },
			"started after a no": func(h *history) { h.write(false, no, no, protocol.Unknown) },
			"nobody's yes":       func(h *history) { h.write(false, yes, yes, done) },
		},
		noFailure: {
			"a failure":      func(h *history) { h.run("hi"); h.end(protocol.RunFailed, "demo_failure") },
			"a second crash": func(h *history) { h.crash(1) },
		},
		answers: {
			"a cancel that did nothing": func(h *history) { h.run("hi"); h.cancel(); h.complete() },
			"another outcome":           func(h *history) { h.write(true, no, yes, done) },
			"a refused prompt that ran": func(h *history) { h.refuse(protocol.Busy); h.started("a", "hi"); h.complete() },
			"an undocumented refusal":   func(h *history) { h.refuse(protocol.Conflict) },
		},
	} {
		for name, play := range plays {
			t.Run(name, func(t *testing.T) {
				s := &session{ledger: newLedger("s", func(protocol.Event) {})}
				h := &history{reader: reader{session: s, cursor: -1, asked: map[string]protocol.Frame{}}}
				if play(h); h.err == nil {
					h.err = h.settle()
				}
				if want == "" {
					require.NoError(t, h.err)
					return
				}
				violation, ok := errors.AsType[*logcheck.Violation](h.err)
				require.True(t, ok, "got %v", h.err)
				require.Equal(t, want, violation.Invariant, violation.Error())
			})
		}
	}
}
