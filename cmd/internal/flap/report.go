package flap

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
)

// Report is what a run did and found. It is also the output of --json.
type Report struct {
	Seed      uint64  `json:"seed"`
	Seconds   float64 `json:"seconds"`
	Clients   int     `json:"clients"`
	Instances int     `json:"instances"`
	// Sessions counts those that passed their audit.
	Sessions int64 `json:"sessions"`
	// Drops are what flap did to links. Lost are the links that the server ended or refused.
	Drops    Counts `json:"drops"`
	Lost     Counts `json:"lost"`
	Faults   Counts `json:"faults"`
	Commands Counts `json:"commands"`
	// Endings are "completed", "cancelled", "joined", or a failure's code.
	Endings    Counts `json:"endings"`
	Recoveries int64  `json:"recoveries"`
	// Events counts each once, and Deliveries each time that a client got one.
	Events     int64       `json:"events"`
	Deliveries int64       `json:"deliveries"`
	Delay      Percentiles `json:"delayMs"`
	Resume     Percentiles `json:"resumeMs"`
	Samples    []Sample    `json:"samples,omitempty"`

	// Error is why the run is not clean.
	Error     string              `json:"error,omitempty"`
	Violation *logcheck.Violation `json:"violation,omitempty"`
	// Directory holds the store and logs of flap's own instances, if they were kept.
	Directory string `json:"directory,omitempty"`
	// Undeleted counts the sessions that flap could not remove.
	Undeleted int64 `json:"undeleted,omitempty"`
}

// Counts is a number for each kind.
type Counts map[string]int64

// Total is the sum of all kinds.
func (c Counts) Total() (total int64) {
	for _, n := range c {
		total += n
	}
	return total
}

func (c Counts) String() string {
	if len(c) == 0 {
		return "0"
	}
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(c)) {
		kinds = append(kinds, fmt.Sprintf("%d %s", c[kind], kind))
	}
	return fmt.Sprintf("%d: %s", c.Total(), strings.Join(kinds, ", "))
}

// Percentiles are in milliseconds.
type Percentiles struct {
	Count int64   `json:"count"`
	P50   float64 `json:"p50"`
	P90   float64 `json:"p90"`
	P99   float64 `json:"p99"`
	Max   float64 `json:"max"`
}

func (p Percentiles) String() string {
	return fmt.Sprintf("p50 %.1f ms, p90 %.1f ms, p99 %.1f ms, max %.1f ms, of %d", p.P50, p.P90, p.P99, p.Max, p.Count)
}

// Sample is one instance's health at one time, and the size of flap's own heap.
type Sample struct {
	Seconds  float64 `json:"seconds"`
	Instance int     `json:"instance"`
	instance.Health
	FlapHeapBytes float64 `json:"flapHeapBytes"`
}

// Print writes the report for a person. Of errors it holds only a violation.
func (r *Report) Print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "run\tseed %d, %.0f s, clients %d, instances %d\n", r.Seed, r.Seconds, r.Clients, r.Instances)
	fmt.Fprintf(w, "drops\t%s\nlinks lost\t%s\nfaults\t%s\ncommands\t%s\nendings\t%s\n", r.Drops, r.Lost, r.Faults, r.Commands, r.Endings)
	fmt.Fprintf(w, "recoveries\t%d\n", r.Recoveries)
	fmt.Fprintf(w, "throughput\t%.0f events/s logged, %.0f delivered\n", float64(r.Events)/r.Seconds, float64(r.Deliveries)/r.Seconds)
	fmt.Fprintf(w, "token delay\t%s\nresume time\t%s\n", r.Delay, r.Resume)
	if r.Directory != "" {
		fmt.Fprintf(w, "kept\t%s\n", r.Directory)
	}
	if r.Undeleted > 0 {
		fmt.Fprintf(w, "not deleted\t%d sessions, whose ids begin with flap-\n", r.Undeleted)
	}
	if r.Error == "" {
		fmt.Fprintf(w, "clean\tevery invariant holds over %d events in %d sessions\n", r.Events, r.Sessions)
	}
	if len(r.Samples) > 0 {
		fmt.Fprint(w, "\nseconds\tinstance\tresident MiB\theap MiB\tgoroutines\tdescriptors\tflap's heap MiB\n")
	}
	const mib = 1 << 20
	for _, s := range r.Samples {
		fmt.Fprintf(w, "%.0f\t%d\t%.0f\t%.0f\t%.0f\t%.0f\t%.0f\n",
			s.Seconds, s.Instance, s.ResidentBytes/mib, s.HeapBytes/mib, s.Goroutines, s.Descriptors, s.FlapHeapBytes/mib)
	}
	if r.Violation != nil {
		fmt.Fprintf(w, "\n%v\n", r.Violation)
	}
	return w.Flush()
}
