package agent

import (
	"net"
	"net/http"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/coalesce"
)

// NewTransport gives a transport like [http.DefaultTransport], for thousands of streams. It keeps
// more idle connections, and under load an agent reads many tokens from one of them at once.
func NewTransport() *http.Transport {
	return &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		DialContext:       coalesce.Dialer(&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}),
		ForceAttemptHTTP2: true, TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConns: 1024, MaxIdleConnsPerHost: 1024, IdleConnTimeout: 90 * time.Second,
		WriteBufferSize: 1 << 10, // for a request's header; a large body passes it by
	}
}
