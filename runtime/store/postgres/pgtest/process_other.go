//go:build !linux

package pgtest

import "syscall"

func (*process) attributes() *syscall.SysProcAttr { return nil }
