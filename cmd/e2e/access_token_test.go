package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	gojwt "github.com/golang-jwt/jwt/v5"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func TestExpiryEndsStreamsButNotTheRunAndARefreshKeepsASocket(t *testing.T) {
	t.Parallel()
	server := serveWithAuth(t)
	lasting := tokenOf(t, gateway.Principal{Sub: "alice"})
	server.Dial(bearer(lasting)...).Do(promptOf("a", "r1", "/stream 100000 20"))
	brief := bearer(tokenOf(t, gateway.Principal{Sub: "alice", Expires: time.Now().Add(4 * time.Second)}))
	refreshed, expiring, stream := server.Dial(brief...), server.Dial(brief...), server.Stream("/api/sessions/a/events", brief...)
	require.Greater(t, refreshed.Do(authOf(lasting)).ExpiresAt, time.Now().Add(time.Minute).UnixMilli())
	refreshed.Do(resumeOf("a", -1))
	expiring.Do(resumeOf("a", -1))

	require.Equal(t, websocket.StatusCode(protocol.CloseUnauthorized), expiring.Closed())
	var last testkit.Message
	for m, ok := stream.Next(); ok; m, ok = stream.Next() {
		last = m
	}
	require.Equal(t, "session-error", last.Event)
	require.Equal(t, protocol.Unauthorized, codeOf(last.Data))

	refreshed.Until(atSeq(int64(len(expiring.Events) + 5)))
	require.True(t, *refreshed.Do(`{"type":"cancel","sessionId":"a"}`).Cancelled)
}

func TestARefreshCanNarrowASocketButNotHandItToAnother(t *testing.T) {
	t.Parallel()
	server := serveWithAuth(t)
	socket, writer := server.Dial(asUser(t, "alice")...), server.Dial(asUser(t, "alice")...)
	socket.Do(resumeOf("a", -1))
	socket.Do(resumeOf("b", -1))
	for _, other := range []gateway.Principal{{Sub: "bob"}, {Sub: "bob", Space: "user:alice"}, {Sub: "alice", Space: "team"}} {
		require.Equal(t, protocol.Forbidden, codeOf(socket.Ask(authOf(tokenOf(t, other))).Raw))
	}
	socket.Do(promptOf("a", "r1", "/stream 1 0"))
	require.Equal(t, "alice", rtest.All(socket.Until(rtest.Ended("r1")), protocol.MessageUser)[0].By)

	socket.Do(authOf(tokenOf(t, gateway.Principal{Sub: "alice", Sessions: []string{"a"}, ReadOnly: true})))
	dropped := socket.Answer()
	require.Equal(t, "forbidden b", string(codeOf(dropped.Raw))+" "+dropped.SessionID)
	require.Equal(t, protocol.Forbidden, codeOf(socket.Ask(promptOf("a", "r2", "hello")).Raw))
	writer.Do(promptOf("b", "r2", "/stream 1 0"))
	writer.Do(promptOf("a", "r2", "/stream 1 0"))
	for _, event := range socket.Until(rtest.Ended("r2")) {
		require.Equal(t, "a", event.SessionID)
	}
}

func TestTheTokenCommandMakesTokensThatShareASpace(t *testing.T) {
	t.Parallel()
	// The file is as Notepad saves it.
	shared := []string{"HOLDFAST_JWT_SECRET_FILE=" + agentFile(t, "secret", "\ufeff"+accessSecret+"\r\n"), "HOLDFAST_JWT_ISSUER=me", "HOLDFAST_JWT_AUDIENCE=chat"}
	server := serveWithAuth(t, "--jwt-issuer", "me", "--jwt-audience", "chat")
	dial := func(args ...string) *testkit.Socket {
		token, stderr, exitCode := testkit.Run(t, shared, append([]string{"token", "--space", "team"}, args...)...)
		require.Zero(t, exitCode, stderr)
		return server.Dial(bearer(strings.TrimSpace(token))...)
	}
	dial("--sub", "auth0|123").Do(promptOf("a", "r1", "/stream 1 0"))
	guest := dial("--sub", "guest", "--access", "read", "--session", "a", "--ttl", "30d")
	guest.Do(resumeOf("a", -1))
	require.Equal(t, "auth0|123", rtest.All(guest.Until(rtest.Ended("r1")), protocol.MessageUser)[0].By)
	require.Equal(t, protocol.Forbidden, codeOf(guest.Ask(resumeOf("b", -1)).Raw))
	require.Equal(t, protocol.Forbidden, codeOf(guest.Ask(promptOf("a", "r2", "hello")).Raw))
	require.Equal(t, http.StatusUnauthorized, handshake(t, server, asUser(t, "no issuer")...))
}

const providerIssuer = "https://login.example.com/"

