package upstream

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/coalesce"
	"github.com/tidwall/gjson"
)

// StreamState is what an event says about its stream. The latest that is not KeepAlive holds.
type StreamState int

// The states, in the order in which a stream usually shows them.
const (
	// KeepAlive carries nothing, and does not hold off the idle time-out.
	KeepAlive StreamState = iota
	// Progress is a part of the reply.
	Progress
	// Token is Progress, and says that no string of the event was kept. Its memory is used again.
	Token
	// MayEnd says that the reply is complete if the stream ends here, but that more may come.
	MayEnd
	// Whole says that the reply is complete, though its usage may still follow.
	Whole
	// Done is the last event that counts.
	Done
)

// MaxBytes bounds one event, and what is held of one reply until its end.
const MaxBytes = 16 << 20

// noWait is more than pace takes if it does not wait.
const noWait = time.Millisecond

// Stream makes one attempt: it opens a response and hands each of its server-sent
// events to handle, on the caller's goroutine. It succeeds only if handle
// said [MayEnd] or more. The request is closed when it returns, or when ctx ends.
// pace is called when all that has come is handled, if the reply went on with it.
func (e *Endpoint) Stream(ctx context.Context, open func(context.Context) (*http.Response, error), pace func(), handle func(gjson.Result) (StreamState, error)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	dog := newWatchdog(e.IdleTimeout, cancel)
	defer dog.stop()
	var wentOn atomic.Bool
	ctx, reply := coalesce.Watch(ctx, func() bool {
		if !wentOn.Swap(false) {
			return false
		}
		defer dog.resume(dog.pause(), true)
		began := time.Now()
		pace()
		return time.Since(began) > noWait
	})

	res, err := open(ctx)
	if err == nil {
		defer func() { _ = res.Body.Close() }()
		body, done := reply.Body(res)
		defer done()
		err = e.read(body, res.Header.Get("Content-Type"), dog, &wentOn, handle)
	}
	if err != nil && dog.fired.Load() {
		return &Fault{Code: CodeTimeout, Message: fmt.Sprintf("The AI service sent nothing for %s.", e.IdleTimeout), Retryable: true}
	}
	return err
}

func (e *Endpoint) read(from io.Reader, contentType string, dog *watchdog, wentOn *atomic.Bool, handle func(gjson.Result) (StreamState, error)) error {
	events := newEvents(from)
	state, finished := KeepAlive, false
	for events.next() {
		data := events.text()
		next := KeepAlive
		switch {
		case state == Done || data == "":
		case data == "[DONE]" && (finished || e.EndsAtDone):
			next = Done
		case data == "[DONE]":
			return Incomplete("it ended without a finish reason")
		case Valid(data):
			var err error
			since := dog.pause()
			next, err = handle(gjson.Parse(data))
			dog.resume(since, next != KeepAlive)
			if err != nil {
				return err
			}
		case string(events.name) == "error":
			return e.Reported(gjson.Result{Raw: data})
		case state < Whole && string(events.name) != "ping":
			return Incomplete("an event was cut short, or is not JSON")
		}
		if next == Token {
			events.recycle()
			next = Progress
		}
		if next != KeepAlive {
			wentOn.Store(next == Progress)
		}
		if next != KeepAlive && next != state {
			state, finished = next, finished || next >= MayEnd
			dog.expect(state)
		}
	}
	switch {
	case errors.Is(events.err, bufio.ErrTooLong):
		return TooLarge("one event")
	case state >= Whole, state == MayEnd && events.err == nil:
		return nil
	}
	return e.unfinished(string(bytes.TrimSpace(events.start)), contentType, events.err)
}

// unfinished explains a body that ended before its reply did.
func (e *Endpoint) unfinished(start, contentType string, err error) error {
	switch form := formOf(start); {
	case form == "JSON" && gjson.Get(start, "error").Type != gjson.Null:
		return e.Reported(gjson.Parse(start))
	case form != "":
		return &Fault{Code: CodeError, Refused: true, Message: Misconfigured, Detail: fmt.Sprintf(
			"The upstream answered with %s (%q) and not with a stream of events. Check the agent's URL.", form, contentType)}
	case err != nil && !errors.Is(err, io.ErrUnexpectedEOF):
		return Incomplete(err.Error())
	}
	return Incomplete("the stream ended early")
}

// formOf says what a body that begins with start is, unless it may be a stream of events.
func formOf(start string) string {
	for _, field := range []string{"data:", "event:", "id:", "retry:", ":"} {
		if strings.HasPrefix(start, field) || strings.HasPrefix(field, start) {
			return ""
		}
	}
	switch start[0] {
	case '<':
		return "HTML"
	case '{', '[':
		return "JSON"
	}
	return "plain text"
}
