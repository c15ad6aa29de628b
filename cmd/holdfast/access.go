package main

import (
	"context"

	"github.com/holdfast-gateway/holdfast/gateway"
)

type accessCmds struct{}

type accessFlags struct {
	AllowOrigin []string `placeholder:"ORIGIN" help:"An origin whose pages may use the gateway, such as https://app.example.com. Repeatable."`
	Insecure    bool     `help:"With no auth, serve anybody who can reach the address, as one user."`
}

func (f *accessFlags) configure(_ context.Context, cfg *gateway.Config) error {
	cfg.AllowOrigins, cfg.Insecure = f.AllowOrigin, f.Insecure
	return nil
}
