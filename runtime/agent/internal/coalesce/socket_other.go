//go:build !linux

package coalesce

import "net"

// socket cannot be muted here, so each token wakes the process.
type socket struct{ tcp *net.TCPConn }

func (*socket) mute() {}

func (s *socket) Read(p []byte) (int, error) { return s.tcp.Read(p) }
