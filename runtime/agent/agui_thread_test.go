package agent_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
)

// threads spells the thread of each request so far as a letter.
func (w *world) threads() string {
	requests, _ := w.seen()
	letters, spelled := map[string]rune{}, ""
	for _, request := range requests {
		id := request.Get("threadId").Str
		if letters[id] == 0 {
			letters[id] = 'a' + rune(len(letters))
		}
		spelled += string(letters[id])
	}
	return spelled
}

func (s *session) replace(runID, text string) {
	s.runs++
	s.do(protocol.Frame{Type: protocol.Prompt, Text: text, RunID: fmt.Sprint("r", s.runs), Replaces: runID})
	s.await()
}

func TestAGUIThreadIsNewWheneverTheOldMayHoldAnotherConversation(t *testing.T) {
	t.Parallel()
	s := start(t, aguiAPI(), agent.Config{ContextTokens: 2000}, func(x exchange) {
		prompt := strings.ReplaceAll(x.last(), `"`, "'")
		switch {
		case strings.Contains(prompt, "stop"):
			x.send(says("half", "Half"))
			x.hang()
		case strings.Contains(prompt, "fail"):
			x.send(ev("RUN_ERROR", ""))
		case strings.Contains(prompt, "forget"):
			x.send(snapshotOf(prompt), finished())
		default:
			x.send(says(fmt.Sprint("ok", x.n), "ok"), finished())
		}
	}).session("a")
	want := ""
	for _, c := range []struct {
		name    string
		act     func()
		threads string
	}{
		{"a first prompt", func() { s.ask("hi") }, "aa"},
		{"an edit", func() { s.replace("r2", "edited") }, "bb"},
		{"an edit of the first prompt", func() { s.replace("r1", "again") }, "cc"},
		{"a restart between runs", func() { s.crash(func() {}) }, "c"},
		{"a stop", func() { s.prompt("stop"); s.until(1, protocol.MessageDelta); s.cancel() }, "cd"},
		{"a failure", func() { s.ask("fail") }, "de"},
		{"a snapshot that lacks earlier turns", func() { s.ask("forget") }, "ef"},
		{"a prompt that is later cut to fit", func() { s.ask(strings.Repeat("long ", 3000)) }, "fg"},
	} {
		c.act()
		s.ask("next")
		want += c.threads
		equal(t, "after "+c.name, s.threads(), want)
	}
}

func TestAGUIRequestThatIsCutGoesOnFromWhatIsFinished(t *testing.T) {
	t.Parallel()
	begun := []string{
		ev("REASONING_MESSAGE_CHUNK", `'messageId':'t','delta':'Hm'`),
		ev("REASONING_ENCRYPTED_VALUE", `'subtype':'message','entityId':'t','encryptedValue':'sealed'`),
		says("a", "Look"), callsTool("x", "find", "{}"), callsTool("y", "pay", "{}"), toolResult("x", "found"),
		ev("STATE_SNAPSHOT", `'snapshot':{'n':1}`), opens("b"), adds("b", "Lost"), closes("b"), ev("CUSTOM", `'name':'end'`),
	}
	for _, crash := range []bool{false, true} {
		s := start(t, aguiAPI(), agent.Config{Repeatable: true}, func(x exchange) {
			if x.n > 0 {
				x.send(says(fmt.Sprint("c", x.n), "Done"), finished())
			} else if x.send(begun...); crash {
				x.hang()
			}
		}).session("a")
		if s.prompt("hi"); crash {
			s.until(2, protocol.Custom)
			s.crash(func() {})
		}
		got := s.await()
		equal(t, "view", got.shown()+" | "+got.statuses(protocol.ToolResult)+" | "+got.ending(), "Look; Done | completed; unknown | completed")
		contains(t, conversation(s.request(1)), "hi; Hm; Look<find><pay>; found; Error: The outcome is unknown")
		equal(t, "signature", s.request(1).Get("messages.1.encryptedValue").Str, "sealed")
		equal(t, "state", s.request(1).Get("state").Raw, `{"n":1}`)
		s.ask("next")
		equal(t, "the next request", conversation(s.request(2)), conversation(s.request(1))+"; Done; next")
		equal(t, "its ids", s.request(2).Get("messages.#.id").Raw[:20], s.request(1).Get("messages.#.id").Raw[:20])
		equal(t, "threads", s.threads(), "abb")
	}
}

func TestAGUIYesIsNotSentAgainAfterACut(t *testing.T) {
	t.Parallel()
	s := start(t, aguiAPI(), agent.Config{Repeatable: true}, func(x exchange) {
		x.send([][]string{asksToPay(), {ev("RUN_STARTED", "")}, {says("a", "Unsure"), finished()}}[x.n]...)
	}).session("a")
	s.prompt("hi")
	s.answer(1, protocol.Frame{Approved: new(true)})
	got := s.await()
	equal(t, "view", got.String()+" | "+got.statuses(protocol.ToolResult), "Unsure | pay{} | completed | unknown")
	equal(t, "first resume", s.request(1).Get("resume.0.payload").Raw, `{"approved":true}`)
	equal(t, "resumes again", s.request(2).Get("resume").Exists(), false)
	equal(t, "threads", s.threads(), "aab")
}
