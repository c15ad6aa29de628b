package gateway

import (
	"context"
	"net"
	"net/http"

	"github.com/holdfast-gateway/holdfast/gateway/internal/wire"
)

// Listener wraps the listener of an [http.Server] whose handler is the gateway itself,
// with no middleware, path prefix or TLS. It serves each WebSocket handshake that has
// arrived whole when its connection is accepted, as in a wave of reconnects, without the
// goroutines and buffers that the server spends on a request. The checks and answers are
// the same, but an [Authenticator]'s context has none of the server's values, and ends
// after [Limits].AuthTimeout. All other connections reach the server untouched.
func (g *Gateway) Listener(inner net.Listener) net.Listener {
	guarded := g.guard(http.HandlerFunc(g.serveSocket))
	return wire.Listener(inner, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if cause := recover(); cause != nil { // from an Authenticator; the HTTP server would survive it too
				g.cfg.Log.Error().Any("panic", cause).Msg("a handshake failed")
			}
		}()
		if g.cfg.Auth != nil {
			ctx, cancel := context.WithTimeout(context.Background(), g.cfg.Limits.AuthTimeout)
			defer cancel()
			r = r.WithContext(ctx)
		}
		guarded.ServeHTTP(w, r)
	}))
}
