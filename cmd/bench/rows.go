//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/bench/crowd"
	"golang.org/x/sys/unix"
)

// behind is the number of tokens that a reconnecting client has missed.
const behind = 100

// knob is a change to try on the peer's best tuning so far.
type knob func(*tuning)

func writeDelay(ms time.Duration) knob {
	return func(t *tuning) { t.WriteDelay = ms * time.Millisecond }
}
func gogc(percent int) knob  { return func(t *tuning) { t.gogc = percent } }
func flipTimer(t *tuning)    { t.Timer = !t.Timer }
func flipReadLoop(t *tuning) { t.OffReadLoop = !t.OffReadLoop }
func flipLists(t *tuning)    { t.Lists = !t.Lists }

// rows gives the table, not yet measured.
func (c *tableCmd) rows(ctx context.Context, l *lab) []*row {
	model := l.modelRows(ctx)
	return slices.Concat(model, l.nodeRows(ctx, model[0].Ours), c.demoRows(ctx, l))
}

// ours gives Holdfast's side of a row.
func (l *lab) ours(ctx context.Context, o setup, m measure) *side {
	return &side{Name: "Holdfast", start: l.holdfast(ctx, o), measure: m}
}

// demoRows are those beside Centrifuge. The three rows of capacity share Holdfast's side.
// A probe is noisy, so the peer's first tuning in those is one that has won before.
func (c *tableCmd) demoRows(ctx context.Context, l *lab) []*row {
	capacity := func(guess int) *search { return &search{lab: l, streams: guess} }
	peer := func(m measure, first tuning, knobs ...knob) *side {
		return &side{Name: "Centrifuge", measure: m, tuning: &first, knobs: knobs}
	}
	delayed := func(ms time.Duration) peerCmd { return peerCmd{WriteDelay: ms * time.Millisecond} }
	searching := func(s *search, first tuning, knobs ...knob) *side {
		return &side{Name: "Centrifuge", measure: s.measure, tuning: &first, knobs: knobs, warmUp: true}
	}
	ourSearch, joinedSearch := capacity(c.Guess), capacity(4400)
	ours, ourMinute := l.ours(ctx, setup{name: "capacity"}, ourSearch.measure), l.ours(ctx, setup{name: "minute"}, ourSearch.minute)
	ours.warmUp, ourMinute.repeats = true, 1
	joined := searching(joinedSearch, tuning{peerCmd: peerCmd{Join: 8}, gogc: 1600}, gogc(800), gogc(3200), writeDelay(10))
	asJoined := func(s *server) error { return l.peer(ctx, *joined.tuning)(s) }
	idle, reconnect, fanout := l.idle(c.Sockets), l.reconnect(c.Sockets, c.Restart), l.fanout(c.Sockets/2)
	all, half := figure(float64(c.Sockets)), figure(float64(c.Sockets/2))
	return []*row{
		{
			Name: "memory", Title: "Capacity; history in memory", Unit: "tokens/s", Least: 2, Goal: 5, Ours: ours,
			Peer: searching(capacity(1400), tuning{peerCmd: delayed(60), gogc: 400}, writeDelay(100), writeDelay(140), flipTimer, gogc(800), gogc(200)),
		},
		{
			Name: "redis", Title: "Capacity; Redis, appendfsync always", Unit: "tokens/s", Least: 8, Goal: 20, Ours: ours,
			Peer: searching(capacity(400), tuning{peerCmd: peerCmd{WriteDelay: 100 * time.Millisecond, Lists: true}, gogc: 800, redis: true},
				flipLists, writeDelay(60), writeDelay(140), gogc(400)),
		},
		{Name: "joined", Title: "Capacity; in memory, 8 tokens joined", Unit: "tokens/s", Least: 1, Goal: 2, Ours: ours, Peer: joined},
		{
			Name: "minute", Title: "The same, over a server's first minute", Unit: "tokens/s", Least: 1, Goal: 2, Ours: ourMinute,
			Peer: &side{Name: "Centrifuge", start: asJoined, measure: joinedSearch.minute, repeats: 1},
		},
		{
			Name: "delay", Title: "Median delay of 10 streams, less one sync", Unit: "ms", Less: true, Least: 0.5, Goal: 1,
			Ours: l.ours(ctx, setup{name: "delay"}, l.delay(true)), Peer: peer(l.delay(false), tuning{gogc: 400}, gogc(100)),
		},
		{
			Name: "idle", Title: fmt.Sprintf("Memory for each of %s idle sockets", all), Unit: "KiB", Less: true, Least: 1.5, Goal: 2,
			Ours: l.ours(ctx, setup{name: "idle"}, idle),
			Peer: peer(idle, tuning{peerCmd: peerCmd{WriteDelay: 100 * time.Millisecond, Timer: true, OffReadLoop: true}, gogc: 100}, gogc(25), gogc(10), flipReadLoop),
		},
		{
			Name: "reconnect", Title: fmt.Sprintf("%s clients catch up on %d tokens", all, behind), Unit: "s", Less: true, Least: 2, Goal: 4,
			Ours: l.ours(ctx, setup{name: "reconnect"}, reconnect), Peer: peer(reconnect, tuning{gogc: 400}, gogc(1600), writeDelay(10)),
		},
		{
			Name: "fanout", Title: fmt.Sprintf("CPU for a token to one of %s readers", half), Unit: "µs", Less: true, Least: 1, Goal: 2,
			Ours: l.ours(ctx, setup{name: "fanout"}, fanout), Peer: peer(fanout, tuning{peerCmd: delayed(100), gogc: 400}, writeDelay(140), writeDelay(170), flipTimer),
		},
	}
}

