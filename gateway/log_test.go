package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
)

// blockedLog takes nothing until open is closed.
type blockedLog struct {
	open chan struct{}
	mu   sync.Mutex
	text strings.Builder
}

func (l *blockedLog) Write(p []byte) (int, error) {
	<-l.open
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *blockedLog) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

func TestAProgramsOwnLoggerThatBlocksHoldsUpNoRunAndNoShutdown(t *testing.T) {
	t.Parallel()
	out := &blockedLog{open: make(chan struct{})}
	log := zerolog.New(out).With().Str("app", "shop").Logger()
	server := serve(t, runtime.Config{Log: log}, gateway.Config{Log: log})
	unblock := sync.OnceFunc(func() { close(out.open) })
	defer unblock()
	socket := server.dial()
	for i := range 5 {
		id := fmt.Sprint("s", i)
		socket.Do(promptOf(id, "r1", "/stream 1 0"))
		socket.Until(endOf(id, "r1"))
	}
	server.stop()

	unblock()
	require.Eventually(t, func() bool { return out.count(`"message":"run ended"`) == 5 }, patience, time.Millisecond)
	require.Equal(t, out.count("\n"), out.count(`"app":"shop"`))
}

func TestARefusedOriginIsLoggedWithItsFlagAFewTimesAMinute(t *testing.T) {
	t.Parallel()
	out := &blockedLog{open: make(chan struct{})}
	close(out.open)
	server := serve(t, runtime.Config{}, gateway.Config{Log: zerolog.New(out)})
	for range 20 {
		res := server.request(http.MethodGet, "/ws", "", http.Header{"Origin": {"http://localhost:5173"}})
		require.NoError(t, res.Body.Close())
	}
	server.stop()
	require.Equal(t, 5, out.count(`\"http://localhost:5173\" is not allowed; add it with --allow-origin`))
}

func TestATokenThatNoLoginChecksIsLoggedOnceWithTheFlags(t *testing.T) {
	t.Parallel()
	for name, send := range map[string]func(s *server, token string){
		"over HTTP": func(s *server, token string) {
			require.NoError(t, s.request(http.MethodGet, "/api/hello", "", http.Header{"Authorization": {"Bearer " + token}}).Body.Close())
		},
		"on a socket": func(s *server, token string) { s.dial().Ask(protocol.Frame{Type: protocol.Auth, Token: token}) },
	} {
		for token, lines := range map[string]int{"": 0, "a-secret": 1} {
			out := &blockedLog{open: make(chan struct{})}
			close(out.open)
			server := serve(t, runtime.Config{}, gateway.Config{Log: zerolog.New(out)})
			send(server, token)
			send(server, token)
			server.stop()
			require.Equal(t, lines, out.count("HOLDFAST_JWT_SECRET or --jwks-url"), name)
			require.Zero(t, out.count("a-secret"))
		}
	}
}
