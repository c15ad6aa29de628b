package signed

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// keyBytes is the least that Standard Webhooks allows.
const keyBytes = 24

// ErrSecret says that a secret is not one of Standard Webhooks.
var ErrSecret = fmt.Errorf(`the secret must be whsec_ and at least %d bytes in base64; make one with: echo "whsec_$(openssl rand -base64 32)"`, keyBytes)

// Body is what is posted.
type Body struct {
	Type string `json:"type"`
	// Timestamp is when it happened. The signature has the time of each attempt.
	Timestamp time.Time `json:"timestamp"`
	Data      any       `json:"data"`
}

// Poster posts to one address. Its methods may be called at once.
type Poster struct {
	url    string
	signer *standardwebhooks.Webhook
	client *http.Client
}

// New checks the address and the secret. A nil transport is [http.DefaultTransport].
// No error of this package repeats the address, which may hold a secret.
func New(address, secret string, transport http.RoundTripper) (*Poster, error) {
	parsed, err := url.Parse(strings.TrimSpace(address))
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" {
		return nil, errors.New("the address must begin with http:// or https:// and a host")
	}
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	if err != nil || len(key) < keyBytes {
		return nil, ErrSecret
	}
	signer, err := standardwebhooks.NewWebhookRaw(key)
	// A redirect would take a signed body elsewhere, or turn the POST into a GET that succeeds.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Poster{url: parsed.String(), signer: signer, client: &http.Client{Transport: transport, CheckRedirect: stay}}, err
}

// Post sends an encoded [Body] under an id, within the time that ctx allows. The receiver may
// get it twice. Any status but 2xx is an error. Otherwise the caller closes the response's body.
func (p *Poster) Post(ctx context.Context, id string, body []byte) (*http.Response, error) {
	now := time.Now()
	signature, err := p.signer.Sign(id, now, body)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set(standardwebhooks.HeaderWebhookID, id)
	req.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	req.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	req.Header["Idempotency-Key"] = nil // not sent, but net/http then tries again when an idle connection turns out closed
	res, err := p.client.Do(req)
	if withAddress, ok := errors.AsType[*url.Error](err); ok {
		return nil, withAddress.Err
	}
	if res.StatusCode >= http.StatusMultipleChoices {
		_ = res.Body.Close()
		return nil, fmt.Errorf("it answered with status %d", res.StatusCode)
	}
	return res, nil
}
