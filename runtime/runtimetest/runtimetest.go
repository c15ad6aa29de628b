// Package runtimetest helps to test an agent or a store through a real runtime.
package runtimetest

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
)

// patience is how long a test waits for something that must happen.
const patience = 60 * time.Second

// Start starts a runtime that is closed with the test. Without a store it gets one in memory.
// Unless cfg sets MaxRunsPerUser, the user of a [Session] may have any number of runs.
func Start(t testing.TB, cfg runtime.Config) *runtime.Runtime {
	t.Helper()
	if cfg.Store == nil {
		store, err := embedded.OpenMemory()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = store.Close() })
		cfg.Store = store
	}
	rt, err := runtime.Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(rt.Close)
	if cfg.MaxRunsPerUser == 0 {
		rt.Exempt("tester")
	}
	return rt
}

// Session drives one session as the user "tester".
type Session struct {
	T       testing.TB
	Runtime *runtime.Runtime
	Key     runtime.Key
}

// Open names a session in the space "test".
func Open(t testing.TB, rt *runtime.Runtime, id string) Session {
	return Session{T: t, Runtime: rt, Key: runtime.Key{Space: "test", ID: id}}
}

// Try sends a command and gives its answer, whatever that is.
func (s Session) Try(frame protocol.Frame) protocol.Answer {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return s.Runtime.Do(ctx, runtime.Command{Session: s.Key, User: "tester", Body: frame.Command()})
}

// Do sends a command that must be acknowledged.
func (s Session) Do(frame protocol.Frame) protocol.Answer {
	s.T.Helper()
	answer := s.Try(frame)
	if answer.Error != nil {
		s.T.Fatalf("%s was refused: %v", frame.Type, answer.Error)
	}
	return answer
}

// Prompt sends a prompt that must be acknowledged.
func (s Session) Prompt(runID, text string) protocol.Answer {
	s.T.Helper()
	return s.Do(protocol.Frame{Type: protocol.Prompt, RunID: runID, Text: text})
}

// Until reads the log from its start until an event matches, and gives all up to
// that one. It fails the test if they break an invariant, or if none comes.
func (s Session) Until(match func(protocol.Event) bool) []protocol.Event {
	s.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	woken := make(chan struct{}, 1)
	cursor := s.Runtime.Attach(s.Key, func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	})
	defer cursor.Close()
	if _, err := cursor.Resume(ctx, protocol.ResumeQuery{}); err != nil {
		s.T.Fatal(err)
	}
	var events []protocol.Event
	var log logcheck.Log
	for {
		batch, refused := cursor.Next(ctx, nil)
		if refused != nil {
			s.T.Fatal(refused)
		}
		if batch.Reset != nil {
			events, log = nil, logcheck.Log{Window: true}
		}
		for line := range bytes.Lines(batch.Events) {
			event, err := protocol.DecodeEvent(line)
			if err == nil {
				err = log.Add(event)
			}
			events = append(events, event)
			if err != nil {
				s.T.Fatalf("%v, in %v", err, Types(events))
			}
			if match(event) {
				return events
			}
		}
		if !batch.More {
			select {
			case <-woken:
			case <-ctx.Done():
				s.T.Fatalf("the event did not come, after %v", Types(events))
			}
		}
	}
}

// Ended matches the terminal event of a run.
func Ended(runID string) func(protocol.Event) bool {
	return func(e protocol.Event) bool {
		return e.Data.RunID == runID && (e.Type == protocol.RunCompleted || e.Type == protocol.RunCancelled || e.Type == protocol.RunFailed)
	}
}

// Is matches an event of a type.
func Is(eventType string) func(protocol.Event) bool {
	return func(e protocol.Event) bool { return e.Type == eventType }
}

// Types gives the type of each event.
func Types(events []protocol.Event) []string {
	types := make([]string, len(events))
	for i, e := range events {
		types[i] = e.Type
	}
	return types
}

// All gives the data of the events of a type.
func All(events []protocol.Event, eventType string) (data []protocol.Data) {
	for _, e := range events {
		if e.Type == eventType {
			data = append(data, e.Data)
		}
	}
	return data
}

// Text joins the text of all assistant deltas.
func Text(events []protocol.Event) string {
	var text bytes.Buffer
	for _, data := range All(events, protocol.MessageDelta) {
		text.WriteString(data.Text)
	}
	return text.String()
}