func (l *lab) delay(lessSync bool) measure {
	return func(ctx context.Context, t trial) (r reading, err error) {
		var sync time.Duration
		if lessSync {
			if sync, err = l.syncTime(); err != nil {
				return r, err
			}
		}
		err = l.loaded(t.start, func(d *load) error {
			w, err := d.steady(ctx, 10, 500*time.Millisecond, t.window/2)
			r = reading{Value: max(w.p50-sync, time.Microsecond).Seconds() * 1000, Detail: fmt.Sprintf("%v; less %s", w, millis(sync))}
			return err
		})
		return r, err
	}
}

// syncTime gives the median time to add to a log in preallocated space and sync it, at the pace of 10 streams.
func (l *lab) syncTime() (time.Duration, error) {
	file, err := os.Create(filepath.Join(l.work, "sync"))
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if err := unix.Fallocate(int(file.Fd()), 0, 0, 1<<20); err != nil {
		return 0, err
	}
	times, record := make([]time.Duration, 301), make([]byte, 256)
	for i := range times {
		began := time.Now()
		_, err := file.Write(record)
		if err = errors.Join(err, unix.Fdatasync(int(file.Fd()))); err != nil {
			return 0, err
		}
		times[i] = time.Since(began)
		time.Sleep(time.Second/(10*tokenRate) - times[i])
	}
	return median(times), nil
}

