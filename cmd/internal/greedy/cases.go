package greedy

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/tidwall/gjson"
)

const (
	endless = "/stream 100000 1"
	// settle is the time that a server gets to do what it should not.
	settle = 2 * time.Second
	served = "the owner was served"
)

var (
	owner = gateway.Principal{Sub: "greedy"}
	guest = gateway.Principal{Sub: "guest", Space: "user:greedy", ReadOnly: true}
)

// Cases gives all the cases.
func Cases() []Case {
	history := protocol.Frame{Type: protocol.History, SessionID: "a", Before: new(int64(2))}
	return []Case{
		{Name: "pages", Title: "60 sockets each ask for 8 pages of 6 MiB, and stop reading", Want: served,
			play: stalled(60, func(s *stage, token string) error {
				_, err := s.sendAtOnce(token, slices.Repeat([]protocol.Frame{history}, 8)...)
				return err
			})},
		{Name: "http", Title: "200 HTTP requests for that page are never read", Want: served,
			play: stalled(200, func(s *stage, token string) error { return s.stallRequest(token, "/api/sessions/a/history?before=2") })},
		{Name: "replay", Title: "100 sockets resume before that event, and stop reading", Want: served,
			play: stalled(100, func(s *stage, token string) error {
				_, err := s.sendAtOnce(token, protocol.Frame{Type: protocol.Resume, SessionID: "a"})
				return err
			})},
		{Name: "sse", Title: "100 SSE streams do the same", Want: served,
			play: stalled(100, func(s *stage, token string) error { return s.stallRequest(token, "/api/sessions/a/events") })},
		{Name: "withdrawn", Title: "38 prompts of 1 MiB are queued and cancelled, and 30 tiny ones follow", Want: "the last prompt completed", agent: "openai", play: withdrawn},
		{Name: "parked", Title: "In 400 sessions a prompt is queued behind an approval, which is cancelled", Want: "50 started", play: parked},
		{Name: "pipelined", Title: "30 prompts are pipelined into each of 3 sessions", Want: "0 refused", play: pipelined},
		{Name: "arguments", Title: "A model sends 100 MB of arguments", Want: "failed, and the next prompt completed", agent: "openai", play: flooded("arguments")},
		{Name: "text", Title: "A model sends 100 MB of text", Want: "failed, and the next prompt completed", agent: "openai", play: flooded("text")},
		{Name: "lines", Title: "A model sends 100 MB of data: lines in one event", Want: "failed, and the next prompt completed", agent: "openai", play: flooded("lines")},
		{Name: "custom", Title: "An AG-UI agent sends a custom event of 100 MB", Want: "failed, and the next prompt completed", agent: "agui", play: flooded("custom")},
		{Name: "chunks", Title: "An AG-UI agent sends 100 MB of arguments", Want: "failed, and the next prompt completed", agent: "agui", play: flooded("arguments")},
	}
}

// stalled has n of a guest's connections ask for the largest event that a prompt can make.
func stalled(n int, stall func(s *stage, token string) error) func(*stage) (string, error) {
	return func(s *stage) (string, error) {
		writer, err := s.target(owner)
		if err != nil {
			return "", err
		}
		reader, err := s.target(guest)
		if err != nil {
			return "", err
		}
		// JSON takes six bytes for each of these.
		text := "/stream 1 0 " + strings.Repeat("\x01", protocol.DefaultLimits().PromptBytes-12)
		_, err = writer.Command(s.ctx, prompt("a", "r", text))
		for i := 0; i < n && err == nil; i++ {
			err = stall(s, reader.Token)
		}
		if err != nil {
			return "", err
		}
		time.Sleep(settle)
		var page protocol.Answer
		if err := writer.Call(s.ctx, http.MethodGet, client.SessionPath("a")+"/history?before=2", nil, &page); err != nil || len(page.Events) == 0 {
			return "the owner got no page", err
		}
		return served, nil
	}
}

func withdrawn(s *stage) (string, error) {
	u, err := s.dial(owner)
	if err == nil {
		err = u.do(prompt("a", "first", silence))
	}
	large := strings.Repeat("x", protocol.DefaultLimits().PromptBytes)
	for i := 0; i < 38 && err == nil; i++ {
		err = u.do(prompt("a", fmt.Sprint("large", i), large), cancel("a", fmt.Sprint("large", i)))
	}
	// Each of these takes the place of the last, whose agent has just begun to read the conversation.
	for i := 0; i < 30 && err == nil; i++ {
		tiny := prompt("a", fmt.Sprint("tiny", i), "hi")
		tiny.IfBusy = protocol.Interrupt
		err = u.do(tiny)
	}
	if err == nil {
		err = u.await(1, protocol.RunCompleted)
	}
	return "the last prompt completed", err
}

func parked(s *stage) (string, error) {
	const sessions, atOnce = 400, 50
	u, err := s.dial(owner)
	for from := 0; from < sessions && err == nil; from += atOnce {
		if err = u.do(inSessions(from, atOnce, func(id string) protocol.Frame { return prompt(id, "parked", "/approve") })...); err == nil {
			err = u.await(atOnce, protocol.ApprovalRequested)
		}
	}
	if err == nil {
		err = u.do(inSessions(0, sessions, func(id string) protocol.Frame { return prompt(id, "queued", endless) })...)
	}
	if err != nil {
		return "", err
	}
	u.claim(protocol.RunStarted)
	if err = u.do(inSessions(0, sessions, func(id string) protocol.Frame { return cancel(id, "parked") })...); err == nil {
		err = u.await(sessions, protocol.RunCancelled)
	}
	if err != nil {
		return "", err
	}
	time.Sleep(settle)
	err = u.do(cancel("s0", "parked")) // to read what has come meanwhile
	return fmt.Sprint(u.claim(protocol.RunStarted), " started"), err
}

func inSessions(from, n int, frame func(sessionID string) protocol.Frame) (frames []protocol.Frame) {
	for i := range n {
		frames = append(frames, frame(fmt.Sprint("s", from+i)))
	}
	return frames
}

func pipelined(s *stage) (string, error) {
	target, err := s.target(owner)
	if err != nil {
		return "", err
	}
	var frames []protocol.Frame
	for i := range 90 {
		frames = append(frames, prompt(fmt.Sprint("s", i/30), "", endless))
	}
	socket, err := s.sendAtOnce(target.Token, frames...)
	answers := map[string]int{}
	for err == nil && answers["ack"]+answers["error"] < len(frames) {
		var frame []byte
		_, frame, err = socket.Read(s.ctx)
		answers[gjson.GetBytes(frame, "type").Str]++
	}
	return fmt.Sprint(answers["error"], " refused"), err
}

// flooded asks the mock upstream for one of its floods, and then for an ordinary answer.
func flooded(kind string) func(*stage) (string, error) {
	return func(s *stage) (string, error) {
		u, err := s.dial(owner)
		var outcomes []any
		for _, text := range []string{floodPrefix + kind, "hello"} {
			if err == nil {
				err = u.do(prompt("a", "", text))
			}
			if err == nil {
				err = u.await(1, protocol.RunCompleted, protocol.RunFailed)
			}
			if err != nil {
				return "", err
			}
			outcome := "completed"
			if len(u.failures) > 0 {
				outcome, u.failures = "failed", nil
			}
			outcomes = append(outcomes, outcome)
		}
		return fmt.Sprintf("%s, and the next prompt %s", outcomes...), nil
	}
}
