//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/protocol"
)

// A run has steps that each give stepBytes, as in node/steps.ts.
const steps, stepBytes = 20, 200

// stepper takes one run of steps after another, and gives what the steps gave.
type stepper func(run string) ([]string, error)

// dialStepper makes one user's stepper, which lasts as long as ctx.
type dialStepper func(ctx context.Context, s *server) (stepper, error)

// shareCores lets this process, and those that it starts, use both cores for as long as the server lasts.
func (l *lab) shareCores(s *server) error {
	s.stops = append(s.stops, func() { _ = pinSelf(l.loadCore) }) // as it was before
	return pinSelf(l.serverCore, l.loadCore)
}

// startOnNode starts the program that takes the steps, on both cores and under a command, if one is given.
func (l *lab) startOnNode(ctx context.Context, s *server, program string, under ...string) (*instance.Process, error) {
	command, err := l.node(ctx, program, slices.Concat(on(l.serverCore, l.loadCore), under))
	if err != nil {
		return nil, err
	}
	p, err := s.spawn(ctx, command)
	if err == nil {
		s.counted = append(s.counted, p.PID)
	}
	return p, err
}

// claiming starts Holdfast before an agent whose tools claim their calls.
func (l *lab) claiming(ctx context.Context) func(*server) error {
	return func(s *server) error {
		if err := l.shareCores(s); err != nil {
			return err
		}
		agent, err := l.startOnNode(ctx, s, "agent.ts")
		if err != nil {
			return err
		}
		s.profileName = "call"
		args := append(instance.Serve(l.Server, l.Profile != ""), "--agent", "ai-sdk", "--agent-url", agent.URL, "--agent-repeatable")
		return s.serve(ctx, instance.Command{
			Args: append(on(l.serverCore, l.loadCore), args...), Env: []string{"HOLDFAST_STORE=" + filepath.Join(s.dir, "store")},
		})
	}
}

// dialHoldfast gives each run a session of its own, and reads its events as they are committed.
// It only scans them, since the load takes its CPU time from the server.
func dialHoldfast(ctx context.Context, s *server) (stepper, error) {
	url := s.target(0).URL
	conn, _, err := websocket.Dial(ctx, url+"/ws", &websocket.DialOptions{Subprotocols: []string{protocol.Subprotocol}}) //nolint:bodyclose // Dial closes it
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(-1)
	context.AfterFunc(ctx, func() { _ = conn.CloseNow() })
	send := func(f protocol.Frame) error {
		return conn.Write(ctx, websocket.MessageText, protocol.AppendJSON(nil, f))
	}
	inspect := holdfastDialect{}.socket(protocol.Frame{}).Inspect
	var seen bytes.Buffer
	return func(run string) (outputs []string, err error) {
		seen.Reset()
		err = send(protocol.Frame{Type: protocol.Prompt, SessionID: run, Text: url + " " + run})
		for frame := []byte{}; err == nil && !bytes.Contains(frame, []byte(protocol.RunCompleted)); {
			if frame, err = appendFrame(conn, &seen); err == nil {
				_, err = inspect(frame)
			}
		}
		for _, rest := range strings.Split(seen.String(), `"output":"`)[1:] {
			output, _, _ := strings.Cut(rest, `"`)
			outputs = append(outputs, output)
		}
		return outputs, cmp.Or(err, send(protocol.Frame{Type: protocol.Leave, SessionID: run}))
	}, nil
}

// appendFrame reads the next frame into a buffer, and gives it. Only closing the socket ends the wait.
func appendFrame(conn *websocket.Conn, buffer *bytes.Buffer) ([]byte, error) {
	from := buffer.Len()
	_, frame, err := conn.Reader(context.Background())
	if err == nil {
		_, err = buffer.ReadFrom(frame)
	}
	return buffer.Bytes()[from:], err
}

