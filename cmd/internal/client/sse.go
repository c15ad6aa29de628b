package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// Stream does what the resume frame says over SSE, for no longer than ctx. The
// link gives the same messages as a socket, but for the hello. It can send a
// prompt, a cancel or an approve, each as a request of its own.
func (t Target) Stream(ctx context.Context, resume protocol.Frame) (*Link, error) {
	path := fmt.Sprintf("%s/events?after=%d", SessionPath(resume.SessionID), *cmp.Or(resume.After, new(int64(-1))))
	if resume.AfterTime != nil {
		path += fmt.Sprint("&afterTime=", *resume.AfterTime)
	}
	l := newLink(ctx)
	res, err := t.request(l.ctx, l.transport(), http.MethodGet, path, nil) //nolint:bodyclose // the reader closes it
	if err != nil {
		l.cancel(err)
		return nil, err
	}
	l.send = func(f protocol.Frame) { l.workers.Go(func() { l.post(t, f) }) }
	l.workers.Go(func() {
		defer res.Body.Close()
		l.cancel(l.readStream(res.Body, resume))
	})
	return l, nil
}

func (l *Link) post(t Target, f protocol.Frame) {
	answer, err := t.Command(l.ctx, f)
	if refused, ok := errors.AsType[*protocol.Error](err); ok {
		answer = protocol.Refusal(refused)
	} else if err != nil {
		l.cancel(err)
		return
	}
	answer.ID, answer.SessionID = f.ID, f.SessionID
	l.deliver(Message{Answer: answer})
}

func (l *Link) readStream(body io.Reader, resume protocol.Frame) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, frameBytes)
	var name string
	var data []byte
	for lines.Scan() {
		field, value, _ := bytes.Cut(lines.Bytes(), []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch {
		case string(field) == "event":
			name = string(value)
		case string(field) == "data":
			data = append(data, value...)
		case len(lines.Bytes()) == 0 && data != nil: // only a blank line shows that the data is whole
			var m Message
			if name == "session-event" {
				m.Type, m.SessionID, m.Events = "events", resume.SessionID, []json.RawMessage{data}
			} else if err := json.Unmarshal(data, &m); err != nil {
				return fmt.Errorf("%w: %.200q: %w", ErrGarbled, data, err)
			}
			if name == "ack" {
				m.ID = resume.ID
			}
			l.deliver(m)
			name, data = "", nil
		}
	}
	return cmp.Or(lines.Err(), io.EOF)
}
