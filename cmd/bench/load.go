//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/bench/crowd"
	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/protocol"
)

const (
	// tokenRate is a stream's tokens a second.
	tokenRate = 50
	// endless is the length in seconds of a stream that outlasts any measurement.
	endless = 1800
	// slowest is the p99 that a server within its capacity keeps to.
	slowest = 200 * time.Millisecond
	// opensPerSecond is the fastest that streams are started, unless a burst is the point.
	opensPerSecond = 2500
	// grace is how long after a window its tokens are waited for.
	grace = time.Second
)

// errBehind says that a server did not get somewhere in the time that it had.
var errBehind = errors.New("the server does not keep up")

// load is a crowd on a server.
type load struct {
	*crowd.Crowd
	lab    *lab
	server *server
	// rate and tokens are those of each new stream.
	rate, tokens int
	sse          bool
	// readers counts the connections that tokens are expected on.
	readers int
	// prompters start, on each instance, the streams whose readers cannot.
	prompters map[int]*crowd.Conn
}

// loaded runs f with an empty load on a new server.
func (l *lab) loaded(start func(*server) error, f func(*load) error) error {
	return l.with(start, func(s *server) error { return l.load(s, f) })
}

func (l *lab) load(s *server, f func(*load) error) error {
	c, err := crowd.New()
	if err != nil {
		return err
	}
	defer c.Close()
	return f(&load{Crowd: c, lab: l, server: s, rate: tokenRate, tokens: endless * tokenRate, prompters: map[int]*crowd.Conn{}})
}

// spread calls open n times, evenly over a multiple of 160 ms. That is the period
// of eight tokens, so streams end up evenly out of phase, joined or not.
func (d *load) spread(ctx context.Context, n int, open func(i int) error) error {
	const period = 160 * time.Millisecond
	began, over := time.Now(), (time.Duration(n)*time.Second/opensPerSecond/period+1)*period
	if n < 100 {
		over = time.Second / time.Duration(d.rate) * time.Duration(n+1)
	}
	for i := range n {
		if err := d.Run(ctx, began.Add(over*time.Duration(i)/time.Duration(n)), nil); err != nil {
			return err
		}
		if err := open(i); err != nil {
			return err
		}
	}
	return nil
}

// connect opens n connections to the first instance, evenly spread.
func (d *load) connect(ctx context.Context, n int, script func(i int) crowd.Script) error {
	return d.spread(ctx, n, func(i int) error {
		_, err := d.Open(d.server.address(0), script(i))
		return err
	})
}

// await serves the crowd until done says so, and fails if that takes longer than limit.
func (d *load) await(ctx context.Context, limit time.Duration, done func() bool) error {
	if err := d.Run(ctx, time.Now().Add(limit), done); err != nil || done() {
		return err
	}
	return fmt.Errorf("%w: after %v, connections with an ack %d, with a token %d, finished %d", errBehind, limit, d.Acked, d.Streaming, d.Finished)
}

func (d *load) hold(ctx context.Context, duration time.Duration) error {
	return d.Run(ctx, time.Now().Add(duration), nil)
}

func sessionName(i int) string { return fmt.Sprint("s", i) }

// grow adds streams until there are n, and waits up to limit for a token of each.
func (d *load) grow(ctx context.Context, n int, limit time.Duration) error {
	if err := d.spread(ctx, n-d.readers, func(int) error { return d.addStream() }); err != nil {
		return err
	}
	return d.await(ctx, limit, func() bool { return d.Streaming == d.readers })
}

// addStream starts a stream and its reader. With two instances, the one that runs it is not the reader's.
func (d *load) addStream() error {
	i, name := d.readers, sessionName(d.readers)
	d.readers++
	script := d.server.stream(name, d.tokens, d.rate)
	prompt, apart := script.First, d.sse || len(d.server.processes) > 1
	if apart {
		script = d.server.attach(name)
	}
	if d.sse {
		script.SSE, script.Path, script.First = true, client.SessionPath(name)+"/events", nil
	}
	script.Want = int64(d.tokens)
	if _, err := d.Open(d.server.address(i), script); err != nil || !apart {
		return err
	}
	owner := (i + 1) % len(d.server.processes)
	if d.prompters[owner] == nil {
		script := holdfastDialect{}.socket(protocol.Frame{Type: protocol.Ping})
		script.Deaf = true
		conn, err := d.Open(d.server.address(owner), script)
		if err != nil {
			return err
		}
		d.prompters[owner] = conn
	}
	leave := protocol.AppendJSON(nil, protocol.Frame{Type: protocol.Leave, SessionID: name})
	return errors.Join(d.prompters[owner].Send(prompt), d.prompters[owner].Send(leave))
}

