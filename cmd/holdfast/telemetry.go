package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/logqueue"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

type telemetryFlags struct {
	MetricsListen string `placeholder:"ADDRESS" help:"Serve /metrics and /debug/pprof/ here, such as 127.0.0.1:9090. There is no auth, so keep it private. For traces, set OTEL_EXPORTER_OTLP_ENDPOINT."`
}

// start sets the hooks of whichever of metrics and traces is asked for. It gives
// the transport for the agent's requests, and the function that stops both.
func (f *telemetryFlags) start(ctx context.Context, rt *runtime.Config, gw *gateway.Config, log *logqueue.Queue, upstream http.RoundTripper) (http.RoundTripper, func(), error) {
	stopMetrics, err := f.serveMetrics(rt, gw, log)
	if err != nil {
		return nil, nil, err
	}
	upstream, stopTracing, err := startTracing(ctx, rt, upstream)
	if err != nil {
		stopMetrics()
		return nil, nil, err
	}
	return upstream, func() {
		stopTracing()
		stopMetrics()
	}, nil
}

func (f *telemetryFlags) serveMetrics(rt *runtime.Config, gw *gateway.Config, log *logqueue.Queue) (stop func(), err error) {
	if f.MetricsListen == "" {
		return func() {}, nil
	}
	listener, err := net.Listen("tcp", f.MetricsListen)
	if err != nil {
		return nil, fmt.Errorf("--metrics-listen: %w; give a free address, such as 127.0.0.1:9090", err)
	}
	routes := http.NewServeMux()
	routes.Handle("/metrics", promhttp.HandlerFor(observe(&rt.Observer, &gw.Observer, log), promhttp.HandlerOpts{}))
	// The command line is left out, since it may hold a database's password.
	routes.HandleFunc("/debug/pprof/", pprof.Index)
	routes.HandleFunc("/debug/pprof/profile", pprof.Profile)
	routes.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	routes.HandleFunc("/debug/pprof/trace", pprof.Trace)
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // it ends only with Close
	gw.Log.Info().Str("metrics", "http://"+listener.Addr().String()).Msg("serving metrics")
	return func() {
		_ = server.Close()
		serving.Wait()
	}, nil
}
