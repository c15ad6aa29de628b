//go:build unix

package instance

import (
	"context"
	"syscall"
	"time"
)

// Signals says whether this system has the signals of Pause and Terminate.
const Signals = true

// Pause freezes the process with SIGSTOP, and wakes it after d or when ctx ends.
func (p *Process) Pause(ctx context.Context, d time.Duration) error {
	if err := p.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return p.cmd.Process.Signal(syscall.SIGCONT)
}
