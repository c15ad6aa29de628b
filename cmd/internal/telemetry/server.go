package telemetry

import (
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

// ServeMetrics sets both observers, and serves their metrics and Go's profiles on listener until stop is called.
func ServeMetrics(listener net.Listener, version string, rt *runtime.Observer, gw *gateway.Observer, log *logqueue.Queue) (stop func()) {
	routes := http.NewServeMux()
	routes.Handle("/metrics", promhttp.HandlerFor(observe(version, rt, gw, log), promhttp.HandlerOpts{}))
	// The command line is left out, since it may hold a database's password.
	routes.HandleFunc("/debug/pprof/", pprof.Index)
	routes.HandleFunc("/debug/pprof/profile", pprof.Profile)
	routes.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	routes.HandleFunc("/debug/pprof/trace", pprof.Trace)
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // it ends only with Close
	return func() {
		_ = server.Close()
		serving.Wait()
	}
}
