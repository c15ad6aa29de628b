package mcp

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
)

func TestStalledLargeAnswersGiveUpTheirTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shield := &httpShield{life: t.Context(), turns: make(chan struct{}, largeTurns)}
		results := make(chan error)
		const stalled = largeTurns + 1
		for range stalled {
			body, server := io.Pipe()
			go func() { _, _ = io.WriteString(server, strings.Repeat("x", smallBytes+1)) }()
			s := &stream{httpShield: shield, ctx: context.Background()}
			go func() { results <- s.read(&http.Response{Body: body}) }()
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
