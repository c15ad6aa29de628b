package mcp

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// exitWait is how long a server has to exit once its input is closed, and again after SIGTERM.
	exitWait = time.Second
	// lastWordsBytes of a server's standard error are kept, to say why it stopped.
	lastWordsBytes = 600
	// inherited is what a program needs to find its interpreter, its caches and its locale.
	inherited = "PATH HOME USER LOGNAME SHELL TERM LANG LC_ALL TZ TMPDIR " +
		"APPDATA LOCALAPPDATA HOMEDRIVE HOMEPATH PATHEXT PROGRAMFILES SYSTEMDRIVE SYSTEMROOT TEMP USERNAME USERPROFILE"
)

// child is one run of a stdio server, as a transport of the SDK's.
type child struct {
	Server
	translator
	// lost hears that the server can no longer be reached.
	lost  func()
	group *group

	mu     sync.Mutex
	stderr []byte
}

// Connect starts the server in a group that ends with this process, however that ends.
func (c *child) Connect(ctx context.Context) (_ sdk.Connection, err error) {
	ctx, terminate := context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		if err != nil {
			terminate()
		}
	}()
	cmd := exec.CommandContext(ctx, c.Command, c.Args...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = c.Dir, c, exitWait
	cmd.Env = []string{} // Nil would mean all of ours.
	for name := range strings.FieldsSeq(inherited) {
		if value, set := os.LookupEnv(name); set {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	for name, value := range c.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if c.group, err = newGroup(cmd); err != nil {
		return nil, err
	}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	conn := newStdioConn(c.translator, stdin, stdout, func() {
		_ = stdin.Close()
		time.AfterFunc(exitWait, terminate)
		_ = cmd.Wait() // Why it ended is in what it wrote.
	}, c.lost)
	if err := c.group.started(cmd); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// Write keeps the end of the server's standard error.
func (c *child) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stderr = append(c.stderr, p...)
	if extra := len(c.stderr) - lastWordsBytes; extra > 0 {
		// Cutting after a whole word leaves no half of a secret, which could not be recognised.
		_, rest, _ := strings.Cut(string(c.stderr[extra:]), " ")
		c.stderr = append(c.stderr[:0], rest...)
	}
	return len(p), nil
}

// stop kills whatever is left of the group, and gives the server's last words as the end of a sentence.
func (c *child) stop() string {
	if c.group != nil {
		c.group.kill()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.stderr) == 0 {
		return ""
	}
	return "; it wrote: " + string(c.stderr)
}
