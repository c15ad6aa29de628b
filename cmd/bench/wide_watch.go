//go:build linux

package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
)

// watcher starts a watch, and gives the function that waits for a session's row. It lasts as long as ctx.
type watcher func(ctx context.Context, target client.Target) (await func(session string) error, err error)

func watchSocket(ctx context.Context, target client.Target) (func(string) error, error) {
	u, err := dialUser(ctx, target)
	if err == nil {
		_, err = u.time(protocol.Frame{Type: protocol.Watch}, isAck)
	}
	return func(session string) error {
		return u.until(func(m client.Message) bool { return m.Type == "session" && m.SessionID == session })
	}, err
}

func watchSSE(ctx context.Context, target client.Target) (func(string) error, error) {
	res, err := transfer(ctx, http.MethodGet, target.URL+"/api/watch", nil, 0) //nolint:bodyclose // ctx ends it
	if err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(res.Body)
	return func(session string) error {
		for lines.Scan() {
			if strings.Contains(lines.Text(), `"sessionId":"`+session+`"`) {
				return nil
			}
		}
		return cmp.Or(lines.Err(), io.EOF)
	}, nil
}

func (w *wide) watch(ctx context.Context, n int) error {
	time.Sleep(250 * time.Millisecond) // A server's first look at the store tells its watchers only to list again.
	err := errors.Join(
		w.timeWatch(ctx, "a new session to the last of n watchers, WebSocket", n, watchSocket, w.target(0)),
		w.timeWatch(ctx, "the same, SSE", n, watchSSE, w.target(0)))
	if err != nil || !w.Postgres {
		return err
	}
	if err := w.serve(ctx, w.command); err != nil {
		return err
	}
	time.Sleep(250 * time.Millisecond)
	return w.timeWatch(ctx, "the same, WebSocket on another instance", n, watchSocket, w.target(1))
}

func (w *wide) timeWatch(ctx context.Context, label string, n int, watch watcher, target client.Target) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	awaits := make([]func(string) error, n)
	err := atOnce(n, 16, func(i int) (err error) {
		awaits[i], err = watch(ctx, target)
		return err
	})
	if err != nil {
		return err
	}
	return w.repeat(label, 5, func(int) (time.Duration, error) {
		time.Sleep(60*time.Millisecond + rand.N(50*time.Millisecond)) // out of step with any poll
		session := w.newName()
		return timed(func() error {
			err := w.call(ctx, http.MethodPut, session, "", map[string]string{"title": prose(60)}, nil)
			for i := 0; i < n && err == nil; i++ {
				err = awaits[i](session)
			}
			return err
		})
	})
}
