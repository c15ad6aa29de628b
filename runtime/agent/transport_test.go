package agent_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRequestsThatWantAConnectionEachDialOnceWhereHTTP2IsOffered(t *testing.T) {
	const requests = 30
	var dialled atomic.Int64
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.EnableHTTP2 = true
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			dialled.Add(1)
		}
	}
	server.StartTLS()
	defer server.Close()
	transport := agent.NewTransport()
	transport.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
	defer transport.CloseIdleConnections()
	ask := func(alone bool, major int) {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
		req.Close = alone
		if res, err := transport.RoundTrip(req); assert.NoError(t, err) {
			assert.Equal(t, major, res.ProtoMajor)
			assert.NoError(t, res.Body.Close())
		}
	}
	var all sync.WaitGroup
	for range requests {
		all.Go(func() { ask(true, 1) })
	}
	all.Wait()
	require.EqualValues(t, requests, dialled.Load())
	ask(false, 2)
}
