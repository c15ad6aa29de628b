package conns

import (
	"context"
	"net"
)

// Listen opens the gateway's address.
func Listen(addr *net.TCPAddr) (net.Listener, error) {
	// The gateway probes its own links, so the kernel's keep-alive would only cost system calls.
	// Multipath slows each accept, and a client that changes networks resumes anyway.
	config := net.ListenConfig{KeepAlive: -1, Control: boundUnsent}
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", addr.String())
}
