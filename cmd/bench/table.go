//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

type tableCmd struct {
	Rows    []string      `placeholder:"ROW" help:"The rows to measure. The default is all."`
	Only    string        `enum:"both,ours,peer" default:"both" help:"Measure both sides, or only ours or the peer."`
	Repeats int           `default:"3" help:"Measurements of each figure."`
	Window  time.Duration `default:"5s" help:"How long each load is measured."`
	Probe   time.Duration `default:"2s" help:"The same, while tuning the peer and looking for a capacity."`
	Budget  time.Duration `default:"30m" help:"Begin no repeat that would end later than this."`
	Guess   int           `default:"4800" help:"Streams at which the search for Holdfast's capacity begins."`
	Sockets int           `default:"10000" help:"Sockets of the rows idle and reconnect. fanout has half as many."`
	Restart bool          `help:"Kill and start Holdfast before the clients reconnect, so that it has nothing in memory."`
	NoTune  bool          `help:"Keep the peer's first tuning."`
	JSON    string        `name:"json" type:"path" placeholder:"FILE" help:"Write every reading here."`
	Chart   string        `type:"path" placeholder:"FILE" help:"Draw the chart here, as .svg or .png."`
}

// row compares one figure. Least and Goal are values of the advantage.
type row struct {
	Name  string  `json:"name"`
	Title string  `json:"title"`
	Unit  string  `json:"unit"`
	Less  bool    `json:"lessIsBetter"`
	Least float64 `json:"least"`
	Goal  float64 `json:"goal"`
	// Absolute says that they are values of Holdfast's figure instead.
	Absolute bool  `json:"absolute,omitempty"`
	Ours     *side `json:"holdfast"`
	Peer     *side `json:"peer"`
	// Advantage is how many times better Holdfast's median is, or 0 if a side has no reading.
	Advantage float64 `json:"advantage"`

	// of picks the row's figure from a reading, unless that is its Value.
	of func(reading) float64
}

// side is one server's part in a row. Rows may share one.
type side struct {
	Name     string    `json:"name"`
	Tuning   string    `json:"tuning,omitempty"`
	Readings []reading `json:"readings"`
	// Failures are the measurements that gave no reading.
	Failures []string `json:"failures,omitempty"`

	measure measure
	start   func(*server) error // unless tuning says how
	tuning  *tuning             // Centrifuge's
	// repeats, unless it is 0, bounds the measurements of a figure that takes long.
	repeats int
	knobs   []knob
	warmUp  bool // a probe must come first, even with nothing to tune
	row     *row
}

type measure func(context.Context, trial) (reading, error)

// trial is the terms of one measurement.
type trial struct {
	start  func(*server) error
	window time.Duration
	probe  bool
}

type reading struct {
	Value float64 `json:"value"`
	// Rate is the most steps a second, where Value is the time of one.
	Rate float64 `json:"rate,omitempty"`
	// LoadBound says that the load was the bottleneck, and Late that p99 was over the limit.
	LoadBound bool   `json:"loadBound,omitempty"`
	Late      bool   `json:"late,omitempty"`
	Detail    string `json:"detail"`
	// Peak is the most resident memory in MiB, where that was measured.
	Peak float64 `json:"peakMiB,omitempty"`
}

// Run measures the rows, and prints the table. A measurement that fails costs no other, but fails the run.
func (c *tableCmd) Run(ctx context.Context, l *lab) error {
	if c.Repeats < 1 || min(c.Window, c.Probe) < time.Second || min(c.Guess, c.Sockets) < 20 {
		return errors.New("--repeats must be at least 1, --window and --probe at least 1s, and --guess and --sockets at least 20")
	}
	began := time.Now()
	rows, err := c.chosen(c.rows(ctx, l))
	if err != nil {
		return err
	}
	var sides []*side
	for _, r := range rows {
		for i, s := range []*side{r.Ours, r.Peer} {
			if s.row == nil && c.Only != []string{"peer", "ours"}[i] {
				s.row, sides = r, append(sides, s)
			}
		}
	}
	for _, s := range sides {
		c.tune(ctx, l, s)
	}
	for repeat := range c.Repeats {
		repeatBegan := time.Now()
		for _, s := range sides {
			if s.repeats > 0 && repeat >= s.repeats {
				continue
			}
			if r, ok := c.take(ctx, l, s, s.tuning, false); ok {
				s.Readings = append(s.Readings, r)
			}
		}
		slices.Reverse(sides)
		if time.Since(began)+time.Since(repeatBegan) > c.Budget && repeat+1 < c.Repeats {
			note("--budget leaves no time for more than %d repeats", repeat+1)
			break
		}
	}
	failures := []error{ctx.Err()}
	for _, s := range sides {
		for _, failure := range s.Failures {
			failures = append(failures, errors.New(failure))
		}
	}
	return errors.Join(append(failures, c.publish(rows, time.Since(began)))...)
}

