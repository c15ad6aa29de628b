package gateway

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/rs/cors"
)

const (
	// unwantedBodyTimeout is how long the HTTP server may wait for a body that no handler reads.
	unwantedBodyTimeout = 5 * time.Second
	// answerTimeout is how long a client has to take an answer.
	answerTimeout = time.Minute
)

// originForm lets a * stand only for subdomains or for the port. Anywhere else it would match strangers' hosts.
var originForm = regexp.MustCompile(`^[a-z][a-z0-9+.-]*://(\*(\.[\w-]+){2,}(:\d+)?|([\w.-]+|\[[0-9a-f:]+\])(:\d+|:\*)?)$`)

// origins is the one list behind CORS and the WebSocket's origin check.
type origins struct {
	// named are trusted with the user's cookies. others is nil unless "*" is allowed.
	named, others *cors.Cors
}

func newOrigins(allowed []string) (origins, error) {
	var o origins
	opts := cors.Options{
		AllowedMethods: []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete},
		AllowedHeaders: []string{"*"}, // tracers and logins add their own
		ExposedHeaders: []string{protocol.VersionHeader, "Retry-After"},
		MaxAge:         3600,
	}
	var named []string
	for _, given := range allowed {
		origin := strings.ToLower(strings.TrimSuffix(strings.TrimSpace(given), "/"))
		switch {
		case origin == "*":
			o.others = cors.New(opts)
		case !originForm.MatchString(origin):
			return o, fmt.Errorf("the allowed origin %q must be like https://app.example.com, https://*.example.com or http://localhost:*", given)
		case strings.HasPrefix(origin, "https:"): // a browser leaves the usual port out
			named = append(named, strings.TrimSuffix(origin, ":443"))
		default:
			named = append(named, strings.TrimSuffix(origin, ":80"))
		}
	}
	opts.AllowedOrigins, opts.AllowCredentials = named, true
	if len(named) == 0 {
		opts.AllowOriginFunc = func(string) bool { return false } // an empty list would allow all
	}
	o.named = cors.New(opts)
	return o, nil
}

// policyFor gives the CORS policy that lets a request in, or nil if none does.
func (o origins) policyFor(r *http.Request) *cors.Cors {
	origin := r.Header.Get("Origin")
	if origin == "" || ownOrigin(r, origin) || o.named.OriginAllowed(r) {
		return o.named
	}
	return o.others
}

func ownOrigin(r *http.Request, origin string) bool {
	u, err := url.Parse(origin)
	// A page that came without TLS could be anybody's.
	tls := r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https"
	return err == nil && strings.EqualFold(u.Host, r.Host) && (u.Scheme == "https" || !tls)
}

// guard keeps out other sites' pages and, while there is no auth, other machines.
// It gives each request a deadline. Handlers that need longer move the deadlines.
func (g *Gateway) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(protocol.VersionHeader, "1")
		control := http.NewResponseController(w)
		_ = control.SetWriteDeadline(time.Now().Add(g.cfg.Limits.BodyTimeout + answerTimeout))
		if r.ContentLength != 0 {
			_ = control.SetReadDeadline(time.Now().Add(min(unwantedBodyTimeout, g.cfg.Limits.BodyTimeout)))
		}
		var why string
		if g.cfg.Auth == nil && !g.cfg.Insecure {
			why = whyNotLocal(r)
		}
		policy := g.origins.policyFor(r)
		if why == "" && policy == nil {
			why = fmt.Sprintf("the origin %.200q is not allowed; add it with --allow-origin", r.Header.Get("Origin"))
		}
		if why != "" {
			// A browser keeps the answer to a WebSocket from the page, so only the log can tell.
			g.rareLog.Warn().Str("detail", why).Msg("a request was refused")
			// The page may read why it was refused, and nothing else.
			w.Header().Set("Access-Control-Allow-Origin", "*")
			g.writeError(w, protocol.Errorf(protocol.Forbidden, "%s", why))
			return
		}
		if policy == g.origins.others {
			// A browser sends cookies with any site's WebSocket or form, whatever CORS says.
			r = r.Clone(r.Context())
			r.Header.Del("Cookie")
		}
		policy.ServeHTTP(w, r, next.ServeHTTP)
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
