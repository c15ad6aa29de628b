//go:build unix

package wire

import (
	"net"
	"syscall"
)

// peek copies what has arrived on a TCP connection, and leaves it to be read. It does not wait.
func peek(conn net.Conn, buf []byte) (n int) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		raw, _ := tcp.SyscallConn() // fails only for a zero TCPConn
		_ = raw.Control(func(fd uintptr) { n, _, _ = syscall.Recvfrom(int(fd), buf, syscall.MSG_PEEK) })
	}
	return max(n, 0)
}
