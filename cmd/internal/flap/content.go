package flap

import (
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
)

// Content checks that the messages in a log say what the demo agent wrote: a completed
// one all of it, and any other its start. It takes events that [logcheck.Log] has accepted,
// and ranges too. The zero Content is ready, and each error is a [*logcheck.Violation].
type Content struct {
	prompt protocol.Event // the active run's message.user
	// due holds the messages that the run has yet to complete, but for those of sub-agents.
	due  []script
	open map[string]*script
}

// script is what a message has yet to say.
type script struct {
	text, reasoning string
	// A /stream says tokens, from number next on and below number tokens.
	next, tokens, rate int64
	start              int64 // when token 0 was due, in Unix microseconds
}

// Add checks the next events.
func (c *Content) Add(events ...protocol.Event) error {
	for _, e := range events {
		if err := c.add(e); err != nil {
			return err
		}
	}
	return nil
}

func (c *Content) add(e protocol.Event) error {
	d := e.Data
	broken := func(format string, args ...any) error {
		return logcheck.Broken(content, fmt.Sprintf(format, args...), c.prompt, e)
	}
	switch e.Type {
	case protocol.MessageUser:
		if d.Joined == "" {
			*c = Content{prompt: e, due: scriptsFor(d.Text), open: map[string]*script{}}
		}
	case protocol.ToolResult:
		if c.prompt.Data.Text == approvePrompt {
			c.due = append(c.due, script{text: demo.ApproveEnd(d.Status)})
		}
	case protocol.MessageStarted:
		switch {
		case d.SubagentID != "":
			c.open[d.MessageID] = &script{text: demo.PlanResearch}
		case len(c.due) == 0:
			return broken("a message follows the whole answer")
		default:
			c.open[d.MessageID] = new(c.due[0])
		}
	case protocol.MessageDelta, protocol.ReasoningDelta:
		if s := c.open[d.MessageID]; !s.say(e) {
			return broken("the message should go on with %s", s)
		}
	case protocol.MessageCompleted:
		if s := c.open[d.MessageID]; d.Status == protocol.Completed && !s.done() {
			return broken("a completed message lacks %s", s)
		}
		if d.Status == protocol.Completed && d.SubagentID == "" {
			c.due = c.due[min(1, len(c.due)):]
		}
	case protocol.RunCompleted:
		if len(c.due) > 0 {
			return logcheck.Broken(survival, "a run completed without its whole answer", c.prompt, e)
		}
	}
	return nil
}

func scriptsFor(prompt string) []script {
	var s script
	if _, err := fmt.Sscanf(prompt, streamFormat, &s.tokens, &s.rate); err == nil {
		return []script{s}
	}
	switch prompt {
	case approvePrompt:
		return []script{{text: demo.ApproveStart}}
	case planPrompt:
		return []script{{text: demo.PlanAnswer, reasoning: demo.PlanReasoning}}
	case failPrompt:
		return []script{{text: demo.FailStart}}
	}
	return []script{{text: demo.AnswerStart + demo.AnswerEnd}}
}

// say takes a delta off the script, and reports whether that was due.
func (s *script) say(delta protocol.Event) (ok bool) {
	switch {
	case delta.Type == protocol.ReasoningDelta:
		s.reasoning, ok = strings.CutPrefix(s.reasoning, delta.Data.Text)
	case s.tokens == 0:
		s.text, ok = strings.CutPrefix(s.text, delta.Data.Text)
	default:
		ok = s.sayTokens(delta.Data.Text)
	}
	return ok
}

// sayTokens also checks a paced token's time, which tells one model call's tokens from another's.
func (s *script) sayTokens(text string) bool {
	for ; text != ""; s.next++ {
		index, due, rest, ok := client.CutToken(text)
		if !ok || index != s.next || index >= s.tokens {
			return false
		}
		if index == 0 {
			s.start = due
		}
		if s.rate > 0 {
			// Both times were rounded down to a microsecond.
			late := due - s.start - (time.Duration(index) * time.Second / time.Duration(s.rate)).Microseconds()
			if late < 0 || late > 1 {
				return false
			}
		}
		text = rest
	}
	return true
}

func (s *script) done() bool { return s.text == "" && s.reasoning == "" && s.next == s.tokens }

func (s *script) String() string {
	if s.next < s.tokens {
		return fmt.Sprintf("token %d of the stream that began at %d", s.next, s.start)
	}
	return fmt.Sprintf("%q", s.reasoning+s.text)
}