// startProvider serves a JWKS, and gives the function that signs its tokens.
func startProvider(t *testing.T) (*httptest.Server, func(gojwt.MapClaims) string) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"keys":[{"kty":"RSA","use":"sig","alg":"RS256","kid":"k1","e":"AQAB","n":%q}]}`, base64.RawURLEncoding.EncodeToString(key.N.Bytes()))
	}))
	t.Cleanup(provider.Close)
	return provider, func(claims gojwt.MapClaims) string {
		claims["iss"], claims["exp"] = providerIssuer, time.Now().Add(time.Hour).Unix()
		token := gojwt.NewWithClaims(gojwt.SigningMethodRS256, claims)
		token.Header["kid"] = "k1"
		signed, err := token.SignedString(key)
		require.NoError(t, err)
		return signed
	}
}

func TestWithNoAudienceOnlyTheNamedClientsGetInAndTheLogSaysHowToNameAnother(t *testing.T) {
	t.Parallel()
	provider, sign := startProvider(t)
	server := testkit.Serve(t, nil, "--jwks-url", provider.URL, "--jwt-issuer", providerIssuer, "--jwt-audience", "none",
		"--jwt-claim", "azp=https://app.example.com", "--jwt-claim", "azp=http://localhost:5173")
	from := func(origin string) int {
		return handshake(t, server, bearer(sign(gojwt.MapClaims{"sub": "user_2ab", "azp": origin}))...)
	}
	require.Eventually(t, func() bool { return from("https://app.example.com") == http.StatusSwitchingProtocols }, testkit.Patience, 50*time.Millisecond)
	require.Equal(t, http.StatusSwitchingProtocols, from("http://localhost:5173"))
	require.Equal(t, http.StatusUnauthorized, from("https://blog.example.com"))
	server.Stop()
	require.Contains(t, server.Log(), "--jwt-claim azp=https://blog.example.com")
}

func TestAProvidersOwnTokenWorksThroughItsJWKS(t *testing.T) {
	t.Parallel()
	provider, sign := startProvider(t)
	server := testkit.Serve(t, nil, "--jwks-url", provider.URL, "--jwt-issuer", providerIssuer, "--jwt-audience", "chat")
	signed := sign(gojwt.MapClaims{"aud": "chat", "sub": "auth0|123"})
	require.Eventually(t, func() bool { return handshake(t, server, bearer(signed)...) == http.StatusSwitchingProtocols }, testkit.Patience, 50*time.Millisecond)
	provider.Close()
	require.Equal(t, "user:auth0|123", server.Dial().Do(authOf(signed)).Space)
	require.Equal(t, http.StatusUnauthorized, handshake(t, server, asUser(t, "alice")...))
	server.Stop()
}

func TestAccessThatWouldBeUnsafeStopsTheStart(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ env, args, want string }{
		{"HOLDFAST_JWT_SECRET=hunter2", "serve", "needs at least 32"},
		{"HOLDFAST_JWT_SECRET=", "serve", "needs at least 32"},
		{"HOLDFAST_JWT_SECRET=hunter2", "token --sub a", "needs at least 32"},
		{"", "token --sub a", "set HOLDFAST_JWT_SECRET"},
		{"", "serve --jwt-secret-file hunter2", "cannot read --jwt-secret-file"},
		{"", "serve --jwks-url https://127.0.0.1:1/ --jwt-issuer me", "--jwt-audience none"},
		{"", "serve --jwks-url https://127.0.0.1:1/ --jwt-audience chat", "needs --jwt-issuer"},
		{"", "serve --jwks-url ftp://127.0.0.1:1/ --jwt-issuer me --jwt-audience none", "https://"},
		{"", "serve --jwt-issuer me", "need keys"},
		{"", "serve --jwt-claim azp=a", "needs --jwks-url"},
		{"", "serve --jwks-url https://127.0.0.1:1/ --jwt-issuer me --jwt-audience none --jwt-claim azp=a,b", "must be NAME=VALUE"},
		{"", "serve --allow-origin app.example.com", "https://app.example.com"},
		{"", "serve --allow-origin https://*example.com", "https://*.example.com"},
		{"", "serve --max-sockets 0", "--max-sockets must be above 0"},
		{"OTEL_TRACES_EXPORTER=zipkin", "serve", "otlp or none"},
	} {
		stdout, stderr, exitCode := testkit.Run(t, append(strings.Fields(c.env), "HOLDFAST_LISTEN=127.0.0.1:0", "HOLDFAST_LOG_LEVEL=warn"), strings.Fields(c.args)...)
		require.NotZero(t, exitCode, c)
		require.Contains(t, stderr, c.want, c)
		require.Equal(t, 1, strings.Count(stderr, "\n"), stderr)
		require.NotContains(t, stdout+stderr, "hunter2")
	}
}

func TestCORSAndTheSocketAllowTheSameOrigins(t *testing.T) {
	t.Parallel()
	server := serveWithAuth(t, "--allow-origin", "https://App.example.com:443/", "--allow-origin", "https://*.preview.example.com", "--allow-origin", "http://localhost:*")
	for origin, allowed := range map[string]bool{
		server.URL: true, "https://app.example.com": true, "https://pr-1.preview.example.com": true, "http://localhost:5173": true,
		"http://app.example.com": false, "https://app.example.com.example.org": false, "https://xpreview.example.com": false,
		"https://app.example.com:8443": false, "http://localhost.example.org:80": false, "null": false,
	} {
		headers := append(asUser(t, "alice"), "Origin", origin)
		require.Equal(t, allowed, handshake(t, server, headers...) == http.StatusSwitchingProtocols, origin)
		status, _ := server.Do("POST", "/api/sessions/a/cancel", "", headers...)
		require.Equal(t, allowed, status == http.StatusOK, origin)
		status, _ = server.Do("OPTIONS", "/api/sessions/a", "", "Origin", origin, "Access-Control-Request-Method", "DELETE")
		require.Equal(t, allowed, status == http.StatusNoContent, origin)
	}
	require.Equal(t, http.StatusForbidden, handshake(t, server, "Origin", server.URL, "X-Forwarded-Proto", "https"))
}
