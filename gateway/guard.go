package gateway

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/rs/cors"
)

// origins is the one list behind CORS and the WebSocket's origin check.
type origins struct{ *cors.Cors }

func newOrigins(allowed []string) (origins, error) {
	opts := cors.Options{
		AllowedMethods: []string{http.MethodGet, http.MethodPost, http.MethodPatch, http.MethodDelete},
		AllowedHeaders: []string{"Authorization", "Content-Type", "Last-Event-ID", "Traceparent", "Tracestate", protocol.VersionHeader},
		ExposedHeaders: []string{protocol.VersionHeader},
		MaxAge:         3600,
	}
	for _, origin := range allowed {
		origin = strings.TrimSuffix(strings.TrimSpace(origin), "/")
		if _, host, _ := strings.Cut(origin, "://"); origin != "*" && (host == "" || strings.Contains(host, "/")) {
			return origins{}, fmt.Errorf("the allowed origin %q must be a scheme and a host, such as https://app.example.com", origin)
		}
		opts.AllowedOrigins = append(opts.AllowedOrigins, origin)
	}
	if len(allowed) == 0 {
		opts.AllowOriginFunc = func(string) bool { return false } // an empty list would allow all
	}
	return origins{cors.New(opts)}, nil
}

func (o origins) allow(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if origin == "" {
		return true
	}
	u, err := url.Parse(origin)
	return err == nil && strings.EqualFold(u.Host, r.Host) || o.OriginAllowed(r)
}

// guard keeps out other sites' pages and, while there is no auth, other machines.
func (g *Gateway) guard(next http.Handler) http.Handler {
	next = g.origins.Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var why string
		if g.cfg.Auth == nil && !g.cfg.Insecure {
			why = whyNotLocal(r)
		}
		if why == "" && !g.origins.allow(r) {
			why = fmt.Sprintf("the origin %.200q is not allowed; add it with --allow-origin", r.Header.Get("Origin"))
		}
		if why != "" {
			// The page may read why it was refused, and nothing else.
			w.Header().Set("Access-Control-Allow-Origin", "*")
			g.writeError(w, protocol.Errorf(protocol.Forbidden, "%s", why))
			return
		}
		next.ServeHTTP(w, r)
	})
}

func whyNotLocal(r *http.Request) string {
	const advice = "; a server with no auth serves this machine only, so set up auth"
	for name := range r.Header {
		if strings.HasPrefix(name, "X-Forwarded-") || name == "Forwarded" || name == "X-Real-Ip" || name == "Via" {
			return "the request came through a proxy, as its " + name + " header shows" + advice
		}
	}
	// A foreign name that resolves to loopback is how a page gets around the origin check.
	if !loopback(r.Host) {
		return fmt.Sprintf("the Host %.200q is not a loopback name%s", r.Host, advice)
	}
	if !loopback(r.RemoteAddr) {
		return "the request came from another machine" + advice
	}
	return ""
}

func loopback(hostPort string) bool {
	host, _, err := net.SplitHostPort(hostPort)
	if err != nil {
		host = strings.Trim(hostPort, "[]")
	}
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.Unmap().IsLoopback()
}