func median[T time.Duration | float64](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (l *lab) idle(sockets int) measure {
	return func(ctx context.Context, t trial) (r reading, err error) {
		err = l.loaded(t.start, func(d *load) error {
			d.server.rest(ctx)
			_, before := usage(d.server.counted)
			if err := d.attachAll(ctx, sockets, sessionName); err != nil {
				return err
			}
			err := d.hold(ctx, 3*time.Second)
			_, after := usage(d.server.counted)
			r = reading{Value: (after - before) / float64(sockets) / 1024, Detail: fmt.Sprintf("from %.0f to %.0f MiB", before/(1<<20), after/(1<<20))}
			return err
		})
		return r, err
	}
}

// attachAll attaches n new sockets, and waits for their acknowledgements.
func (d *load) attachAll(ctx context.Context, n int, name func(i int) string) error {
	want := d.Acked + n
	if err := d.connect(ctx, n, func(i int) crowd.Script { return d.server.attach(name(i)) }); err != nil {
		return err
	}
	return d.await(ctx, time.Minute, func() bool { return d.Acked == want })
}

func (l *lab) reconnect(clients int, restart bool) measure {
	return func(ctx context.Context, t trial) (r reading, err error) {
		err = l.with(t.start, func(s *server) error {
			resumes := make([]crowd.Script, clients)
			if err := l.load(s, func(d *load) error { return d.fallBehind(ctx, resumes) }); err != nil {
				return err
			}
			s.rest(ctx)
			if restart && s.dialect == (holdfastDialect{}) {
				if _, err := s.restart(ctx); err != nil {
					return err
				}
				s.rest(ctx)
			}
			return l.load(s, func(d *load) (err error) {
				r, err = d.catchUp(ctx, resumes)
				return err
			})
		})
		return r, err
	}
}

// fallBehind starts streams whose clients never take in a token, and fills in how each would resume.
func (d *load) fallBehind(ctx context.Context, resumes []crowd.Script) error {
	clients := len(resumes)
	// What Holdfast stores depends on the pace. What the peer holds does not, and this saves it time.
	rate := tokenRate
	if d.server.dialect == (peerDialect{}) {
		rate = 0
	}
	err := d.connect(ctx, clients, func(i int) crowd.Script {
		script := d.server.stream(sessionName(i), behind, rate)
		inspect, placed := script.Inspect, false
		script.Deaf, script.Stall = true, true
		script.Inspect = func(frame []byte) (bool, error) {
			if !placed {
				resumes[i], placed = d.server.resume(sessionName(i), frame)
				resumes[i].Want = behind
			}
			_, err := inspect(frame)
			return placed, err
		}
		return script
	})
	if err != nil {
		return err
	}
	return d.await(ctx, time.Minute, func() bool { return d.Acked == clients })
}

func (d *load) catchUp(ctx context.Context, scripts []crowd.Script) (reading, error) {
	clients, address := len(scripts), d.server.address(0)
	defer d.lab.profile(ctx, d.server, 2*time.Second)()
	serverBefore, _ := usage(d.server.counted)
	loadBefore, _ := usage(d.server.loaders)
	began := time.Now()
	for i, script := range scripts {
		// Past the listener's backlog the kernel drops a SYN, and the figure would be its one-second retry.
		const backlog = 3000
		if i%64 == 0 {
			if err := d.await(ctx, time.Minute, func() bool { return i-d.Finished < backlog }); err != nil {
				return reading{}, err
			}
		}
		if _, err := d.Open(address, script); err != nil {
			return reading{}, err
		}
	}
	err := d.await(ctx, time.Minute, func() bool { return d.Finished == clients })
	took := time.Since(began).Seconds()
	serverAfter, _ := usage(d.server.counted)
	loadAfter, _ := usage(d.server.loaders)
	serverCPU, loadCPU := (serverAfter-serverBefore)/took, (loadAfter-loadBefore)/took
	detail := fmt.Sprintf("server %.0f%% of a core; load %.0f%%", 100*serverCPU, 100*loadCPU)
	return reading{Value: took, LoadBound: window{loadCPU: loadCPU}.loadBound(), Detail: detail}, err
}

func (l *lab) fanout(readers int) measure {
	return func(ctx context.Context, t trial) (r reading, err error) {
		err = l.loaded(t.start, func(d *load) error {
			if err := d.attachAll(ctx, readers-1, func(int) string { return sessionName(0) }); err != nil {
				return err
			}
			if err := d.addStream(); err != nil {
				return err
			}
			d.readers = readers
			w, err := d.steady(ctx, readers, 1500*time.Millisecond, t.window)
			if err == nil && w.tokens == 0 {
				return fmt.Errorf("%w: no token came", errBehind)
			}
			r = reading{Value: w.tokenCPU(), LoadBound: w.loadBound(), Late: !w.passes(), Detail: w.String()}
			return err
		})
		return r, err
	}
}
