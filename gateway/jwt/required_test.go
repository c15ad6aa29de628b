package jwt

import (
	"strings"
	"testing"
	"testing/synctest"

	gojwt "github.com/golang-jwt/jwt/v5"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
)

type required = map[string][]string

func TestAProvidersTokenGetsInOnlyWithTheClaimsThatTheOperatorNamed(t *testing.T) {
	const app = "https://app.example.com"
	cognito := claims{"aud": nil, "client_id": "web", "token_use": "access", "cognito:groups": []string{"staff", "beta"}}
	clerk := claims{"aud": nil, "azp": app}
	guest, member := claims{"aud": "authenticated", "is_anonymous": true}, claims{"aud": "authenticated", "is_anonymous": false}
	for name, c := range map[string]struct {
		audience string
		required required
		token    claims
		// refusedFor is the claim that keeps the token out, and advice what the log says to pass.
		refusedFor, advice string
	}{
		"no client":                  {NoAudience, nil, claims{"aud": nil, "azp": ""}, "", ""},
		"any app of a pool":          {NoAudience, nil, cognito, "client_id", "--jwt-claim client_id=web"},
		"the named app":              {NoAudience, required{"client_id": {"ios", "web"}}, cognito, "", ""},
		"another app":                {NoAudience, required{"client_id": {"ios", "we", "WEB"}}, cognito, "client_id", "--jwt-claim client_id=web"},
		"another claim is named":     {NoAudience, required{"token_use": {"access"}}, cognito, "client_id", "--jwt-claim client_id=web"},
		"each name must hold":        {NoAudience, required{"client_id": {"web"}, "token_use": {"id"}}, cognito, "token_use", "--jwt-claim token_use=access"},
		"one of a list":              {NoAudience, required{"client_id": {"web"}, "cognito:groups": {"beta"}}, cognito, "", ""},
		"any origin":                 {NoAudience, nil, clerk, "azp", "--jwt-claim azp=" + app},
		"the named origin":           {NoAudience, required{"azp": {app}}, clerk, "", ""},
		"a named claim is missing":   {NoAudience, required{"azp": {app}}, claims{"aud": nil}, "azp", "lacks"},
		"a client in another form":   {NoAudience, nil, claims{"aud": nil, "azp": claims{"id": "x"}}, "azp", ""},
		"a client and our audience":  {"chat", nil, claims{"azp": "x", "client_id": "y"}, "", ""},
		"a number":                   {"chat", required{"org": {"12345678"}}, claims{"org": 12345678}, "", ""},
		"a member":                   {"authenticated", nil, member, "", ""},
		"a guest":                    {"authenticated", nil, guest, "is_anonymous", "--jwt-claim is_anonymous=true"},
		"a guest with no audience":   {NoAudience, nil, claims{"aud": nil, "is_anonymous": "true"}, "is_anonymous", "--jwt-claim is_anonymous=true"},
		"a guest who is welcome":     {"authenticated", required{"is_anonymous": {"true", "false"}}, guest, "", ""},
		"a guest who is not welcome": {"authenticated", required{"is_anonymous": {"false"}}, guest, "is_anonymous", ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var log strings.Builder
				key := newKey()
				p := &provider{keys: []any{listed(t, "k", key)}}
				v := p.verifier(t, Config{Audience: c.audience, Claims: c.required, Secret: []byte(secret), Log: zerolog.New(&log)})
				require.NoError(t, check(t, v, sign(t, gojwt.SigningMethodHS256, "", []byte(secret), c.token)), "the secret's tokens are the operator's own")
				token := sign(t, gojwt.SigningMethodEdDSA, "k", key, c.token)
				if c.refusedFor == "" {
					require.NoError(t, check(t, v, token))
					synctest.Wait()
					require.Empty(t, log.String())
					return
				}
				for range 20 {
					require.ErrorContains(t, check(t, v, token), c.refusedFor)
				}
				synctest.Wait()
				require.Contains(t, log.String(), c.advice)
				require.Less(t, strings.Count(log.String(), "\n"), 10, "a client cannot fill the log")
			})
		})
	}
}
