//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/holdfast-gateway/holdfast/protocol"
)

func (w *wide) messages(ctx context.Context, n int) error {
	const batches = 10
	bodies := make([]map[string]any, batches)
	for i := range bodies {
		bodies[i] = batchOf(n, 1<<10)
	}
	written := 0
	err := w.beside(ctx, "write in n messages of 1 KiB", batches, func(i int) error {
		written += n
		return w.call(ctx, http.MethodPost, "long", "/messages", bodies[i], nil)
	})
	if err != nil {
		return err
	}
	var page protocol.MessagePage
	read := func(query string) error {
		page = protocol.MessagePage{}
		err := w.call(ctx, http.MethodGet, "long", "/messages"+query, nil, &page)
		if err == nil && len(page.Messages) == 0 {
			err = errors.New("a page is empty")
		}
		return err
	}
	var last string
	return errors.Join(
		w.repeatWhole("the newest 100 of 10 n messages", 0, func(int) error { return read("") }),
		w.beside(ctx, "all of them, 100 at a time", 3, func(int) error {
			for query, count := "", 0; count < written; count += len(page.Messages) {
				if err := read(query); err != nil {
					return err
				}
				last, query = query, fmt.Sprint("?before=", page.Messages[0].Seq)
			}
			return nil
		}),
		w.repeatWhole("the oldest 100", 0, func(int) error { return read(last) }))
}

func (w *wide) forks(ctx context.Context, n int) error {
	err := w.as(ctx, func(u user) (err error) {
		for i := 0; i < n && err == nil; i++ {
			_, _, err = u.ask("long", streamPrompt(100, 0)+" "+prose(500))
		}
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(
		w.fork(ctx, "fork a session of n runs", "long", 5, 0),
		w.fork(ctx, "fork it at its first run", "long", 5, 1))
}

// fork times forks of a session at the run before a seq, or at its newest for 0.
func (w *wide) fork(ctx context.Context, label, session string, times int, before int) error {
	return w.beside(ctx, label, times, func(int) error {
		body := map[string]any{"sessionId": w.newName()}
		if before > 0 {
			body["before"] = before
		}
		return w.call(ctx, http.MethodPost, session, "/fork", body, nil)
	})
}
