//go:build !linux && !darwin

package conns

import (
	"math"
	"syscall"
)

func boundUnsent(_, _ string, _ syscall.RawConn) error { return nil }

// FileLimit is how many files the process may have open.
func FileLimit() int { return math.MaxInt32 }
