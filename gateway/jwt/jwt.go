// Package jwt lets a gateway accept JSON Web Tokens: a login provider's, checked
// against its JWKS, or a backend's, signed with a shared secret.
package jwt

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	gojwt "github.com/golang-jwt/jwt/v5"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logqueue"
	"github.com/rs/zerolog"
)

const (
	// SecretBytes is the least length of a secret: the size of HS256's hash.
	SecretBytes = 32
	// NoAudience is the [Config].Audience that accepts only tokens that name no audience.
	NoAudience = "none"

	// skew is how far an issuer's clock may run ahead. It excuses nbf, but never exp.
	skew = time.Minute
)

// Config says which tokens to accept. It needs a Secret, a JWKSURL, or both.
type Config struct {
	// Secret verifies HS256 tokens, and holds at least [SecretBytes].
	Secret []byte
	// JWKSURL lists the keys of RSA, ECDSA and EdDSA tokens. It is https, or on
	// loopback, and needs an Issuer and an Audience.
	JWKSURL string
	// Issuer and Audience, unless empty, must be those of each token, however it is signed.
	Issuer, Audience string
	// Claims are what the tokens of the JWKS's provider must hold: each name, with one of its values. A
	// token that is anonymous, or names a client under [NoAudience], is refused unless that claim is here.
	Claims map[string][]string
	// Transport fetches the keys. The default is [http.DefaultTransport].
	Transport http.RoundTripper
	// Log hears when the keys cannot be fetched, and now and then of a token that Claims does not let in.
	Log zerolog.Logger
}

// Verifier checks tokens. Its methods may be called at once.
type Verifier struct {
	cfg    Config
	parser *gojwt.Parser
	keys   *keySet // nil without a JWKSURL
	// rareLog is for refusals, which clients can cause at will.
	rareLog  zerolog.Logger
	logQueue *logqueue.Queue
}

// New makes a verifier. With a JWKSURL it keeps the keys fresh in the background
// until Close, so a provider that is away at the start is no error.
func New(cfg Config) (*Verifier, error) {
	var methods []string
	if cfg.Secret != nil || cfg.JWKSURL == "" {
		if err := checkSecret(cfg.Secret); err != nil {
			return nil, err
		}
		methods = append(methods, "HS256")
	}
	if len(cfg.Claims) > 0 && cfg.JWKSURL == "" {
		return nil, errors.New("required claims apply only to a provider's tokens, so they need a JWKS")
	}
	log, logQueue := logqueue.New(cfg.Log)
	v := &Verifier{cfg: cfg, logQueue: logQueue, rareLog: log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute})}
	if cfg.JWKSURL != "" {
		if cfg.Issuer == "" || cfg.Audience == "" {
			return nil, fmt.Errorf("a JWKS needs an issuer, and an audience or %q, or other applications' tokens would be accepted", NoAudience)
		}
		var err error
		if v.keys, err = newKeySet(cfg.JWKSURL, cfg.Transport, log); err != nil {
			return nil, err
		}
		methods = append(methods, "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
	}
	options := []gojwt.ParserOption{
		gojwt.WithValidMethods(methods), gojwt.WithExpirationRequired(), gojwt.WithLeeway(skew), gojwt.WithIssuer(cfg.Issuer),
	}
	if cfg.namesAudience() {
		options = append(options, gojwt.WithAudience(cfg.Audience))
	}
	v.parser = gojwt.NewParser(options...)
	return v, nil
}

func (c *Config) namesAudience() bool { return c.Audience != "" && c.Audience != NoAudience }

func checkSecret(secret []byte) error {
	if len(secret) < SecretBytes {
		return fmt.Errorf("the JWT secret has %d bytes and needs at least %d; make one with: openssl rand -hex 32", len(secret), SecretBytes)
	}
	return nil
}

// Close stops the fetching of keys, and waits for it.
func (v *Verifier) Close() {
	if v.keys != nil {
		v.keys.close()
	}
	v.logQueue.Flush()
}

// Authenticate is a [gateway.Authenticator]. Its errors never repeat the token.
func (v *Verifier) Authenticate(ctx context.Context, c gateway.Credentials) (*gateway.Principal, error) {
	if c.Token == "" {
		return nil, nil
	}
	if len(c.Token) > protocol.AnonymousFrameBytes {
		return nil, fmt.Errorf("the token is over %d bytes", protocol.AnonymousFrameBytes)
	}
	claims := gojwt.MapClaims{} // unlike a struct, a map does not take "SUB" for "sub"
	token, err := v.parser.ParseWithClaims(c.Token, claims, func(token *gojwt.Token) (any, error) {
		if token.Method == gojwt.SigningMethodHS256 {
			return v.cfg.Secret, nil
		}
		return v.keys.find(ctx, token)
	})
	if refused, ok := errors.AsType[*protocol.Error](err); ok {
		return nil, refused
	} else if errors.Is(err, gojwt.ErrTokenMalformed) {
		return nil, errors.New("the token is not a JWT")
	} else if err != nil {
		return nil, fmt.Errorf("%.200s", err.Error())
	}
	if audience, err := claims.GetAudience(); v.cfg.Audience == NoAudience && (err != nil || len(audience) > 0) {
		return nil, errors.New("the token names an audience, and this server expects none")
	}
	if token.Method != gojwt.SigningMethodHS256 {
		if err := v.checkRequired(claims); err != nil {
			return nil, err
		}
	}
	who, err := principalOf(claims)
	if err != nil {
		return nil, err
	}
	// The payload as it was signed keeps large numbers exact.
	who.Claims, err = gojwt.NewParser().DecodeSegment(strings.Split(token.Raw, ".")[1])
	return who, err
}

// Sign makes an HS256 token that a [Verifier] with the same cfg turns back into who,
// whose Sub and Expires are required.
func Sign(cfg Config, who gateway.Principal) (string, error) {
	if err := checkSecret(cfg.Secret); err != nil {
		return "", err
	}
	if who.Sub == "" || who.Expires.IsZero() {
		return "", errors.New("a token needs a sub and an expiry")
	}
	claims := claimsOf(who)
	if cfg.Issuer != "" {
		claims["iss"] = cfg.Issuer
	}
	if cfg.namesAudience() {
		claims["aud"] = cfg.Audience
	}
	return gojwt.NewWithClaims(gojwt.SigningMethodHS256, claims).SignedString(cfg.Secret)
}
