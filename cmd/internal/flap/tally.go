package flap

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	goruntime "runtime"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/protocol"
)

// tally counts for a [Report], from any goroutine.
type tally struct {
	mu               sync.Mutex
	report           Report
	delay, resume    *hdrhistogram.Histogram // in microseconds
	began, lastEvent time.Time
}

func newTally(c Config) *tally {
	histogram := func() *hdrhistogram.Histogram { return hdrhistogram.New(1, time.Hour.Microseconds(), 3) }
	return &tally{delay: histogram(), resume: histogram(), report: Report{
		Seed: c.Seed, Clients: c.Clients, Instances: max(c.Instances, len(c.URLs)),
		Drops: Counts{}, Lost: Counts{}, Faults: Counts{}, Commands: Counts{}, Endings: Counts{},
	}}
}

func (t *tally) locked(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f()
}

func (t *tally) begin()                       { t.began, t.lastEvent = time.Now(), time.Now() }
func (t *tally) count(in Counts, kind string) { t.locked(func() { in[kind]++ }) }
func (t *tally) dropped(kind string)          { t.count(t.report.Drops, kind) }
func (t *tally) audited()                     { t.locked(func() { t.report.Sessions++ }) }
func (t *tally) resumed(took time.Duration) {
	t.locked(func() { record(t.resume, took.Microseconds()) })
}

func record(h *hdrhistogram.Histogram, micros int64) {
	_ = h.RecordValue(min(max(micros, 0), h.HighestTrackableValue())) // it is in range
}

// event counts an event that nobody had seen.
func (t *tally) event(e protocol.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.report.Events++
	t.lastEvent = time.Now()
	switch {
	case e.Type == protocol.RunCompleted:
		t.report.Endings["completed"]++
	case e.Type == protocol.RunCancelled:
		t.report.Endings["cancelled"]++
	case e.Type == protocol.RunFailed:
		t.report.Endings[e.Data.Code]++
	case e.Type == protocol.RunRecovered:
		t.report.Recoveries++
	case e.Data.Joined != "":
		t.report.Endings["joined"]++
	}
}

// delivered counts events that reached a client, and times the tokens of live ones.
func (t *tally) delivered(events []json.RawMessage, live bool) {
	now := time.Now().UnixMicro()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.report.Deliveries += int64(len(events))
	for _, raw := range events {
		_, text, _ := bytes.Cut(raw, []byte(`"text":"`))
		for _, due, rest, ok := client.CutToken(text); ok && live; _, due, rest, ok = client.CutToken(rest) {
			record(t.delay, now-due)
		}
	}
}

// progress gives the least share of a goal that is reached, and how long nothing new was seen.
func (t *tally) progress(c *Config) (done float64, status string, silence time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	drops, kills := t.report.Drops.Total(), t.report.Faults[string(Kill)]
	done = 1
	for _, goal := range [][2]int64{{int64(time.Since(t.began)), int64(c.Duration)}, {drops, c.Drops}, {kills, c.Kills}} {
		if goal[1] > 0 {
			done = min(done, float64(goal[0])/float64(goal[1]))
		}
	}
	status = fmt.Sprintf("%d drops, %d faults, %d runs", drops, t.report.Faults.Total(), t.report.Endings.Total())
	return done, status, time.Since(t.lastEvent)
}

func (t *tally) finish() *Report {
	percentiles := func(h *hdrhistogram.Histogram) Percentiles {
		at := func(p float64) float64 { return float64(h.ValueAtPercentile(p)) / 1000 }
		return Percentiles{Count: h.TotalCount(), P50: at(50), P90: at(90), P99: at(99), Max: at(100)}
	}
	t.report.Seconds = time.Since(t.began).Seconds()
	t.report.Delay, t.report.Resume = percentiles(t.delay), percentiles(t.resume)
	return &t.report
}

// watch samples the servers' health and flap's own, until the run winds down.
func (r *run) watch(ctx context.Context) {
	for r.Watch > 0 && sleep(ctx, r.Watch) && !r.ending.Load() {
		var memory goruntime.MemStats
		goruntime.ReadMemStats(&memory)
		for i, url := range r.fleet.metricsURLs() {
			health, err := instance.Scrape(ctx, url)
			if err != nil {
				continue // it is down, or paused
			}
			r.tally.locked(func() {
				r.tally.report.Samples = append(r.tally.report.Samples, Sample{
					Seconds: time.Since(r.tally.began).Seconds(), Instance: i, Health: health, FlapHeapBytes: float64(memory.HeapInuse),
				})
			})
		}
	}
}
