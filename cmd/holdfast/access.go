package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/gateway/jwt"
)

const secretVariable = "HOLDFAST_JWT_SECRET"

type accessCmds struct {
	Token tokenCmd `cmd:"" help:"Print a token for a user, signed with HOLDFAST_JWT_SECRET."`
}

// jwtFlags are what serve and token must agree on.
type jwtFlags struct {
	JWTSecretFile string `name:"jwt-secret-file" placeholder:"FILE" help:"A file that holds the secret of HS256 tokens, in place of HOLDFAST_JWT_SECRET."`
	JWTIssuer     string `name:"jwt-issuer" placeholder:"ISS" help:"The iss of each token, exactly."`
	JWTAudience   string `name:"jwt-audience" placeholder:"AUD|none" help:"The aud of each token, or none for tokens that have no aud."`
}

// config has a nil Secret only if none was given. An empty one is a mistake, which must not turn auth off.
func (f *jwtFlags) config() (jwt.Config, error) {
	cfg := jwt.Config{Issuer: f.JWTIssuer, Audience: f.JWTAudience}
	secret, err := readSecret(secretVariable, "--jwt-secret-file", f.JWTSecretFile)
	if _, set := os.LookupEnv(secretVariable); set || secret != "" {
		cfg.Secret = append([]byte{}, secret...)
	}
	return cfg, err
}

type accessFlags struct {
	JWKSURL     string `name:"jwks-url" placeholder:"URL" help:"Accept the tokens of the login provider whose keys are here. Needs --jwt-issuer and --jwt-audience. For HS256, set HOLDFAST_JWT_SECRET."`
	jwtFlags    `embed:""`
	JWTClaim    []string `name:"jwt-claim" placeholder:"NAME=VALUE" help:"A claim that the provider's tokens must have, such as azp=https://app.example.com. Repeatable: each name must hold, with any of its values."`
	AllowOrigin []string `placeholder:"ORIGIN" help:"An origin whose pages may use the gateway, such as https://app.example.com. Repeatable."`
	Insecure    bool     `help:"With no auth, serve anybody who can reach the address, as one user."`
}

// configure sets who may use the gateway. Keys are fetched until ctx ends.
func (f *accessFlags) configure(ctx context.Context, cfg *gateway.Config) error {
	cfg.AllowOrigins, cfg.Insecure = f.AllowOrigin, f.Insecure
	tokens, err := f.config()
	if err != nil {
		return err
	}
	tokens.JWKSURL, tokens.Log = f.JWKSURL, cfg.Log
	tokens.Claims, err = parseClaims(f.JWTClaim)
	switch {
	case err != nil:
		return err
	case f.JWKSURL == "" && len(f.JWTClaim) > 0:
		return errors.New("--jwt-claim applies only to a provider's tokens, so it needs --jwks-url")
	case f.JWKSURL != "" && (f.JWTIssuer == "" || f.JWTAudience == ""):
		return errors.New("--jwks-url needs --jwt-issuer and --jwt-audience, or other applications' tokens would be accepted; " +
			"for tokens that have no aud, pass --jwt-audience none")
	case f.JWKSURL == "" && tokens.Secret == nil && f.JWTIssuer+f.JWTAudience != "":
		return errors.New("--jwt-issuer and --jwt-audience need keys; pass --jwks-url, or set " + secretVariable)
	case f.JWKSURL == "" && tokens.Secret == nil:
		if f.Insecure {
			cfg.Log.Warn().Msg("there is no auth: whoever reaches this server can read all sessions and use the agent")
		}
		return nil
	}
	verifier, err := jwt.New(tokens)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, verifier.Close)
	cfg.Auth = verifier.Authenticate
	return nil
}

func parseClaims(flags []string) (map[string][]string, error) {
	claims := map[string][]string{}
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if name == "" || value == "" {
			return nil, fmt.Errorf("--jwt-claim %q must be NAME=VALUE; for several values, give the name again with each", flag)
		}
		claims[name] = append(claims[name], value)
	}
	return claims, nil
}
