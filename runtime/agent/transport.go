package agent

import (
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/coalesce"
)

// Transport is like [http.DefaultTransport], for thousands of streams. It keeps more idle connections,
// and under load an agent reads many tokens from one of them at once. Change it only before its first use.
type Transport struct {
	*http.Transport
	// unshared carries the requests that want a connection of their own. It speaks only HTTP/1.1:
	// each new HTTP/2 connection is offered to all who wait, and all but one of them would dial again.
	unshared func() *http.Transport
}

// NewTransport makes one.
func NewTransport() *Transport {
	shared := &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		DialContext:       coalesce.Dialer(&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}),
		ForceAttemptHTTP2: true, TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConns: 1024, MaxIdleConnsPerHost: 1024, IdleConnTimeout: 90 * time.Second,
		WriteBufferSize: 1 << 10, // for a request's header; a large body passes it by
	}
	return &Transport{Transport: shared, unshared: sync.OnceValue(func() *http.Transport {
		t := shared.Clone()
		t.Protocols, t.TLSNextProto = new(http.Protocols), nil
		t.Protocols.SetHTTP1(true)
		if t.TLSClientConfig != nil {
			t.TLSClientConfig.NextProtos = nil
		}
		return t
	})}
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Close {
		return t.unshared().RoundTrip(req)
	}
	return t.Transport.RoundTrip(req)
}
