package instance

import "syscall"

// childAttributes keeps the terminal's Ctrl-C from the child, whose owner stops
// it, and lets no child outlive an owner that was killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
