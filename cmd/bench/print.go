//go:build linux

package main

import (
	"fmt"
	"io"
	"math"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// printTable writes the rows as Markdown.
func printTable(w io.Writer, rows []*row) {
	fmt.Fprintln(w, "| | Holdfast | peer | advantage | least | goal | met | the peer is |")
	fmt.Fprintln(w, "| --- | --- | --- | --- | --- | --- | --- | --- |")
	for _, r := range rows {
		advantage, met := figure(r.Advantage)+"x", "neither"
		switch {
		case r.Advantage == 0:
			advantage, met = "", ""
		case r.Ours.late(): // a figure that was bought with delay meets nothing
		case r.meets(r.Goal):
			met = "goal"
		case r.meets(r.Least):
			met = "least"
		}
		unit := "x"
		if r.Absolute {
			unit = " " + r.Unit
		}
		fmt.Fprintf(w, "| %s (%s) | %s | %s | %s | %s | %s | %s | %s |\n", r.Title, r.Unit, r.cell(r.Ours), r.cell(r.Peer), advantage,
			figure(r.Least)+unit, figure(r.Goal)+unit, met, strings.TrimSuffix(r.Peer.Name+"; "+r.Peer.Tuning, "; "))
	}
}

func (r *row) cell(s *side) string {
	values := r.values(s)
	if len(values) == 0 {
		return ""
	}
	text := fmt.Sprintf("%s (%s–%s)", figure(median(values)), figure(slices.Min(values)), figure(slices.Max(values)))
	if slices.ContainsFunc(s.Readings, func(got reading) bool { return got.LoadBound }) {
		text += ", limited by the load"
	}
	if s.late() {
		text += fmt.Sprintf(", p99 over %v", slowest)
	}
	return text
}

// late reports whether p99 was over the limit in half of the readings or more.
func (s *side) late() bool {
	late := slices.DeleteFunc(slices.Clone(s.Readings), func(r reading) bool { return !r.Late })
	return 2*len(late) >= len(s.Readings)
}

// figure rounds to three significant digits, and sets off thousands.
func figure(value float64) string {
	value, _ = strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	if value < 1000 {
		return strconv.FormatFloat(value, 'f', -1, 64)
	}
	return fmt.Sprintf("%s,%03.0f", figure(math.Floor(value/1000)), math.Mod(value, 1000))
}

func describeMachine() string {
	model := goruntime.GOARCH
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := proc.CPUInfo(); err == nil && len(cpus) > 0 {
			model = cpus[0].ModelName
		}
	}
	return fmt.Sprintf("%s, %d cores, %s", model, goruntime.NumCPU(), goruntime.Version())
}
