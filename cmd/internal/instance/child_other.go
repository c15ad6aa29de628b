//go:build !linux

package instance

import "syscall"

func childAttributes() *syscall.SysProcAttr { return nil }
