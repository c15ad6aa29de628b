//go:build unix

package mcp

import (
	"fmt"
	"io"
	"os/exec"
	"syscall"
)

// group is a process group, led by a shell that kills it when its pipe from this
// process closes. The kernel closes that pipe even after a kill -9, and the group
// takes in grandchildren, such as the server that npx starts.
type group struct {
	guard *exec.Cmd
	pipe  io.Closer
}

// newGroup makes a group, in which cmd will start.
func newGroup(cmd *exec.Cmd) (*group, error) {
	guard := exec.Command("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")
	guard.Env, guard.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	pipe, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("a stdio server needs /bin/sh: %w", err)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: guard.Process.Pid}
	return &group{guard, pipe}, nil
}

func (*group) started(*exec.Cmd) error { return nil }

func (g *group) kill() {
	_ = g.pipe.Close()
	_ = g.guard.Wait() // It ends by its own signal.
}
