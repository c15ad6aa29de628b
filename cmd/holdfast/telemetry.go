package main

import (
	"context"
	"net/http"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/runtime"
)

type telemetryFlags struct{}

func (f *telemetryFlags) start(_ context.Context, _ *runtime.Config, _ *gateway.Config, upstream http.RoundTripper) (http.RoundTripper, func(), error) {
	return upstream, func() {}, nil
}
