//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
	"golang.org/x/sync/errgroup"
)

// as runs f with a new user of the first instance.
func (w *wide) as(ctx context.Context, f func(user) error) error {
	u, err := dialUser(ctx, w.target(0))
	if err != nil {
		return err
	}
	defer u.Reset()
	return f(u)
}

// overBoth times f on a WebSocket, and then on POST with SSE, each time in a new session.
func (w *wide) overBoth(ctx context.Context, label string, f func(u user, session string) (time.Duration, error)) error {
	err := w.as(ctx, func(u user) error {
		return w.repeat(label+", WebSocket", 0, func(int) (time.Duration, error) { return f(u, w.newName()) })
	})
	if err != nil {
		return err
	}
	return w.repeat("the same, POST and SSE", 0, func(int) (time.Duration, error) {
		session := w.newName()
		link, err := w.target(0).Stream(ctx, protocol.Frame{SessionID: session})
		if err != nil {
			return 0, err
		}
		defer link.Reset()
		if err := (user{link}).until(isAck); err != nil {
			return 0, err
		}
		return f(user{link}, session)
	})
}

// beside is like repeatWhole, and adds the longest that a prompt in another session waited for its ack meanwhile.
func (w *wide) beside(ctx context.Context, label string, times int, f func(i int) error) error {
	return w.as(ctx, func(u user) error {
		var other errgroup.Group
		var over atomic.Bool
		var longest time.Duration
		prompt := protocol.Frame{Type: protocol.Prompt, SessionID: w.newName(), Text: streamPrompt(1, 0)}
		other.Go(func() (err error) {
			for ; err == nil && !over.Load(); time.Sleep(5 * time.Millisecond) {
				var took time.Duration
				if took, err = u.time(prompt, isAck); err == nil {
					longest, err = max(longest, took), u.until(has(protocol.RunCompleted))
				}
			}
			return err
		})
		err := w.repeatWhole(label, times, f)
		over.Store(true)
		if err := errors.Join(err, other.Wait()); err != nil {
			return err
		}
		w.add("others waited %s", millis(longest))
		return nil
	})
}

// call makes a request about a session. route is what follows the session's path.
func (w *wide) call(ctx context.Context, method, session, route string, body, result any) error {
	return w.target(0).Call(ctx, method, client.SessionPath(session)+route, body, result)
}

// writeIn adds messages of about that many bytes to a session, the user's and the assistant's in turns.
func (w *wide) writeIn(ctx context.Context, session string, count, size int) error {
	return w.call(ctx, http.MethodPost, session, "/messages", batchOf(count, size), nil)
}

func batchOf(count, size int) map[string]any {
	messages := make([]map[string]string, count)
	for i := range messages {
		messages[i] = map[string]string{"role": []string{"user", "assistant"}[i%2], "text": prose(size)}
	}
	return map[string]any{"runId": fmt.Sprint("in", time.Now().UnixNano()), "messages": messages}
}

// atOnce calls f for each number below n, with up to width calls at a time.
func atOnce(n, width int, f func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(width)
	for i := range n {
		group.Go(func() error { return f(i) })
	}
	return group.Wait()
}
