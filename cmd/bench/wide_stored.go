//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/protocol"
	"golang.org/x/sync/errgroup"
)

// compactedAfter is a little more than a session rests before the server compacts it.
const compactedAfter = 12 * time.Second

// settle lets the server compact what was written.
func (w *wide) settle(ctx context.Context) {
	select {
	case <-time.After(compactedAfter):
	case <-ctx.Done():
	}
	w.rest(ctx)
}

// replay times the ways to read sessions of n runs, each on a process that has just started.
func (w *wide) replay(ctx context.Context, n int) error {
	const sessions = 5
	var writers errgroup.Group
	for i := range sessions {
		writers.Go(func() error {
			return w.as(ctx, func(u user) (err error) {
				for run := 0; run < n && err == nil; run++ {
					_, _, err = u.ask(sessionName(i), streamPrompt(200, 2000))
				}
				return err
			})
		})
	}
	if err := writers.Wait(); err != nil {
		return err
	}
	w.settle(ctx)
	for _, read := range []struct {
		label string
		frame protocol.Frame
	}{
		{"cold replay of n runs of 200 tokens", protocol.Frame{}},
		{"the same, as ranges", protocol.Frame{Compact: true}},
		{"a window of 5 runs", protocol.Frame{Compact: true, Window: 5}},
		{"a page of history, of 5 runs", protocol.Frame{Type: protocol.History, Compact: true, Limit: 5, Before: new(int64(1 << 40))}},
	} {
		if _, err := w.restart(ctx); err != nil {
			return err
		}
		events := 0
		err := w.as(ctx, func(u user) error {
			return w.repeat(read.label, sessions, func(i int) (took time.Duration, err error) {
				if read.frame.SessionID = sessionName(i); read.frame.Type == protocol.History {
					return u.time(read.frame, func(m client.Message) bool { events = len(m.Events); return m.Type == "ack" })
				}
				took, events, err = u.timeResume(read.frame)
				return took, err
			})
		})
		if err != nil {
			return err
		}
		w.values[len(w.values)-1] += fmt.Sprintf(", %d events", events)
	}
	return w.transfer()
}

// transfer times an export of the running server, and its import into an empty embedded store.
func (w *wide) transfer() error {
	file := filepath.Join(w.dir, "export.jsonl")
	run := func(label, store string, args ...string) error {
		return w.repeat(label, 1, func(int) (time.Duration, error) {
			command := instance.Command{Args: append(append(on(w.serverCore), w.Server), args...), Env: []string{"HOLDFAST_STORE=" + store}}
			return timed(func() error {
				if out, err := command.Cmd().CombinedOutput(); err != nil {
					return fmt.Errorf("%w: %s", err, out)
				}
				return nil
			})
		})
	}
	if err := run("export of all of that", w.store, "export", file); err != nil {
		return err
	}
	info, err := os.Stat(file)
	if err != nil {
		return err
	}
	w.values[len(w.values)-1] += fmt.Sprintf(", %.1f MiB", float64(info.Size())/(1<<20))
	return run("its import into a new directory", filepath.Join(w.dir, "imported"), "import", file)
}

// fill makes n sessions of one short run each.
func (w *wide) fill(ctx context.Context, n int) error {
	const writers = 200
	var group errgroup.Group
	for first := range min(writers, n) {
		group.Go(func() error {
			return w.as(ctx, func(u user) (err error) {
				for i := first; i < n && err == nil; i += writers {
					_, _, err = u.ask(sessionName(i), streamPrompt(20, 0))
					u.Send(protocol.Frame{Type: protocol.Leave, SessionID: sessionName(i)})
				}
				return err
			})
		})
	}
	return group.Wait()
}

func (w *wide) list(ctx context.Context, n int) error {
	if err := w.fill(ctx, n); err != nil {
		return err
	}
	w.settle(ctx)
	// A clean stop, since a start after a kill would time the write-ahead log's replay.
	err := w.repeat("start-up with n sessions", 3, func(int) (time.Duration, error) {
		if err := w.processes[0].Terminate(ctx); err != nil {
			return 0, err
		}
		began, err := w.restart(ctx)
		return time.Since(began), err
	})
	if err != nil {
		return err
	}
	w.rest(ctx)
	_, resident := usage(w.counted)
	w.found("idle memory", fmt.Sprintf("%.0f MiB", resident/(1<<20)))
	var next string
	return w.repeat("a page of 50 from the session list, paging on", w.repeats, func(int) (time.Duration, error) {
		var page protocol.SessionPage
		took, err := timed(func() error { return w.target(0).Call(ctx, http.MethodGet, "/api/sessions?limit=50"+next, nil, &page) })
		if next = ""; page.Next != "" {
			next = "&cursor=" + url.QueryEscape(page.Next)
		}
		if err == nil && len(page.Sessions) == 0 {
			err = errors.New("a page is empty")
		}
		return took, err
	})
}
