package flap

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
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

// complete gives the answer to a plain prompt, and ends the run.
func (h *history) complete() {
	h.say("answer", protocol.Completed, demo.AnswerStart, demo.AnswerEnd)
	h.end(protocol.RunCompleted, "")
}

// stream runs a /stream whose one message completes with those deltas.
func (h *history) stream(prompt string, deltas ...string) {
	h.run(prompt)
	h.say("m", protocol.Completed, deltas...)
	h.end(protocol.RunCompleted, "")
}

// plan runs /plan with what its sub-agent says and what it thinks.
func (h *history) plan(research, reasoning string) {
	h.run(planPrompt)
	h.log(protocol.SubagentStarted, data{RunID: "a", SubagentID: "sub"})
	h.log(protocol.MessageStarted, data{RunID: "a", MessageID: "m", SubagentID: "sub"})
	h.log(protocol.MessageDelta, data{MessageID: "m", SubagentID: "sub", Text: research})
	h.log(protocol.MessageCompleted, data{MessageID: "m", SubagentID: "sub", Status: protocol.Completed})
	h.log(protocol.SubagentCompleted, data{RunID: "a", SubagentID: "sub"})
	h.log(protocol.MessageStarted, data{RunID: "a", MessageID: "n"})
	h.log(protocol.ReasoningDelta, data{MessageID: "n", Text: reasoning})
	h.log(protocol.MessageDelta, data{MessageID: "n", Text: demo.PlanAnswer})
	h.log(protocol.MessageCompleted, data{MessageID: "n", Status: protocol.Completed})
	h.end(protocol.RunCompleted, "")
}

// store compares a whole run with its history, as change leaves that.
func (h *history) store(change func(lines string) string) {
	h.stream("/stream 2 0", "0@1 ", "1@1 ")
	var lines []byte
	for first, last := int64(0), int64(0); h.event(last) != nil; last++ {
		if h.joined(first, last+1) == nil {
			lines, first = append(protocol.AppendJSON(lines, h.joined(first, last)), '\n'), last+1
		}
	}
	var stored []json.RawMessage
	for line := range strings.Lines(change(string(lines))) {
		stored = append(stored, json.RawMessage(strings.TrimSpace(line)))
	}
	h.err = cmp.Or(h.err, h.equals(stored))
}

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
	h.command(protocol.Frame{Type: protocol.Cancel, RunID: "b"}, protocol.Answer{Type: "ack"})
	h.log(protocol.RunCancelled, data{RunID: "b"})
}

// outcomes gives the status that the demo speaks of, after each outcome.
var outcomes = map[string]string{protocol.Approved: protocol.Completed, protocol.Denied: protocol.Denied}

// write runs the gated tool, with what the user said, what they were told, and what was logged.
func (h *history) write(yes bool, acked, outcome, status string) {
	h.run(approvePrompt)
	h.say("m", protocol.Completed, demo.ApproveStart)
	h.log(protocol.ToolCall, data{RunID: "a", CallID: "c", Name: gatedTool})
	if outcome != "" {
		h.log(protocol.ApprovalRequested, data{RunID: "a", CallID: "c", ApprovalID: "p"})
		h.command(approve("p", yes), protocol.Answer{Type: "ack", Outcome: acked})
		h.log(protocol.ApprovalResolved, data{ApprovalID: "p", Outcome: outcome})
	}
	h.log(protocol.ToolResult, data{CallID: "c", Status: status})
	h.say("n", protocol.Completed, demo.ApproveEnd(outcomes[outcome]))
	h.end(protocol.RunCompleted, "")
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
				h.end(protocol.RunCompleted, "")
			},
			"a paced stream": func(h *history) { h.stream("/stream 3 3", "0@5 1@333338 ", "2@666672 ") },
			"a plan":         func(h *history) { h.plan(demo.PlanResearch, demo.PlanReasoning) },
			"the same store": func(h *history) { h.store(strings.Clone) },
			"/fail":          func(h *history) { h.run(failPrompt); h.end(protocol.RunFailed, "demo_failure") },
			"a third crash":  func(h *history) { h.crash(2) },
			"a cancel":       func(h *history) { h.run("hi"); h.cancel(); h.end(protocol.RunCancelled, "") },
			"an interrupt":   func(h *history) { h.interrupt(0) },
			"a yes":          func(h *history) { h.write(true, yes, yes, done) },
			"a no":           func(h *history) { h.write(false, no, no, no) },
			"a refusal":      func(h *history) { h.refuse(protocol.Busy) },
		},
		logcheck.Sequence: {
			"a hole":   func(h *history) { h.run("hi"); h.deliver(3, protocol.RunCompleted, data{RunID: "a"}) },
			"a repeat": func(h *history) { h.run("hi"); h.deliver(0, protocol.RunStarted, data{RunID: "a"}) },
			"a lost frame": func(h *history) {
				h.get(client.Message{Answer: protocol.Answer{Type: "pong", Heads: map[string]int64{"s": 0}}})
			},
		},
		content: {
			"a lost token":           func(h *history) { h.stream("/stream 3 0", "0@1 2@1 ") },
			"a repeated token":       func(h *history) { h.stream("/stream 3 0", "0@1 ", "0@1 ") },
			"a token too many":       func(h *history) { h.stream("/stream 1 0", "0@1 1@1 ") },
			"half a stream":          func(h *history) { h.stream("/stream 3 0", "0@1 ") },
			"two streams woven":      func(h *history) { h.stream("/stream 2 10", "0@5 ", "1@900005 ") },
			"a lost start":           func(h *history) { h.run("hi"); h.say("m", done, demo.AnswerEnd) },
			"a lost end":             func(h *history) { h.run("hi"); h.say("m", done, demo.AnswerStart) },
			"wrong words, cancelled": func(h *history) { h.run("hi"); h.say("m", protocol.Cancelled, "Let us") },
			"two answers":            func(h *history) { h.run("hi"); h.say("m", done, demo.AnswerStart+demo.AnswerEnd); h.complete() },
			"another result's words": func(h *history) { h.write(true, yes, yes, protocol.Unknown) },
			"a sub-agent's words":    func(h *history) { h.plan(demo.PlanAnswer, demo.PlanReasoning) },
			"lost reasoning":         func(h *history) { h.plan(demo.PlanResearch, "One") },
		},
		agreement: {
			"the store has other text":  func(h *history) { h.store(strings.NewReplacer("1@1", "1@2").Replace) },
			"the store lacks the start": func(h *history) { h.store(func(s string) string { return s[strings.Index(s, "\n")+1:] }) },
			"the store lacks the end":   func(h *history) { h.store(func(s string) string { return s[:strings.Index(s, "\n")] }) },
			"the store has more": func(h *history) {
				h.store(func(s string) string { return s + strings.Replace(s, `"seq":0`, `"seq":7`, 1) })
			},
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
			"cancelled unasked": func(h *history) { h.run("hi"); h.end(protocol.RunCancelled, "") },
			"a later interrupt": func(h *history) { h.interrupt(1) },
			"no answer":         func(h *history) { h.run("hi"); h.end(protocol.RunCompleted, "") },
			"only a retracted text": func(h *history) {
				h.run("/stream 1 0")
				h.say("m", protocol.Superseded, "0@1 ")
				h.end(protocol.RunCompleted, "")
			},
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
