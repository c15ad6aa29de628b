//go:build linux || darwin

package conns

import (
	"math"
	"syscall"

	"golang.org/x/sys/unix"
)

// unsentBytes may wait in the kernel for each connection, beside those in flight.
const unsentBytes = 128 << 10

// boundUnsent is a [net.ListenConfig].Control. Left alone, the kernel holds
// megabytes for each reader that has stalled, and then slows all others.
func boundUnsent(_, _ string, listener syscall.RawConn) error {
	return listener.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes) // some sandboxes lack it
	})
}

// FileLimit is how many files the process may have open.
func FileLimit() int {
	limit := unix.Rlimit{Cur: math.MaxInt32}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // fails only for a bad argument
	return int(min(limit.Cur, math.MaxInt32))
}
