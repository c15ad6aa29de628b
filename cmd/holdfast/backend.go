package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/signed"
)

const hookSecretVariable = "HOLDFAST_HOOK_SECRET"

// backendFlags say how to reach the application's back end.
type backendFlags struct {
	HookSecretFile string `placeholder:"FILE" help:"A file that holds the secret (whsec_…) that signs requests to the back end, in place of HOLDFAST_HOOK_SECRET."`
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
