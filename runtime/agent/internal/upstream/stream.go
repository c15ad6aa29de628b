package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/openai/openai-go/v3/packages/ssestream"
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
	// MayEnd says that the reply is complete if the stream ends here, but that more may come.
	MayEnd
	// Whole says that the reply is complete, though its usage may still follow.
	Whole
	// Done is the last event that counts.
	Done
)

// MaxBytes bounds one event, and what is held of one reply until its end.
const MaxBytes = 16 << 20

// atHand is the most that it takes to read an event which has already arrived.
const atHand = time.Millisecond

// Stream makes one attempt: it opens a response and hands each of its server-sent
// events to handle, on the caller's goroutine. It succeeds only if handle
// said [MayEnd] or more. The request is closed when it returns, or when ctx ends.
// pace is called before an event that had to be waited for.
func (e *Endpoint) Stream(ctx context.Context, open func(context.Context) (*http.Response, error), pace func(), handle func(gjson.Result) (StreamState, error)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	dog := newWatchdog(e.IdleTimeout, cancel)
	defer dog.stop()

	res, err := open(ctx)
	if err == nil {
		defer func() { _ = res.Body.Close() }()
		err = e.read(res, dog, pace, handle)
	}
	if err != nil && dog.fired.Load() {
		return &Fault{Code: CodeTimeout, Message: fmt.Sprintf("The AI service sent nothing for %s.", e.IdleTimeout), Retryable: true}
	}
	return err
}

func (e *Endpoint) read(res *http.Response, dog *watchdog, pace func(), handle func(gjson.Result) (StreamState, error)) error {
	// The start is kept, to explain a body that turns out to be no stream.
	start := make([]byte, 1024)
	n, _ := io.ReadAtLeast(res.Body, start, len("\uFEFF")) // The next read gives the error again.
	start = bytes.TrimPrefix(start[:n], []byte("\uFEFF"))
	// The blank line delivers a last event that lacks its own.
	body := &io.LimitedReader{R: io.MultiReader(bytes.NewReader(start), res.Body, strings.NewReader("\n\n")), N: MaxBytes}
	events := ssestream.NewDecoder(&http.Response{Body: io.NopCloser(body)})

	state, finished := KeepAlive, false
	for asked := time.Now(); events.Next(); asked = time.Now() {
		body.N = MaxBytes
		data := string(bytes.TrimSpace(events.Event().Data))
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
			if state == Progress && time.Since(asked) > atHand {
				pace()
			}
			next, err = handle(gjson.Parse(data))
			dog.resume(since, next != KeepAlive)
			if err != nil {
				return err
			}
		case events.Event().Type == "error":
			return e.Reported(gjson.Result{Raw: data})
		case state < Whole && events.Event().Type != "ping":
			return Incomplete("an event was cut short, or is not JSON")
		}
		if next != KeepAlive && next != state {
			state, finished = next, finished || next >= MayEnd
			dog.expect(state)
		}
	}
	switch {
	case body.N <= 0:
		return TooLarge("one event")
	case state >= Whole, state == MayEnd && events.Err() == nil:
		return nil
	}
	return e.unfinished(string(bytes.TrimSpace(start)), res.Header.Get("Content-Type"), events.Err())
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
