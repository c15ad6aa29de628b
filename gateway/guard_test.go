package gateway_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func TestACookieLoginServesNamedOriginsAndNoOtherSite(t *testing.T) {
	const app, stranger = "https://app.example.com", "https://example.org"
	gw, err := gateway.New(gateway.Config{
		Runtime:      runtimetest.Start(t, runtime.Config{Agent: demo.Agent{}}),
		AllowOrigins: []string{"*", app},
		Auth: func(_ context.Context, c gateway.Credentials) (*gateway.Principal, error) {
			if _, err := c.Request.Cookie("login"); err != nil && c.Token == "" {
				return nil, nil
			}
			return &gateway.Principal{Sub: "alice"}, nil
		},
	})
	require.NoError(t, err)
	defer gw.Close()
	send := func(method, origin string, header http.Header) (status int, cors string) {
		r, w := httptest.NewRequest(method, "/api/sessions/a/cancel", nil), httptest.NewRecorder()
		r.Header = header
		r.Header.Set("Origin", origin)
		gw.ServeHTTP(w, r)
		h := w.Header()
		return w.Code, h.Get("Access-Control-Allow-Origin") + " " + h.Get("Access-Control-Allow-Credentials") + " " + h.Get("Access-Control-Allow-Headers")
	}
	for _, c := range []struct {
		method, origin string
		header         http.Header
		status         int
		cors           string
	}{
		{"POST", app, http.Header{"Cookie": {"login=1"}}, 200, app + " true "},
		{"POST", "http://example.com", http.Header{"Cookie": {"login=1"}}, 200, "  "}, // the gateway's own
		{"POST", stranger, http.Header{"Cookie": {"login=1"}}, 401, "*  "},
		{"POST", "null", http.Header{"Cookie": {"login=1"}}, 401, "*  "},
		{"POST", stranger, http.Header{"Authorization": {"Bearer t"}}, 200, "*  "},
		{"OPTIONS", app, http.Header{"Access-Control-Request-Method": {"POST"}, "Access-Control-Request-Headers": {"authorization,baggage"}}, 204, app + " true authorization,baggage"},
	} {
		status, cors := send(c.method, c.origin, c.header)
		require.Equal(t, c.status, status, c)
		require.Equal(t, c.cors, cors, c)
	}
}
