package jwt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/MicahParks/keyfunc/v3"
	gojwt "github.com/golang-jwt/jwt/v5"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/rs/zerolog"
)

const (
	// refreshEvery bounds how long a key that the provider has withdrawn stays good.
	refreshEvery = 5 * time.Minute
	// fetchGap is the least time between fetches, whatever key ids strangers make up.
	fetchGap = 2 * time.Second
	// fetchWait is how long a token with an unknown key waits for a fetch.
	fetchWait    = 2 * time.Second
	fetchTimeout = 10 * time.Second
	keySetBytes  = 1 << 20
)

// keySet is a provider's keys as they were last seen. One goroutine fetches them.
// The library's own fetcher runs in the request that met an unknown key, so a
// client that hangs up could cancel each fetch, and one bad key fails its whole set.
type keySet struct {
	url    string
	log    zerolog.Logger
	client *http.Client
	known  jwkset.Storage
	keys   keyfunc.Keyfunc
	wanted chan struct{}
	close  func()

	mu sync.Mutex
	// fetched is closed when the current or next fetch ends.
	fetched chan struct{}
	// resting is set during the gap after a fetch, and away unless the last one succeeded.
	resting, away bool
}

func newKeySet(address string, transport http.RoundTripper, log zerolog.Logger) (*keySet, error) {
	u, err := url.Parse(address)
	if err != nil || !secure(u) {
		return nil, errors.New("the JWKS URL must begin with https://, or be http:// on loopback")
	}
	k := &keySet{url: address, log: log, known: jwkset.NewMemoryStorage(), wanted: make(chan struct{}, 1), fetched: make(chan struct{})}
	k.client = &http.Client{Transport: transport, Timeout: fetchTimeout, CheckRedirect: func(r *http.Request, via []*http.Request) error {
		if !secure(r.URL) || len(via) > 5 {
			return errors.New("it redirects too often, or away from https")
		}
		return nil
	}}
	if k.keys, err = keyfunc.New(keyfunc.Options{Storage: k.known, UseWhitelist: []jwkset.USE{"", jwkset.UseSig}}); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { k.keepFresh(ctx) })
	k.close = func() {
		cancel()
		running.Wait()
	}
	return k, nil
}

// secure reports whether nobody on the way could swap the keys.
func secure(u *url.URL) bool {
	local := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
	return u.Scheme == "https" && u.Host != "" || u.Scheme == "http" && local
}

// find gives the key for a token. A known key never waits. An unknown one asks for a
// fetch, and waits only if that begins at once and the provider was there last time.
func (k *keySet) find(ctx context.Context, token *gojwt.Token) (any, error) {
	k.mu.Lock()
	fetched, wait := k.fetched, !k.resting && !k.away
	k.mu.Unlock()
	if key, ok := k.lookUp(token); ok {
		return key, nil
	}
	select {
	case k.wanted <- struct{}{}:
	default:
	}
	late := false
	if wait {
		select {
		case <-fetched:
		case <-ctx.Done():
		case <-time.After(fetchWait):
			late = true
		}
	}
	if key, ok := k.lookUp(token); ok {
		return key, nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.away = k.away || late
	if k.away {
		return nil, protocol.Errorf(protocol.Unavailable, "the token's key is unknown, and the login provider's keys cannot be fetched; try again")
	}
	return nil, protocol.Errorf(protocol.Unauthorized, "the login provider lists no key for the token's kid and alg")
}

func (k *keySet) lookUp(token *gojwt.Token) (any, bool) {
	key, err := k.keys.Keyfunc(token)
	set, isSet := key.(gojwt.VerificationKeySet) // a token with no kid gets all keys
	return key, err == nil && (!isSet || len(set.Keys) > 0)
}

func (k *keySet) keepFresh(ctx context.Context) {
	rare := k.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	for ctx.Err() == nil {
		err := k.fetch(ctx)
		next := refreshEvery - fetchGap
		if err != nil && ctx.Err() == nil {
			next = fetchGap
			rare.Warn().Err(err).Msg("the JWKS cannot be fetched; keys that are known stay in use")
		}
		select {
		case <-k.wanted: // this fetch was its answer
		default:
		}
		k.mu.Lock()
		close(k.fetched)
		k.fetched, k.resting, k.away = make(chan struct{}), true, err != nil
		k.mu.Unlock()
		select {
		case <-time.After(fetchGap):
		case <-ctx.Done():
		}
		k.mu.Lock()
		k.resting = false
		k.mu.Unlock()
		select {
		case <-k.wanted:
		case <-time.After(next):
		case <-ctx.Done():
		}
	}
}

// fetch replaces the known keys, unless the answer holds none that can be used.
func (k *keySet) fetch(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, k.url, nil)
	if err != nil {
		return err
	}
	req.Close = true // fetches are minutes apart
	resp, err := k.client.Do(req)
	if err != nil {
		return errors.Unwrap(err) // without the URL, whose query may hold a key
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("it answered %s", resp.Status)
	}
	var set struct{ Keys []json.RawMessage }
	if err := json.NewDecoder(io.LimitReader(resp.Body, keySetBytes)).Decode(&set); err != nil {
		return fmt.Errorf("its answer is not a JSON key set: %w", err)
	}
	var keys []jwkset.JWK
	for _, raw := range set.Keys {
		// Only the public key counts. Providers differ in how they write its certificate.
		if key, err := jwkset.NewJWKFromRawJSON(raw, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{SkipAll: true}); err == nil {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return errors.New("its answer holds no public key; the URL must be the provider's jwks_uri")
	}
	return k.known.KeyReplaceAll(ctx, keys)
}
