// Package greedy plays one user, or one upstream, who asks too much of a server,
// beside a user who asks little. It starts that server itself, on loopback, with the
// default limits. The benchmark and the end-to-end tests share its cases.
package greedy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/prometheus/procfs"
)

// Case is one way to ask too much.
type Case struct {
	Name, Title string
	// Want is the outcome on a server whose limits hold.
	Want string
	// agent, unless empty, talks to the mock upstream.
	agent string
	play  func(*stage) (outcome string, err error)
}

// Result is what came of a [Case].
type Result struct {
	Outcome string
	// PeakBytes is the most resident memory that the server has had. It needs Linux.
	PeakBytes uint64
	// Acks holds the time that each of the other user's prompts took to be acknowledged.
	Acks []time.Duration
}

const (
	// promptEvery keeps the other user well within their own limits.
	promptEvery = 50 * time.Millisecond
	// patience ends a case that hangs.
	patience = 2 * time.Minute
)

// Play starts a server with the command line serve and a store in dir, plays the case, and ends the server.
func (c Case) Play(ctx context.Context, serve []string, dir string) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if c.agent != "" {
		upstream := httptest.NewServer(mockUpstream())
		defer upstream.Close()
		serve = slices.Concat(serve, []string{"--agent", c.agent, "--agent-url", upstream.URL + "/" + c.agent})
		if c.agent != "agui" {
			serve = append(serve, "--model", "mock")
		}
	}
	secret := rand.Text() + rand.Text()
	server, err := instance.Command{
		Args: serve, Log: filepath.Join(dir, "log"),
		Env: []string{"HOLDFAST_STORE=" + filepath.Join(dir, "store"), "HOLDFAST_JWT_SECRET=" + secret},
	}.Start(ctx)
	if err != nil {
		return Result{}, err
	}
	defer server.Kill()
	s := &stage{ctx: ctx, url: server.URL, secret: secret}

	var result Result
	over, timed := make(chan struct{}), make(chan error)
	go func() { timed <- s.timeAcks(over, &result.Acks) }()
	result.Outcome, err = c.play(s)
	close(over)
	if err = errors.Join(err, <-timed); err != nil {
		return result, err
	}
	result.PeakBytes, err = peakBytes(server.PID)
	return result, err
}

// timeAcks sends the other user's prompts, each to a session of its own, until over is closed.
func (s *stage) timeAcks(over <-chan struct{}, acks *[]time.Duration) error {
	u, err := s.dial(gateway.Principal{Sub: "bystander"})
	if err != nil {
		return err
	}
	for i := 0; ; i++ {
		began := time.Now()
		if err := u.do(prompt(fmt.Sprint("s", i), "r", "/stream 1 0")); err != nil {
			return fmt.Errorf("the other user's prompt: %w", err)
		}
		*acks = append(*acks, time.Since(began))
		if err := u.await(1, protocol.RunCompleted); err != nil {
			return fmt.Errorf("the other user's run: %w", err)
		}
		select {
		case <-over:
			return nil
		case <-time.After(promptEvery):
		}
	}
}

func peakBytes(pid int) (uint64, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	status, err := process.NewStatus()
	return status.VmHWM, err
}
