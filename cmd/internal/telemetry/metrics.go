package telemetry

import (
	"time"

	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/logqueue"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// observe fills in the observers, and gives the metrics that they feed. Each label has a
// fixed set of values, and each series starts at 0, so that an alert sees its first rise.
func observe(version string, rt *runtime.Observer, gw *gateway.Observer, log *logqueue.Queue) prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m := instruments{promauto.With(prometheus.WrapRegistererWithPrefix("holdfast_", registry))}

	m.NewGauge(prometheus.GaugeOpts{Name: "build_info", Help: "The version that runs.", ConstLabels: prometheus.Labels{"version": version}}).Set(1)
	m.NewCounterFunc(prometheus.CounterOpts{Name: "log_lines_dropped_total", Help: "Lines that standard error did not take in time."},
		func() float64 { return float64(log.Dropped()) })
	sockets := m.NewGaugeVec(prometheus.GaugeOpts{Name: "sockets", Help: "Open WebSockets and SSE streams."}, []string{"transport"})
	sockets.WithLabelValues("websocket")
	sockets.WithLabelValues("sse")
	gw.Connected = func(transport string, change int) { sockets.WithLabelValues(transport).Add(float64(change)) }
	gw.Delivered = m.timer("delivery_lag_seconds", "From a commit to its frame's write, for readers that keep up.",
		.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10)
	gw.Resumed = m.NewCounter(prometheus.CounterOpts{Name: "resumes_total", Help: "Cursors that clients have set."}).Inc
	gw.Reset = counter(m, "resets_total", "Readers that were told to drop what they hold.", "reason",
		protocol.ResetWindow, protocol.ResetTrimmed, protocol.ResetDiverged, protocol.ResetDeleted)
	gw.Refused = counter(m, "refusals_total", "Frames and requests that were answered with an error.", "code",
		protocol.BadFrame, protocol.UnsupportedVersion, protocol.Unauthorized, protocol.Forbidden, protocol.NotFound, protocol.Busy,
		protocol.Conflict, protocol.TooLarge, protocol.Refused, protocol.RateLimited, protocol.Unavailable, protocol.Internal)

	committed := m.timer("commit_seconds", "The time that the store takes to make a batch durable.",
		.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 5)
	events := m.NewCounter(prometheus.CounterOpts{Name: "events_total", Help: "Events committed."})
	rt.Committed = func(took time.Duration, n int) {
		committed(took)
		events.Add(float64(n))
	}
	rt.FirstToken = m.timer("first_token_seconds", "From a run's start to its first delta.", .025, .1, .25, .5, 1, 2.5, 5, 10, 30, 60)
	rt.RunEnded = counter(m, "runs_total", "Runs that have ended.", "outcome", "completed", "cancelled", "failed")
	rt.WebhookSent = counter(m, "webhook_deliveries_total", "Tries to deliver a webhook.", "outcome", "delivered", "failed", "abandoned")
	waiting := m.NewGauge(prometheus.GaugeOpts{Name: "webhook_backlog", Help: "Webhooks in the store that have yet to be delivered."})
	age := m.NewGauge(prometheus.GaugeOpts{Name: "webhook_backlog_age_seconds", Help: "The age of the oldest of them."})
	rt.WebhookBacklog = func(count int64, oldest time.Duration) {
		waiting.Set(float64(count))
		age.Set(oldest.Seconds())
	}
	return registry
}

type instruments struct{ promauto.Factory }

func (m instruments) timer(name, help string, buckets ...float64) func(time.Duration) {
	histogram := m.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	return func(d time.Duration) { histogram.Observe(d.Seconds()) }
}

func counter[T ~string](m instruments, name, help, label string, values ...T) func(T) {
	counters := m.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	for _, value := range values {
		counters.WithLabelValues(string(value))
	}
	return func(value T) { counters.WithLabelValues(string(value)).Inc() }
}
