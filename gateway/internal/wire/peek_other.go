//go:build !unix

package wire

import "net"

func peek(net.Conn, []byte) int { return 0 }
