// Package gatewaytest has plain clients for tests, which read only when they are asked to.
package gatewaytest

import (
	"context"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/stretchr/testify/require"
)

// patience is how long a test waits for something that must happen.
const patience = 60 * time.Second

// Frame is any frame that a server sends.
type Frame struct {
	protocol.Answer
	After  int64  `json:"after"`
	Reason string `json:"reason"`
	// Raw is the frame as it came.
	Raw string `json:"-"`
}

// Socket is a plain WebSocket client.
type Socket struct {
	*websocket.Conn
	Hello protocol.Hello
	// Events holds the events that have been read, of all sessions, and Resets the resets.
	Events []protocol.Event
	Resets []Frame

	t testing.TB
}

// Dial opens a socket that is closed with the test, and reads its hello.
func Dial(t testing.TB, url string, opts *websocket.DialOptions) *Socket {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, _, err := websocket.Dial(ctx, url, opts) //nolint:bodyclose // the library owns the body
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)
	c := &Socket{Conn: conn, t: t}
	require.NoError(t, json.Unmarshal([]byte(c.Next().Raw), &c.Hello))
	return c
}

// Send sends a string as it is, and anything else as JSON.
func (c *Socket) Send(frame any) {
	c.t.Helper()
	text, ok := frame.(string)
	if !ok {
		text = string(protocol.AppendJSON(nil, frame))
	}
	require.NoError(c.t, c.Write(context.Background(), websocket.MessageText, []byte(text)))
}

// Receive reads one frame, or gives the reason why the socket closed.
func (c *Socket) Receive() (Frame, error) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, data, err := c.Read(ctx)
	if err != nil {
		return Frame{}, err
	}
	frame := Frame{Raw: string(data)}
	require.NoError(c.t, json.Unmarshal(data, &frame))
	switch frame.Type {
	case "events":
		c.Events = append(c.Events, Decode(c.t, frame.Events)...)
	case "reset":
		c.Resets = append(c.Resets, frame)
	}
	return frame, nil
}

// Next reads one frame, which must come.
func (c *Socket) Next() Frame {
	c.t.Helper()
	frame, err := c.Receive()
	require.NoError(c.t, err)
	return frame
}

// Answer reads up to the next ack, error or pong.
func (c *Socket) Answer() Frame {
	c.t.Helper()
	for {
		if frame := c.Next(); frame.Type != "events" && frame.Type != "reset" {
			return frame
		}
	}
}

// Ask sends a frame and gives its answer, whatever that is.
func (c *Socket) Ask(frame any) Frame {
	c.t.Helper()
	c.Send(frame)
	return c.Answer()
}

// Do sends a frame that must be acknowledged.
func (c *Socket) Do(frame any) Frame {
	c.t.Helper()
	answer := c.Ask(frame)
	require.Equal(c.t, "ack", answer.Type, answer.Raw)
	return answer
}

// Until reads until Events holds one that matches, and gives Events up to that one.
func (c *Socket) Until(match func(protocol.Event) bool) []protocol.Event {
	c.t.Helper()
	for seen := 0; ; c.Next() {
		if i := slices.IndexFunc(c.Events[seen:], match); i >= 0 {
			return c.Events[:seen+i+1]
		}
		seen = len(c.Events)
	}
}

// Closed reads until the socket closes, and gives the close code, or -1 if none came.
func (c *Socket) Closed() websocket.StatusCode {
	c.t.Helper()
	for {
		if _, err := c.Receive(); err != nil {
			require.NotErrorIs(c.t, err, context.DeadlineExceeded)
			return websocket.CloseStatus(err)
		}
	}
}

// Decode decodes events, each of which must be valid.
func Decode(t testing.TB, raw []json.RawMessage) []protocol.Event {
	t.Helper()
	events := make([]protocol.Event, len(raw))
	for i, data := range raw {
		var err error
		events[i], err = protocol.DecodeEvent(data)
		require.NoError(t, err)
	}
	return events
}
