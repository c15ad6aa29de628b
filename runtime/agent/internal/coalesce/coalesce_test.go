package coalesce_test

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/coalesce"
	"github.com/stretchr/testify/require"
)

// source is a response whose lines the test sends. Each is flushed by itself.
type source struct {
	lines chan string
	sent  chan struct{}
	end   func()
}

func (s source) send(lines ...string) {
	for _, line := range lines {
		s.lines <- line
		<-s.sent
	}
}

var kinds = map[string]struct{ tls, http2, gzip bool }{
	"HTTP/1.1": {}, "HTTP/1.1 over TLS": {tls: true}, "HTTP/1.1 with gzip": {gzip: true},
	"HTTP/2": {tls: true, http2: true}, "HTTP/2 with gzip": {tls: true, http2: true, gzip: true},
}

func open(t *testing.T, kind string, pause coalesce.Pause) (source, *bufio.Scanner) {
	k, s := kinds[kind], source{lines: make(chan string), sent: make(chan struct{})}
	s.end = sync.OnceFunc(func() { close(s.lines) })
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var out io.Writer = w
		packer := gzip.NewWriter(w)
		if k.gzip {
			w.Header().Set("Content-Encoding", "gzip")
			out = packer
			defer packer.Close()
		}
		w.(http.Flusher).Flush()
		for line := range s.lines {
			fmt.Fprintln(out, line)
			if k.gzip {
				_ = packer.Flush()
			}
			w.(http.Flusher).Flush()
			s.sent <- struct{}{}
		}
	}))
	if server.EnableHTTP2 = k.http2; k.tls {
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	t.Cleanup(s.end)
	server.Client().Transport.(*http.Transport).DialContext = coalesce.Dialer(&net.Dialer{})
	ctx, reply := coalesce.Watch(t.Context(), pause)
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	res, err := server.Client().Do(req)
	require.NoError(t, err)
	require.Equal(t, k.http2, res.ProtoMajor == 2)
	body, done := reply.Body(res)
	t.Cleanup(func() { done(); _ = res.Body.Close() })
	return s, bufio.NewScanner(body)
}

func TestAReaderDoesNotPauseBetweenLinesThatHaveAllCome(t *testing.T) {
	for kind, k := range kinds {
		if k.http2 { // its lines reach their buffer at a time of their own
			continue
		}
		t.Run(kind, func(t *testing.T) {
			const rounds, each = 5, 200 // a round is many buffers' worth
			var pauses atomic.Int64
			s, lines := open(t, kind, func() bool { pauses.Add(1); return true })
			line := strings.Repeat("x", 100)
			for range rounds {
				s.send(slices.Repeat([]string{line}, each)...)
				for range each {
					require.True(t, lines.Scan())
					require.Equal(t, line, lines.Text())
				}
			}
			require.Less(t, pauses.Load(), int64(rounds*each/4), "TCP may hold some lines back, but each pause must give many")
		})
	}
}

func TestOneShortLineAndTheEndStillWakeAReaderThatHasPaused(t *testing.T) {
	for kind, k := range kinds {
		t.Run(kind, func(t *testing.T) {
			var pauses atomic.Int64
			s, lines := open(t, kind, func() bool { pauses.Add(1); return true })
			read := make(chan string)
			go func() {
				defer close(read)
				for lines.Scan() {
					read <- lines.Text()
				}
			}()
			for i := range 20 {
				s.send(fmt.Sprint(i))
				require.Equal(t, fmt.Sprint(i), <-read)
			}
			s.end()
			require.Empty(t, <-read)
			require.NoError(t, lines.Err())
			require.Equal(t, k.http2 && k.gzip, pauses.Load() == 0)
		})
	}
}

func TestAResponseThatHasEndedDoesNotPauseTheNextOnItsConnection(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr) }))
	defer server.Close()
	server.Client().Transport.(*http.Transport).DialContext = coalesce.Dialer(&net.Dialer{})
	get := func(pause coalesce.Pause) string {
		ctx, reply := coalesce.Watch(t.Context(), pause)
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
		res, err := server.Client().Do(req)
		require.NoError(t, err)
		body, done := reply.Body(res)
		t.Cleanup(func() { done(); _ = res.Body.Close() }) // as for a reader that is still busy with what it read
		text, err := io.ReadAll(body)
		require.NoError(t, err)
		return string(text)
	}
	var pauses atomic.Int64
	first := get(func() bool { pauses.Add(1); return true })
	require.Equal(t, first, get(func() bool { return false }), "the connection is used again")
	require.Zero(t, pauses.Load())
}
