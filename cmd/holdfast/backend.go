package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/mcp"
	"github.com/holdfast-gateway/holdfast/runtime/hook"
	"github.com/holdfast-gateway/holdfast/runtime/signed"
)

const hookSecretVariable = "HOLDFAST_HOOK_SECRET"

// backendFlags say how to reach the application's back end.
type backendFlags struct {
	HookURL        string        `name:"hook-url" placeholder:"URL" help:"Ask here about each prompt before it is stored, and for a user's credentials to a perUser tool server."`
	HookTimeout    time.Duration `default:"5s" help:"How long a prompt may wait for the hook before it is refused as unavailable."`
	WebhookURL     string        `placeholder:"URL" help:"Post a signed webhook here when a run ends, an approval waits or a session is deleted."`
	HookSecretFile string        `placeholder:"FILE" help:"A file that holds the secret (whsec_…) that signs requests to the back end, in place of HOLDFAST_HOOK_SECRET."`
}

// setHook has the runtime and the tool servers ask the hook, if there is one.
func (f *backendFlags) setHook(cfg *runtime.Config, tools *mcp.Options) error {
	if f.HookURL == "" {
		return nil
	}
	if f.HookTimeout <= 0 {
		return errors.New("--hook-timeout must be above zero")
	}
	poster, err := f.poster("--hook-url", f.HookURL, tools.Transport)
	client := hook.Client{Poster: poster, Timeout: f.HookTimeout}
	cfg.Hook, cfg.HookTimeout, tools.Credentials = client.Prompt, f.HookTimeout, client.Credentials
	return err
}

// sendWebhooks has the runtime post its webhooks, if there is an address for them.
func (f *backendFlags) sendWebhooks(cfg *runtime.Config, transport http.RoundTripper) error {
	if f.WebhookURL == "" {
		return nil
	}
	poster, err := f.poster("--webhook-url", f.WebhookURL, transport)
	if err != nil {
		return err
	}
	cfg.Webhooks = func(ctx context.Context, h runtime.Webhook) error {
		body := signed.Body{Type: h.Type, Timestamp: time.UnixMilli(h.Time).UTC(), Data: h.Data}
		res, err := poster.Post(ctx, h.ID, protocol.AppendJSON(nil, body))
		if err == nil {
			_, _ = io.CopyN(io.Discard, res.Body, 4<<10) // so that the connection serves again
			_ = res.Body.Close()
		}
		return err
	}
	return nil
}

// poster signs what goes to the address that a flag gives.
func (f *backendFlags) poster(flag, address string, transport http.RoundTripper) (*signed.Poster, error) {
	secret, err := readSecret(hookSecretVariable, "--hook-secret-file", f.HookSecretFile)
	if err != nil {
		return nil, err
	}
	poster, err := signed.New(address, secret, transport)
	if err != nil {
		return nil, fmt.Errorf("%s, with %s: %w", flag, hookSecretVariable, err)
	}
	return poster, nil
}
