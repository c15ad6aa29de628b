package mcp

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestLargeAnswersTakeTurnsAndStalledOnesGiveThemUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shield := &httpShield{life: t.Context(), turns: make(chan struct{}, largeTurns)}
		results := make(chan error)
		const stalled = largeTurns + 1
		var held atomic.Int64
		for range stalled {
			body, server := io.Pipe()
			go func() {
				_, _ = io.WriteString(server, strings.Repeat("x", 2*smallBytes))
				held.Add(1)
			}()
			s := &stream{httpShield: shield, ctx: context.Background()}
			go func() { results <- s.read(&http.Response{Body: body}) }()
		}
		synctest.Wait()
		if held.Load() != largeTurns {
			t.Errorf("%d large answers are held at once", held.Load())
		}
		for range stalled {
			if err := <-results; !errors.Is(err, errTooSlow) {
				t.Errorf("got %v", err)
			}
		}
		if len(shield.turns) > 0 {
			t.Errorf("%d turns are still taken", len(shield.turns))
		}
	})
}
