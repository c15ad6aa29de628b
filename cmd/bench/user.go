//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
)

// user is one ordinary client, for timing one thing after another. Its owner resets it.
type user struct{ *client.Link }

func dialUser(ctx context.Context, target client.Target) (user, error) {
	link, err := target.Socket(ctx)
	return user{link}, err
}

// until reads up to the first message that done accepts. A refusal, a failed run or a minute of silence is an error.
func (u user) until(done func(client.Message) bool) error {
	for {
		select {
		case m := <-u.Messages:
			if m.Error != nil {
				return m.Error
			}
			if has(protocol.RunFailed)(m) {
				return fmt.Errorf("a run failed: %s", m.Events[len(m.Events)-1])
			}
			if done(m) {
				return nil
			}
		case <-u.Broken:
			return u.Err()
		case <-time.After(time.Minute):
			return errBehind
		}
	}
}

// has accepts a message with an event of a type.
func has(eventType string) func(client.Message) bool {
	return func(m client.Message) bool { return slices.ContainsFunc(m.Events, isType(eventType)) }
}

func isAck(m client.Message) bool { return m.Type == "ack" }

// nth accepts the nth message that accept does.
func nth(n int, accept func(client.Message) bool) func(client.Message) bool {
	return func(m client.Message) bool {
		if accept(m) {
			n--
		}
		return n == 0
	}
}

func isType(eventType string) func(json.RawMessage) bool {
	field := []byte(`"type":"` + eventType + `"`)
	return func(event json.RawMessage) bool { return bytes.Contains(event, field) }
}

// time sends a frame, and gives the time until a message that done accepts.
func (u user) time(f protocol.Frame, done func(client.Message) bool) (time.Duration, error) {
	began := time.Now()
	u.Send(f)
	err := u.until(done)
	return time.Since(began), err
}

// ask sends a prompt, and gives the times to its first token and to its end.
func (u user) ask(session, text string) (first, whole time.Duration, err error) {
	return u.run(protocol.Frame{Type: protocol.Prompt, SessionID: session, Text: text})
}

// run is ask for a prompt with more than text.
func (u user) run(prompt protocol.Frame) (first, whole time.Duration, err error) {
	began := time.Now()
	whole, err = u.time(prompt, func(m client.Message) bool {
		if first == 0 && has(protocol.MessageDelta)(m) {
			first = time.Since(began)
		}
		return has(protocol.RunCompleted)(m)
	})
	return first, whole, err
}

// timeCancel starts a stream, and gives the time from its cancel to its run.cancelled.
func (u user) timeCancel(session string) (time.Duration, error) {
	prompt := protocol.Frame{Type: protocol.Prompt, SessionID: session, Text: streamPrompt(endless*tokenRate, tokenRate)}
	if _, err := u.time(prompt, has(protocol.MessageDelta)); err != nil {
		return 0, err
	}
	return u.time(protocol.Frame{Type: protocol.Cancel, SessionID: session}, has(protocol.RunCancelled))
}

// timeResume gives the time from a resume to the event at the session's head, and the events that it took.
func (u user) timeResume(f protocol.Frame) (took time.Duration, events int, err error) {
	var last []byte
	f.Type = protocol.Resume
	took, err = u.time(f, func(m client.Message) bool {
		if m.Head != nil {
			last = fmt.Appendf(nil, `"seq":%d,`, *m.Head)
		}
		events += len(m.Events)
		return len(m.Events) > 0 && bytes.Contains(m.Events[len(m.Events)-1], last)
	})
	return took, events, err
}