// chosen gives the rows that were asked for.
func (c *tableCmd) chosen(all []*row) ([]*row, error) {
	var names []string
	for _, r := range all {
		names = append(names, r.Name)
	}
	for _, name := range c.Rows {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("there is no row %q; the rows are %s", name, strings.Join(names, ", "))
		}
	}
	return slices.DeleteFunc(all, func(r *row) bool { return c.Rows != nil && !slices.Contains(c.Rows, r.Name) }), nil
}

// tune tries each knob on the best tuning so far.
func (c *tableCmd) tune(ctx context.Context, l *lab, s *side) {
	if c.NoTune {
		s.knobs = nil
	}
	var best reading
	if s.warmUp || len(s.knobs) > 0 {
		best, _ = c.take(ctx, l, s, s.tuning, true)
	}
	for _, turn := range s.knobs {
		candidate := *s.tuning
		turn(&candidate)
		if r, ok := c.take(ctx, l, s, &candidate, true); ok && r.beats(best, s.row.Less) {
			best, s.tuning = r, &candidate
		}
	}
	if s.tuning != nil {
		s.Tuning = s.tuning.String()
	}
}

func (r reading) beats(other reading, less bool) bool {
	if r.Late != other.Late || other.Value == 0 {
		return !r.Late
	}
	return less && r.Value < other.Value || !less && r.Value > other.Value
}

// take makes one measurement, and reports whether it gave a figure.
func (c *tableCmd) take(ctx context.Context, l *lab, s *side, t *tuning, probe bool) (reading, bool) {
	if ctx.Err() != nil {
		return reading{}, false
	}
	label, terms := s.row.Name+", "+s.Name, trial{start: s.start, window: c.Window, probe: probe}
	if t != nil {
		label, terms.start = fmt.Sprintf("%s (%v)", label, t), l.peer(ctx, *t)
	}
	if probe {
		label, terms.window = label+", probe", c.Probe
	}
	note("%s %s", time.Now().Format(time.TimeOnly), label)
	r, err := s.measure(ctx, terms)
	if err != nil {
		note("  failed: %v", err)
		if !probe || !errors.Is(err, errBehind) { // a tuning that is too slow only loses
			s.Failures = append(s.Failures, fmt.Sprintf("%s: %v", label, err))
		}
		return reading{}, false
	}
	if r.Value > 0 {
		note("  = %s %s; %s", figure(r.Value), s.row.Unit, r.Detail)
	}
	return r, r.Value > 0
}

func (c *tableCmd) publish(rows []*row, took time.Duration) error {
	for _, r := range rows {
		if len(r.Ours.Readings) > 0 && len(r.Peer.Readings) > 0 {
			if r.Advantage = median(r.values(r.Ours)) / median(r.values(r.Peer)); r.Less {
				r.Advantage = 1 / r.Advantage
			}
		}
	}
	printTable(os.Stdout, rows)
	machine := describeMachine()
	fmt.Printf("\nMedian (range). %s. The run took %v.\n", machine, took.Round(time.Second))
	var jsonErr, chartErr error
	if c.JSON != "" {
		data, err := json.MarshalIndent(map[string]any{"machine": machine, "rows": rows}, "", "  ")
		jsonErr = errors.Join(err, save(c.JSON, append(data, '\n')))
	}
	if c.Chart != "" {
		chartErr = drawChart(c.Chart, rows)
	}
	return errors.Join(jsonErr, chartErr)
}

// values gives the row's figure in each reading of one of its sides.
func (r *row) values(s *side) (values []float64) {
	for _, got := range s.Readings {
		if r.of != nil {
			got.Value = r.of(got)
		}
		values = append(values, got.Value)
	}
	return values
}

// meets reports whether the row reaches its least or its goal, whichever is given.
func (r *row) meets(target float64) bool {
	if r.Absolute {
		return median(r.values(r.Ours)) <= target
	}
	return r.Advantage >= target
}
