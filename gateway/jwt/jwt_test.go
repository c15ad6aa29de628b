package jwt

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/MicahParks/jwkset"
	gojwt "github.com/golang-jwt/jwt/v5"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/stretchr/testify/require"
)

const (
	issuer = "https://login.example.com/"
	secret = "a secret of the tests, and long enough"
)

type claims = gojwt.MapClaims

// provider is a JWKS endpoint with no network under it, so that it works in fake time.
type provider struct {
	mu      sync.Mutex
	keys    []any
	fault   http.HandlerFunc
	fetches int
}

func (p *provider) RoundTrip(r *http.Request) (*http.Response, error) {
	p.mu.Lock()
	p.fetches++
	keys, fault := p.keys, p.fault
	p.mu.Unlock()
	w := httptest.NewRecorder()
	if fault != nil {
		fault(w, r)
	} else if err := json.NewEncoder(w).Encode(map[string]any{"keys": keys}); err != nil {
		return nil, err
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return w.Result(), nil
}

func (p *provider) serve(fault http.HandlerFunc, keys ...any) (fetches int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault, p.keys = fault, keys
	return p.fetches
}

func (p *provider) verifier(t *testing.T, cfg Config) *Verifier {
	cfg.JWKSURL, cfg.Issuer, cfg.Transport = issuer+"jwks.json", issuer, p
	v, err := New(cfg)
	require.NoError(t, err)
	t.Cleanup(v.Close)
	return v
}

func listed(t *testing.T, kid string, key crypto.Signer) jwkset.JWKMarshal {
	jwk, err := jwkset.NewJWKFromKey(key.Public(), jwkset.JWKOptions{Metadata: jwkset.JWKMetadataOptions{KID: kid}})
	require.NoError(t, err)
	return jwk.Marshal()
}

// sign makes a good token of Alice's for "chat", with changes. A nil value removes a claim.
func sign(t *testing.T, method gojwt.SigningMethod, kid string, key any, changes claims) string {
	all := claims{"iss": issuer, "aud": "chat", "sub": "alice", "exp": time.Now().Add(24 * time.Hour).Unix()}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	token := gojwt.NewWithClaims(method, all)
	if kid != "" {
		token.Header["kid"] = kid
	}
	signed, err := token.SignedString(key)
	require.NoError(t, err)
	return signed
}

func check(t *testing.T, v *Verifier, token string) error {
	who, err := v.Authenticate(t.Context(), gateway.Credentials{Token: token})
	require.Equal(t, err == nil, who != nil)
	return err
}

func newKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil)
	return key
}

func TestOnlyTokensOfThisIssuerForThisAudienceUnderAListedKeyPass(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	ecKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	public, err := x509.MarshalPKIXPublicKey(rsaKey.Public())
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		signing, sealing := listed(t, "rsa", rsaKey), listed(t, "sealing", rsaKey)
		signing.ALG, signing.USE, signing.X5T, sealing.USE = "RS256", "sig", "a thumbprint in some other form", "enc"
		p := &provider{keys: []any{claims{"kty": "RSA", "kid": "broken"}, claims{"kty": "oct", "kid": "oct", "k": "c2VjcmV0"}, signing, sealing, listed(t, "ec", ecKey)}}
		chat, none, both := p.verifier(t, Config{Audience: "chat"}), p.verifier(t, Config{Audience: NoAudience, Claims: required{"azp": {"https://app.example.com"}}}), p.verifier(t, Config{Audience: "chat", Secret: []byte(secret)})
		rs256 := func(changes claims) string { return sign(t, gojwt.SigningMethodRS256, "rsa", rsaKey, changes) }
		now := time.Now().Unix()
		auth0 := rs256(claims{"sub": "auth0|123", "aud": []string{"chat", issuer + "userinfo"}, "scope": "openid profile", "azp": "x", "permissions": []string{}})
		clerk := rs256(claims{"sub": "user_2ab", "aud": nil, "azp": "https://app.example.com", "sid": "sess_1", "nbf": now + 5, "iat": now + 5, "exp": now + 60, "fva": []int{0, -1}})
		require.NoError(t, check(t, chat, auth0))
		require.NoError(t, check(t, none, clerk))
		require.ErrorContains(t, check(t, chat, clerk), "aud")
		require.ErrorContains(t, check(t, none, auth0), "audience")
		require.NoError(t, check(t, chat, sign(t, gojwt.SigningMethodES256, "", ecKey, nil)))
		require.NoError(t, check(t, both, sign(t, gojwt.SigningMethodHS256, "", []byte(secret), nil)))
		require.NoError(t, check(t, both, auth0))

		for name, token := range map[string]string{
			"other issuer": rs256(claims{"iss": strings.TrimSuffix(issuer, "/")}), "no issuer": rs256(claims{"iss": nil}),
			"other audience": rs256(claims{"aud": "billing"}), "no exp": rs256(claims{"exp": nil}), "just expired": rs256(claims{"exp": now - 1}),
			"exp in ms": rs256(claims{"exp": now * 1000}), "not yet valid": rs256(claims{"nbf": now + 3600}),
			"no sub": rs256(claims{"sub": nil, "SUB": "alice"}), "number as sub": rs256(claims{"sub": 7}), "broken sub": rs256(claims{"sub": json.RawMessage(`"\ud800"`)}),
			"huge":                 rs256(claims{"padding": strings.Repeat("x", 20_000)}),
			"unsigned":             sign(t, gojwt.SigningMethodNone, "rsa", gojwt.UnsafeAllowNoneSignatureType, nil),
			"public key as secret": sign(t, gojwt.SigningMethodHS256, "rsa", public, nil),
			"empty secret":         strings.Join(strings.Split(sign(t, gojwt.SigningMethodHS256, "", public, nil), ".")[:2], ".") + ".",
			"listed secret":        sign(t, gojwt.SigningMethodHS256, "oct", []byte("secret"), nil),
			"HS512":                sign(t, gojwt.SigningMethodHS512, "", []byte(secret), nil),
			"not the key's alg":    sign(t, gojwt.SigningMethodPS256, "rsa", rsaKey, nil),
			"not the key's use":    sign(t, gojwt.SigningMethodRS256, "sealing", rsaKey, nil),
			"not the key's type":   sign(t, gojwt.SigningMethodEdDSA, "ec", newKey(), nil),
			"not a JWT":            "sk-12345",
		} {
			for _, v := range []*Verifier{chat, both} {
				err := check(t, v, token)
				require.Error(t, err, name)
				require.NotContains(t, err.Error(), token)
			}
		}
	})
}

