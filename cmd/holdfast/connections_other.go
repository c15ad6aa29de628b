//go:build !linux && !darwin

package main

import (
	"math"
	"syscall"
)

func boundUnsent(_, _ string, _ syscall.RawConn) error { return nil }

func openFileLimit() int { return math.MaxInt32 }
