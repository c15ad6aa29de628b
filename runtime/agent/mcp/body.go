package mcp

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"
)

const (
	// smallBytes is what each HTTP answer may hold. Only largeTurns of a server's answers may hold
	// more at once. The others wait, unread, and each has largeTimeout to arrive when its turn comes.
	smallBytes   = 2 << 20
	largeTurns   = 2
	largeTimeout = time.Minute
)

// collector gathers one message of an HTTP answer.
type collector struct {
	// ctx ends when the answer is no longer wanted, and cancel makes it end.
	ctx    context.Context
	cancel context.CancelCauseFunc
	turns  chan struct{}

	text strings.Builder
	// deadline is set while the collector has a turn.
	deadline *time.Timer
}

func (c *collector) Write(p []byte) (int, error) {
	size := c.text.Len() + len(p)
	if size > messageBytes {
		return 0, errTooLarge
	}
	if size > smallBytes && c.deadline == nil {
		select {
		case c.turns <- struct{}{}:
			c.deadline = time.AfterFunc(largeTimeout, func() { c.cancel(errTooSlow) })
		case <-c.ctx.Done():
			return 0, context.Cause(c.ctx)
		}
	}
	c.text.Grow(len(p)) // Grow doubles, and so leaves less garbage than Write.
	return c.text.Write(p)
}

// reset drops the message, and gives up the turn.
func (c *collector) reset() {
	c.text.Reset()
	if c.deadline != nil {
		c.deadline.Stop()
		c.deadline = nil
		<-c.turns
	}
}

// cursor is where an event stream can be resumed, and how soon.
type cursor struct {
	lastID string
	retry  time.Duration
}

// readEvents passes the data of each server-sent event to handle, until that or the stream gives an error.
func readEvents(body io.Reader, data *collector, at *cursor, handle func(data string) error) error {
	lines := bufio.NewReader(body)
	id, isMessage := at.lastID, true
	for {
		chunk, err := lines.ReadSlice('\n')
		field, value, _ := bytes.Cut(bytes.TrimPrefix(chunk, []byte("\uFEFF")), []byte(":"))
		isData := string(field) == "data"
		switch name := string(bytes.TrimSpace(field)); {
		case name == "id":
			id = string(bytes.TrimSpace(value))
		case name == "event":
			kind := string(bytes.TrimSpace(value))
			isMessage = kind == "" || kind == "message"
		case name == "retry":
			if ms, err := strconv.ParseUint(string(bytes.TrimSpace(value)), 10, 32); err == nil {
				at.retry = time.Duration(ms) * time.Millisecond
			}
		case err == nil && len(bytes.TrimSpace(chunk)) == 0:
			at.lastID = id
			if isMessage {
				err = handle(data.text.String())
			}
			data.reset()
			isMessage = true
		}
		for { // A long line comes in pieces.
			if isData {
				if _, err := data.Write(value); err != nil {
					return err
				}
			}
			if !errors.Is(err, bufio.ErrBufferFull) {
				break
			}
			value, err = lines.ReadSlice('\n')
		}
		if err != nil {
			return err
		}
	}
}
