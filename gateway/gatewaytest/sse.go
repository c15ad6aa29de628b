package gatewaytest

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/stretchr/testify/require"
)

// Stream reads server-sent events.
type Stream struct {
	io.Closer
	t     testing.TB
	lines *bufio.Reader
}

// Message is one server-sent event, or a comment.
type Message struct{ ID, Event, Data, Comment string }

// NewStream reads a response as an SSE stream, and closes it with the test.
func NewStream(t testing.TB, resp *http.Response) *Stream {
	t.Helper()
	t.Cleanup(func() { _ = resp.Body.Close() })
	require.Equal(t, "text/event-stream", resp.Header.Get("Content-Type"), resp.Status)
	return &Stream{Closer: resp.Body, t: t, lines: bufio.NewReader(resp.Body)}
}

// Next reads one message. It reports false at the stream's end.
func (s *Stream) Next() (m Message, ok bool) {
	fields := map[string]*string{"id": &m.ID, "event": &m.Event, "data": &m.Data, "": &m.Comment}
	for {
		line, err := s.lines.ReadString('\n')
		if err != nil || line == "\n" {
			return m, err == nil
		}
		if name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); fields[name] != nil {
			*fields[name] = value
		}
	}
}

// Until reads events up to one that matches, and checks that each one's id is its seq and time.
func (s *Stream) Until(match func(protocol.Event) bool) (events []protocol.Event) {
	s.t.Helper()
	for {
		m, ok := s.Next()
		require.True(s.t, ok, "the stream ended")
		if m.Event != "session-event" {
			continue
		}
		event, err := protocol.DecodeEvent([]byte(m.Data))
		require.NoError(s.t, err)
		require.Equal(s.t, fmt.Sprintf("%d:%d", event.Seq, event.Time), m.ID)
		events = append(events, event)
		if match(event) {
			return events
		}
	}
}
