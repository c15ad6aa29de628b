//go:build !unix

package gateway

import "net"

func peek(net.Conn, []byte) int { return 0 }