func TestAGrantIsObeyedOrRefusedButNeverIgnored(t *testing.T) {
	v, err := New(Config{Secret: []byte(secret)})
	require.NoError(t, err)
	for grant, want := range map[string]*gateway.Principal{
		`null`: {}, `{"access":"admin"}`: {Admin: true}, `{"access":"write","sessions":null}`: {}, `{"sessions":[]}`: {Sessions: []string{}},
		`{"space":"team","sessions":["a"],"access":"read"}`: {Space: "team", Sessions: []string{"a"}, ReadOnly: true},

		`{"acess":"read"}`: nil, `{"access":"Read"}`: nil, `{"access":["read"]}`: nil, `{"sessions":"a"}`: nil, `{"sessions":[1]}`: nil,
		`{"space":7}`: nil, `"{\"access\":\"read\"}"`: nil,
	} {
		token := sign(t, gojwt.SigningMethodHS256, "", []byte(secret), claims{"holdfast": json.RawMessage(grant)})
		who, err := v.Authenticate(t.Context(), gateway.Credentials{Token: token})
		if want == nil {
			require.ErrorContains(t, err, "holdfast claim", grant)
			continue
		}
		require.NoError(t, err, grant)
		require.Contains(t, string(who.Claims), `"sub":"alice"`)
		want.Sub, want.Expires, want.Claims = "alice", who.Expires, who.Claims
		require.Equal(t, want, who)

		token, err = Sign(Config{Secret: []byte(secret)}, *want)
		require.NoError(t, err)
		who, _ = v.Authenticate(t.Context(), gateway.Credentials{Token: token})
		want.Claims = who.Claims
		require.Equal(t, want, who)
	}
}

func TestKeysRotateAndMadeUpOnesCauseFewFetches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, next := newKey(), newKey()
		oldToken, nextToken := sign(t, gojwt.SigningMethodEdDSA, "old", old, nil), sign(t, gojwt.SigningMethodEdDSA, "next", next, nil)
		p := &provider{keys: []any{listed(t, "old", old)}}
		v := p.verifier(t, Config{Audience: "chat"})
		require.NoError(t, check(t, v, oldToken))

		start := time.Now()
		for range 1000 {
			require.ErrorContains(t, check(t, v, sign(t, gojwt.SigningMethodEdDSA, rand.Text(), old, nil)), "lists no key")
			time.Sleep(10 * time.Millisecond)
		}
		require.Equal(t, 10*time.Second, time.Since(start), "none of them waited")
		require.LessOrEqual(t, p.serve(nil, listed(t, "old", old)), 1+int(10*time.Second/fetchGap))

		time.Sleep(time.Minute)
		p.serve(nil, listed(t, "old", old), listed(t, "next", next))
		require.NoError(t, check(t, v, nextToken), "a new key works at its first use")
		p.serve(nil, listed(t, "next", next))
		time.Sleep(refreshEvery + time.Second)
		require.Error(t, check(t, v, oldToken))
	})
}

func TestAProviderThatIsAwayLocksOutNoKnownKeyAndStallsNobodyTwice(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"hangs":   func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"fails":   func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		"HTML":    func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>")) },
		"no keys": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(`{"keys":[]}`)) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				key := newKey()
				known, unknown := sign(t, gojwt.SigningMethodEdDSA, "known", key, nil), sign(t, gojwt.SigningMethodEdDSA, "new", key, nil)
				p := &provider{keys: []any{listed(t, "known", key)}}
				v := p.verifier(t, Config{Audience: "chat"})
				time.Sleep(time.Minute)
				p.serve(fault)
				startedMeanwhile := p.verifier(t, Config{Audience: "chat"})

				start := time.Now()
				for range 100 {
					require.NoError(t, check(t, v, known))
					require.ErrorContains(t, check(t, v, unknown), string(protocol.Unavailable))
					time.Sleep(7 * time.Second)
				}
				require.LessOrEqual(t, time.Since(start), 700*time.Second+fetchWait)

				p.serve(nil, listed(t, "new", key))
				time.Sleep(fetchTimeout + 2*fetchGap + time.Second)
				require.NoError(t, check(t, v, unknown))
				require.NoError(t, check(t, startedMeanwhile, unknown))
			})
		})
	}
}

func TestKeysAreNeverFetchedInTheClear(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &provider{fault: func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Scheme != "https" {
				t.Error("fetched", r.URL)
			}
			http.Redirect(w, r, "http://login.example.com/jwks.json", http.StatusFound)
		}}
		_, err := New(Config{JWKSURL: "http://login.example.com/jwks.json", Issuer: issuer, Audience: "chat", Transport: p})
		require.ErrorContains(t, err, "https://")
		require.Error(t, check(t, p.verifier(t, Config{Audience: "chat"}), sign(t, gojwt.SigningMethodEdDSA, "k", newKey(), nil)))
	})
}
