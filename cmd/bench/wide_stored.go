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

// replay times the ways to read sessions of n runs, each on a process that has just started.
func (w *wide) replay(ctx context.Context, n int) error {
	const sessions = 5
	var writers errgroup.Group
	for i := range sessions {
		writers.Go(func() error {
			return w.as(ctx, func(u user) (err error) {
				for run := 0; run < n && err == nil; run++ {
					_, _, err = u.ask(sessionName(i), streamPrompt(200, 4000))
				}
				return err
			})
		})
	}
	if err := writers.Wait(); err != nil {
		return err
	}
	// An import stores events compacted, as the server would after ten seconds.
	imported, err := w.copies(ctx, "5 sessions of n runs")
	if err == nil {
		err = w.moveTo(ctx, imported)
	}
	if err != nil {
		return err
	}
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
					return u.time(read.frame, func(m client.Message) bool { events = len(m.Events); return isAck(m) })
				}
				took, events, err = u.timeResume(read.frame)
				return took, err
			})
		})
		if err != nil {
			return err
		}
		w.add("%d events", events)
	}
	return nil
}

// copies times the commands that copy the running server's store, and gives the store that it has imported into.
func (w *wide) copies(ctx context.Context, what string) (imported string, err error) {
	run := func(store string, args ...string) func(int) error {
		return func(int) error {
			command := instance.Command{Args: append(append(on(w.serverCore), w.Server), args...), Env: []string{"HOLDFAST_STORE=" + store}}
			if out, err := command.Cmd().CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, out)
			}
			return nil
		}
	}
	file := filepath.Join(w.dir, "export.jsonl")
	if err := w.beside(ctx, "`export` of "+what, 1, run(w.store, "export", file)); err != nil {
		return "", err
	}
	info, err := os.Stat(file)
	if err != nil {
		return "", err
	}
	w.add("%.1f MiB", float64(info.Size())/(1<<20))
	if imported, err = w.newStore(); err == nil {
		err = w.repeatWhole("its `import` into a new store", 1, run(imported, "import", file))
	}
	if err == nil && !w.Postgres {
		err = w.repeatWhole("a `backup` of the same", 1, run(w.store, "backup", filepath.Join(w.dir, "backup")))
	}
	return imported, err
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
	// The oldest sessions are those that the filters find, so that a page cannot stop early by luck.
	err := atOnce(50, 8, func(i int) error {
		session, tagged := fmt.Sprint("old", i), map[string]any{"metadata": map[string]string{"project": "site"}}
		return errors.Join(w.call(ctx, http.MethodPut, session, "", tagged, nil),
			w.call(ctx, http.MethodPost, session, "/prompt", map[string]string{"text": streamPrompt(endless, 1)}, nil))
	})
	if err == nil {
		err = w.fill(ctx, n)
	}
	if err != nil {
		return err
	}
	err = errors.Join(
		w.pages(ctx, "a page of 50 from n sessions that have just run, paging on", ""),
		w.pages(ctx, "the 50 oldest, by a key and its value", "&metadata.project=site"),
		w.pages(ctx, "the same, as those that are running", "&status=running"),
		atOnce(50, 8, func(i int) error { return w.call(ctx, http.MethodPost, fmt.Sprint("old", i), "/cancel", nil, nil) }),
		// A clean stop, since a start after a kill would time the write-ahead log's replay.
		w.repeat("start-up with n sessions", 3, func(int) (time.Duration, error) {
			if err := w.processes[0].Terminate(ctx); err != nil {
				return 0, err
			}
			began, err := w.restart(ctx)
			return time.Since(began), err
		}))
	w.rest(ctx)
	_, resident := usage(w.counted)
	w.found("idle memory", fmt.Sprintf("%.0f MiB", resident/(1<<20)))
	return err
}

// pages times one page of the session list after another.
func (w *wide) pages(ctx context.Context, label, filter string) error {
	var next string
	return w.repeatWhole(label, 0, func(int) error {
		var page protocol.SessionPage
		err := w.target(0).Call(ctx, http.MethodGet, "/api/sessions?limit=50"+filter+next, nil, &page)
		if next = ""; page.Next != "" {
			next = "&cursor=" + url.QueryEscape(page.Next)
		}
		if err == nil && len(page.Sessions) == 0 {
			err = errors.New("a page is empty")
		}
		return err
	})
}
