//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// auth times the cheapest request with no auth, and then with a new token each time that lists n sessions.
func (w *wide) auth(ctx context.Context, n int) error {
	hello := func(label string, token func(i int) (string, error)) error {
		return w.repeat(label, 0, func(i int) (took time.Duration, err error) {
			target := w.target(0)
			if target.Token, err = token(i); err != nil {
				return 0, err
			}
			return timed(func() error {
				_, err := target.Hello(ctx)
				return err
			})
		})
	}
	if err := hello("GET /api/hello with no auth", func(int) (string, error) { return "", nil }); err != nil {
		return err
	}
	secret := rand.Text() + rand.Text()
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return err
	}
	keys := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"kty":"RSA","kid":"k","alg":"RS256","use":"sig","e":"AQAB","n":%q}]}`, base64.RawURLEncoding.EncodeToString(private.N.Bytes()))
	}))
	defer keys.Close()
	w.command.Env = append(w.command.Env, "HOLDFAST_JWT_SECRET="+secret)
	w.command.Args = append(w.command.Args, "--jwks-url", keys.URL, "--jwt-issuer", "bench", "--jwt-audience", "holdfast")
	if _, err := w.restart(ctx); err != nil {
		return err
	}
	sessions := make([]string, n)
	for i := range sessions {
		sessions[i] = rand.Text()
	}
	sign := func(method jwt.SigningMethod, key any) func(int) (string, error) {
		return func(i int) (string, error) {
			token := jwt.NewWithClaims(method, jwt.MapClaims{
				"sub": fmt.Sprint("user", i), "iss": "bench", "aud": "holdfast", "exp": time.Now().Add(time.Hour).Unix(),
				"holdfast": map[string]any{"sessions": sessions},
			})
			token.Header["kid"] = "k"
			return token.SignedString(key)
		}
	}
	if err := hello("with an HS256 token that lists n sessions", sign(jwt.SigningMethodHS256, []byte(secret))); err != nil {
		return err
	}
	return hello("with an RS256 one, from JWKS", sign(jwt.SigningMethodRS256, private))
}
