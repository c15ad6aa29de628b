//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
)

// restate starts Restate, with that many partitions, before a service that takes durable steps.
// Restate asks GitHub for its latest release, and has no switch for that. So the two share a
// network of their own with only loopback, and are reached through Restate's Unix sockets.
func (l *lab) restate(ctx context.Context, partitions int) func(*server) error {
	return func(s *server) error {
		if err := l.shareCores(s); err != nil {
			return err
		}
		service, err := l.startOnNode(ctx, s, "restate.ts", "unshare", "--map-root-user", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh")
		if err != nil {
			return err
		}
		// The package's own command would put another Node in between.
		program := filepath.Join(l.Node, "node_modules/@restatedev/restate-server-linux-"+strings.Replace(goruntime.GOARCH, "amd64", "x64", 1), "bin/restate-server")
		cmd := instance.Command{Env: []string{"DO_NOT_TRACK=1"}, Args: append(on(l.serverCore, l.loadCore),
			"nsenter", "--target", strconv.Itoa(service.PID), "--user", "--net", "--preserve-credentials", program,
			"--base-dir", s.dir, "--node-name", "restate", "--bind-ip", "127.0.0.1", "--advertised-host", "127.0.0.1",
			"--default-num-partitions", strconv.Itoa(partitions), "--log-filter", "error,octocrab=off", "--no-logo")}.Cmd()
		cmd.Stderr = os.Stderr
		if err := cmd.Start(); err != nil {
			return err
		}
		s.stops = append(s.stops, func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
		s.counted = append(s.counted, cmd.Process.Pid)
		if err := postWhenReady(ctx, restateClient(ctx, s, "admin"), "/deployments", fmt.Sprintf(`{"uri":%q}`, service.URL)); err != nil {
			return err
		}
		return postWhenReady(ctx, restateClient(ctx, s, "ingress"), "/steps/run", `"first"`)
	}
}

// restateClient keeps a connection to one of Restate's sockets, for as long as ctx lasts.
func restateClient(ctx context.Context, s *server, socket string) *http.Client {
	c := &http.Client{Timeout: time.Minute, Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(s.dir, "restate", socket+".sock"))
	}}}
	context.AfterFunc(ctx, c.CloseIdleConnections)
	return c
}

func postWhenReady(ctx context.Context, c *http.Client, path, body string) (err error) {
	for began := time.Now(); time.Since(began) < 30*time.Second && ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		if _, err = postToRestate(ctx, c, path, body); err == nil {
			return nil
		}
	}
	return fmt.Errorf("restate-server does not start: %w", errors.Join(err, ctx.Err()))
}

func postToRestate(ctx context.Context, c *http.Client, path, body string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	res, err := c.Do(req)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	data, err := io.ReadAll(res.Body)
	if err == nil && res.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %.300s", res.Status, data)
	}
	return data, err
}

// dialRestate makes each run an invocation.
func dialRestate(ctx context.Context, s *server) (stepper, error) {
	c := restateClient(ctx, s, "ingress")
	return func(run string) (outputs []string, err error) {
		data, err := postToRestate(ctx, c, "/steps/run", strconv.Quote(run))
		if err == nil {
			err = json.Unmarshal(data, &outputs)
		}
		return outputs, err
	}, nil
}