func checkSteps(run string, outputs []string) error {
	if len(outputs) != steps {
		return fmt.Errorf("run %s gave %d results, and not %d", run, len(outputs), steps)
	}
	for i, output := range outputs {
		if name := fmt.Sprint(run, "/", i); output != name+strings.Repeat(".", stepBytes-len(name)) {
			return fmt.Errorf("step %s gave %.300q", name, output)
		}
	}
	return nil
}

// stepping is a server's users, who each take one run after another.
type stepping struct {
	server *server
	dial   dialStepper
	runs   atomic.Int64
}

// round is what some users did in a time.
type round struct {
	users int
	// step is the median run's time for each of its steps.
	step                       time.Duration
	perSecond                  float64
	nodeCPU, serverCPU, ownCPU float64 // in seconds for each step
}

func (r round) String() string {
	return fmt.Sprintf("%d at once: %.0f steps/s, %s each; CPU for one: server %.0f µs, Node %.0f µs, load %.0f µs",
		r.users, r.perSecond, millis(r.step), r.serverCPU*1e6, r.nodeCPU*1e6, r.ownCPU*1e6)
}

// round has users begin runs for a time, and counts until the last has ended.
func (p *stepping) round(ctx context.Context, users int, length time.Duration) (round, error) {
	ctx, cancel := context.WithTimeout(ctx, length+time.Minute)
	defer cancel()
	steppers := make([]stepper, users)
	for i := range steppers {
		var err error
		if steppers[i], err = p.dial(ctx, p.server); err != nil {
			return round{}, err
		}
	}
	times, errs := make([][]time.Duration, users), make([]error, users)
	before, began := p.cpu(), time.Now()
	var group sync.WaitGroup
	for i, take := range steppers {
		group.Go(func() { times[i], errs[i] = p.repeat(take, began.Add(length)) })
	}
	group.Wait()
	took, after := time.Since(began), p.cpu()
	if err := cmp.Or(errs...); err != nil {
		return round{}, err
	}
	all := slices.Concat(times...)
	count := float64(len(all) * steps)
	return round{
		users: users, step: median(all) / steps, perSecond: count / took.Seconds(),
		nodeCPU: (after[0] - before[0]) / count, serverCPU: (after[1] - before[1]) / count, ownCPU: (after[2] - before[2]) / count,
	}, nil
}

// repeat takes at least one run, and gives the time of each.
func (p *stepping) repeat(take stepper, until time.Time) (times []time.Duration, err error) {
	for err == nil && (times == nil || time.Now().Before(until)) {
		run, began := fmt.Sprint("r", p.runs.Add(1)), time.Now()
		var outputs []string
		outputs, err = take(run)
		times, err = append(times, time.Since(began)), cmp.Or(err, checkSteps(run, outputs))
	}
	return times, err
}

// cpu gives the seconds so far of Node, which was started first, of the server, and of the load.
func (p *stepping) cpu() (seconds [3]float64) {
	for i, pids := range [][]int{p.server.counted[:1], p.server.counted[1:], p.server.loaders} {
		seconds[i], _ = usage(pids)
	}
	return seconds
}

// timeSteps gives the time of a step for one user, and the best rate of more, on a server and a Node that are warm.
func (l *lab) timeSteps(dial dialStepper) measure {
	const warmUsers, warmRuns = 32, 600
	return func(ctx context.Context, t trial) (best reading, err error) {
		err = l.with(t.start, func(s *server) error {
			p := &stepping{server: s, dial: dial}
			for p.runs.Load() < warmRuns {
				if _, err := p.round(ctx, warmUsers, time.Second); err != nil {
					return err
				}
			}
			if _, err := p.round(ctx, 1, t.window/3); err != nil { // one user takes other paths through Node
				return err
			}
			defer l.profile(ctx, s, t.window)()
			for _, users := range []int{1, 64, 256} {
				r, err := p.round(ctx, users, t.window/3)
				if err != nil {
					return err
				}
				note("  %v", r)
				best.Value = cmp.Or(best.Value, r.step.Seconds()*1000)
				if r.perSecond > best.Rate {
					best.Rate, best.Detail = r.perSecond, r.String()
				}
			}
			return nil
		})
		return best, err
	}
}
