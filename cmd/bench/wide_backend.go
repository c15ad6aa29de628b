//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// backend starts the server again, with one of its variables set to the address of a handler.
func (w *wide) backend(ctx context.Context, variable string, answer func(io.Writer)) error {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil {
			answer(w)
		}
	}))
	w.stops = append(w.stops, backend.Close)
	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))
	return w.restartWith(ctx, variable+"="+backend.URL, "HOLDFAST_HOOK_SECRET="+secret)
}

func (w *wide) hook(ctx context.Context, n int) error {
	briefing := protocol.AppendJSON(nil, map[string]string{"system": prose(n << 9), "note": prose(n << 9)})
	if err := w.backend(ctx, "HOLDFAST_HOOK_URL", func(w io.Writer) { _, _ = w.Write(briefing) }); err != nil {
		return err
	}
	if err := w.firstToken(ctx, "prompt of n KiB to first token, with n KiB from the hook", n); err != nil {
		return err
	}
	slow := func(w io.Writer) {
		time.Sleep(50 * time.Millisecond)
		fmt.Fprint(w, "{}")
	}
	if err := w.backend(ctx, "HOLDFAST_HOOK_URL", slow); err != nil {
		return err
	}
	return w.as(ctx, func(u user) error {
		return w.repeatWhole("2 n prompts on one socket to their last ack, with a hook of 50 ms", 3, func(int) error {
			for range 2 * n {
				u.Send(protocol.Frame{Type: protocol.Prompt, SessionID: w.newName(), Text: streamPrompt(1, 0)})
			}
			return u.until(nth(2*n, isAck))
		})
	})
}

func (w *wide) webhooks(ctx context.Context, n int) error {
	delivered := make(chan struct{}, 8*n)
	if err := w.backend(ctx, "HOLDFAST_WEBHOOK_URL", func(io.Writer) { delivered <- struct{}{} }); err != nil {
		return err
	}
	// deliveries times f, and then the wait for that many webhooks.
	deliveries := func(label string, times, count int, f func() error) error {
		return w.repeat(label, times, func(int) (time.Duration, error) {
			time.Sleep(20 * time.Millisecond) // so that the sender is idle
			return timed(func() error {
				err := f()
				for i := 0; i < count && err == nil; i++ {
					select {
					case <-delivered:
					case <-time.After(time.Minute):
						err = errBehind
					}
				}
				return err
			})
		})
	}
	ask := func(session string) error {
		return w.call(ctx, http.MethodPost, session, "/prompt", map[string]string{"text": streamPrompt(1, 0)}, nil)
	}
	err := deliveries("a prompt to its run's webhook", 9, 1, func() error { return ask("one") })
	if err == nil {
		err = deliveries("4 n prompts in as many sessions to the last webhook", 1, 4*n, func() error {
			return atOnce(4*n, 32, func(i int) error { return ask(sessionName(i)) })
		})
	}
	if err != nil {
		return err
	}
	return deliveries("n runs written into one session to the last webhook", 1, n, func() error { return w.writeIn(ctx, "long", 2*n, 100) })
}
