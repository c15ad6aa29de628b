// Package testkit drives the built binary, for the tests in cmd/e2e.
package testkit

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/stretchr/testify/require"
)

// Patience is how long a test waits for something that must happen.
const Patience = 60 * time.Second

// Root is the repository's directory.
func Root() string {
	_, file, _, _ := goruntime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Binary is the program under test: HOLDFAST_TEST_BINARY, or the one that "make build" made.
func Binary(t testing.TB) string {
	t.Helper()
	path := os.Getenv("HOLDFAST_TEST_BINARY")
	if path == "" {
		path = filepath.Join(Root(), "bin", "holdfast")
	}
	require.FileExists(t, path, "run make build first")
	return path
}

// Run runs the binary to its end in an empty directory, with env as its only HOLDFAST_ variables.
func Run(t testing.TB, env []string, args ...string) (stdout, stderr string, exitCode int) {
	t.Helper()
	cmd := instance.Command{Args: append([]string{Binary(t)}, args...), Env: env}.Cmd()
	var out, errOut strings.Builder
	cmd.Stdout, cmd.Stderr, cmd.Dir = &out, &errOut, t.TempDir()
	require.NoError(t, cmd.Start())
	defer time.AfterFunc(3*Patience, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait() // the exit code tells
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

// Server is a running "holdfast serve". It is killed with its test.
type Server struct {
	*instance.Process
	// Store is the value of --store.
	Store string

	t       testing.TB
	command instance.Command
}

// Serve starts a server on a free port, with a new store unless args name one.
func Serve(t testing.TB, env []string, args ...string) *Server {
	t.Helper()
	dir := t.TempDir()
	s := &Server{t: t, Store: filepath.Join(dir, "store")}
	if i := slices.Index(args, "--store"); i >= 0 {
		s.Store = args[i+1]
	}
	s.command = instance.Command{
		Args: append([]string{Binary(t), "serve", "--listen", "127.0.0.1:0", "--store", s.Store}, args...),
		Env:  env, Log: filepath.Join(dir, "log"),
	}
	s.Start()
	t.Cleanup(func() {
		if s.Kill(); t.Failed() {
			log := s.Log()
			t.Logf("the server's log ends with:\n%s", log[max(len(log)-4000, 0):])
		}
	})
	return s
}

// Start starts the server again after it has ended, on the same store and another port.
func (s *Server) Start() {
	s.t.Helper()
	process, err := s.command.Start(context.Background())
	require.NoError(s.t, err)
	s.Process = process
}

// Stop sends SIGTERM, and waits for a clean exit.
func (s *Server) Stop() {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	require.NoError(s.t, s.Terminate(ctx))
}

// Log is all that the server has written to standard error, across restarts.
func (s *Server) Log() string {
	log, _ := os.ReadFile(s.command.Log)
	return string(log)
}

// Do sends a request, with headers given as name, value, name, value.
func (s *Server) Do(method, path, body string, headers ...string) (status int, answer string) {
	s.t.Helper()
	resp := s.request(method, path, body, headers)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	require.NoError(s.t, err)
	return resp.StatusCode, string(data)
}

func (s *Server) request(method, path, body string, headers []string) *http.Response {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+path, strings.NewReader(body))
	require.NoError(s.t, err)
	req.Header = header(headers)
	req.Host = req.Header.Get("Host")
	resp, err := (&http.Client{Timeout: Patience}).Do(req)
	require.NoError(s.t, err)
	return resp
}

func header(pairs []string) http.Header {
	h := http.Header{}
	for pair := range slices.Chunk(pairs, 2) {
		h.Add(pair[0], pair[1])
	}
	return h
}
