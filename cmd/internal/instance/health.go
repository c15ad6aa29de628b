package instance

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Health holds the figures of a server that must not grow over a long run. One
// that the server's system does not report is 0.
type Health struct {
	ResidentBytes float64 `json:"residentBytes"`
	HeapBytes     float64 `json:"heapBytes"`
	Goroutines    float64 `json:"goroutines"`
	Descriptors   float64 `json:"descriptors"`
}

// Scrape reads a server's [Health] at the URL of its --metrics-listen.
func Scrape(ctx context.Context, url string) (Health, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(url, "/metrics")+"/metrics", nil)
	if err != nil {
		return Health{}, err
	}
	res, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return Health{}, err
	}
	defer res.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(res.Body)
	if err != nil || families["go_goroutines"] == nil {
		return Health{}, fmt.Errorf("%s gives no metrics of a Go process", req.URL)
	}
	gauge := func(name string) (sum float64) {
		for _, metric := range families[name].GetMetric() {
			sum += metric.GetGauge().GetValue()
		}
		return sum
	}
	return Health{
		ResidentBytes: gauge("process_resident_memory_bytes"), HeapBytes: gauge("go_memstats_heap_inuse_bytes"),
		Goroutines: gauge("go_goroutines"), Descriptors: gauge("process_open_fds"),
	}, nil
}
