// Package instance starts and stops the server processes of flap and the benchmark.
package instance

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// startTimeout is far more than opening a store takes.
const startTimeout = time.Minute

// Command says how to start a server that prints its URL first.
type Command struct {
	// Args begins with the program.
	Args []string
	// Env is added to this process's environment, from which the HOLDFAST_
	// variables are removed: they may name a real store or a paid agent.
	Env []string
	// Log is the file that standard error is appended to.
	Log string
}

// Serve gives the arguments that start Holdfast on a free loopback port, with its metrics on another if asked.
func Serve(program string, metrics bool) []string {
	args := []string{program, "serve", "--listen", "127.0.0.1:0"}
	if metrics {
		args = append(args, "--metrics-listen", "127.0.0.1:0")
	}
	return args
}

// Process is a server that was started. Its owner must Kill it in the end.
type Process struct {
	// URL is where it serves, and Metrics where it serves /metrics and pprof, if it logged that.
	URL, Metrics string
	PID          int
	// Exited is closed once the process has ended.
	Exited <-chan struct{}

	cmd     *exec.Cmd
	log     string
	logFrom int64
}

// Cmd prepares the command. Where the system allows, its process ends with this one.
func (c Command) Cmd() *exec.Cmd {
	cmd := exec.Command(c.Args[0], c.Args[1:]...)
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "HOLDFAST_") })
	cmd.Env, cmd.SysProcAttr = append(inherited, c.Env...), childAttributes()
	return cmd
}

// Start starts the server and waits for its URL. ctx bounds only the wait.
func (c Command) Start(ctx context.Context) (*Process, error) {
	log, err := os.OpenFile(c.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	exited, first := make(chan struct{}), make(chan string, 1)
	p := &Process{Exited: exited, cmd: c.Cmd(), log: c.Log}
	if p.logFrom, err = log.Seek(0, io.SeekEnd); err != nil {
		return nil, err
	}
	p.cmd.Stderr = log
	stdout, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	p.PID = p.cmd.Process.Pid
	go func() {
		defer close(exited)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			if _, rest, ok := strings.Cut(lines.Text(), "http://"); ok && len(first) == 0 {
				address, _, _ := strings.Cut(rest, " ")
				first <- "http://" + strings.TrimSuffix(address, "/")
			}
		}
		_ = p.cmd.Wait() // Failure reads the outcome
	}()
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	select {
	case p.URL = <-first:
		p.Metrics = p.loggedMetrics()
		return p, nil
	case <-exited:
		return nil, p.Failure()
	case <-ctx.Done():
		p.Kill()
		return nil, fmt.Errorf("wait for the server to start: %w", context.Cause(ctx))
	}
}

func (p *Process) logged() string {
	log, err := os.Open(p.log)
	if err != nil {
		return err.Error()
	}
	defer log.Close()
	data, _ := io.ReadAll(io.NewSectionReader(log, p.logFrom, 1<<62))
	return string(data)
}

func (p *Process) loggedMetrics() (url string) {
	for line := range strings.Lines(p.logged()) {
		var entry struct{ Metrics string }
		if json.Unmarshal([]byte(line), &entry) == nil {
			url = cmp.Or(entry.Metrics, url)
		}
	}
	return strings.TrimSuffix(url, "/metrics")
}

// Failure describes the end of a process that has exited: its panic, or else its last words.
func (p *Process) Failure() error {
	log := strings.TrimSpace(p.logged())
	from := max(strings.LastIndex(log, "panic: "), strings.LastIndex(log, "fatal error: "))
	if from < 0 {
		from = strings.LastIndex(log, "\n") + 1
	}
	return fmt.Errorf("the server ended (%s): %.2000s", p.cmd.ProcessState, log[from:])
}

// Kill ends the process at once, if it still runs, and waits for that.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.Exited
}

// Terminate sends SIGTERM and waits until the process has drained and ended well.
func (p *Process) Terminate(ctx context.Context) error {
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return fmt.Errorf("send SIGTERM: %w", err)
	}
	select {
	case <-p.Exited:
		if !p.cmd.ProcessState.Success() {
			return p.Failure()
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
