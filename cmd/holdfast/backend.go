package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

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

// poster signs what goes to the address that a flag gives.
func (f *backendFlags) poster(flag, address string, transport http.RoundTripper) (_ *signed.Poster, err error) {
	secret := strings.TrimSpace(os.Getenv(hookSecretVariable))
	if f.HookSecretFile != "" {
		if secret, err = readSecret("--hook-secret-file", f.HookSecretFile); err != nil {
			return nil, err
		}
	}
	poster, err := signed.New(address, secret, transport)
	if err != nil {
		return nil, fmt.Errorf("%s, with %s: %w", flag, hookSecretVariable, err)
	}
	return poster, nil
}