// window is what a steady load showed.
type window struct {
	readers            int
	tokens, frames     float64 // that came during it, a second
	missing            int64   // tokens that did not come within the grace
	p50, p99           time.Duration
	serverCPU, loadCPU float64 // in cores
	resident, peak     float64
}

func (w window) passes() bool    { return w.p99 <= slowest }
func (w window) loadBound() bool { return w.loadCPU > 0.9 }

// tokenCPU is the server's, in microseconds.
func (w window) tokenCPU() float64 { return w.serverCPU / w.tokens * 1e6 }

func (w window) String() string {
	text := fmt.Sprintf("%d readers: %.0f tokens/s in %.0f frames/s, p50 %s, p99 %s; server %.0f%% of a core, %.1f µs a token, %.0f MiB (peak %.0f); load %.0f%%",
		w.readers, w.tokens, w.frames, millis(w.p50), millis(w.p99), 100*w.serverCPU, w.tokenCPU(), w.resident/(1<<20), w.peak/(1<<20), 100*w.loadCPU)
	if w.missing > 0 {
		text += fmt.Sprintf("; %d tokens over %v late", w.missing, grace)
	}
	if w.loadBound() {
		text += "; THE LOAD IS THE BOTTLENECK"
	}
	return text
}

func millis(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

// observe measures the tokens that are due from now on, for a time.
func (d *load) observe(ctx context.Context, length time.Duration) (window, error) {
	return d.observeWhile(ctx, length, func() error { return nil })
}

// cold starts n streams within a second, and measures them from their first tokens on.
func (d *load) cold(ctx context.Context, n int, length time.Duration) (window, error) {
	return d.observeWhile(ctx, length, func() error { return d.grow(ctx, n, length) })
}

// observeWhile is like observe, and begins by calling first, which may add readers.
func (d *load) observeWhile(ctx context.Context, length time.Duration, first func() error) (window, error) {
	defer d.lab.profile(ctx, d.server, length-500*time.Millisecond)()

	serverBefore, _ := usage(d.server.counted)
	loadBefore, _ := usage(d.server.loaders)
	began, tokensBefore, framesBefore := time.Now(), d.Tokens, d.Frames
	d.Measure(began, began.Add(length))
	if err := first(); err != nil {
		return window{}, err
	}
	if err := d.Run(ctx, began.Add(length), nil); err != nil {
		return window{}, err
	}
	took := time.Since(began).Seconds()
	serverAfter, resident := usage(d.server.counted)
	loadAfter, _ := usage(d.server.loaders)
	w := window{
		readers: d.readers, tokens: float64(d.Tokens-tokensBefore) / took, frames: float64(d.Frames-framesBefore) / took,
		resident: resident, peak: peak(d.server.counted),
		serverCPU: (serverAfter - serverBefore) / took, loadCPU: (loadAfter - loadBefore) / took,
	}
	err := d.Run(ctx, began.Add(length+grace), func() bool { return d.Passed >= d.readers })
	if w.missing = d.Missing(time.Second / time.Duration(d.rate)); w.missing > 0 {
		err = errors.Join(err, d.Delay.RecordValues(grace.Microseconds(), w.missing))
	}
	w.p50 = time.Duration(d.Delay.ValueAtPercentile(50)) * time.Microsecond
	w.p99 = time.Duration(d.Delay.ValueAtPercentile(99)) * time.Microsecond
	return w, err
}

// steady grows to n streams, lets them settle, and observes them.
func (d *load) steady(ctx context.Context, n int, settle, length time.Duration) (window, error) {
	if err := d.grow(ctx, n, 3*time.Second+length); err != nil {
		return window{}, err
	}
	if err := d.hold(ctx, settle); err != nil {
		return window{}, err
	}
	return d.observe(ctx, length)
}
