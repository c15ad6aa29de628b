//go:build linux

package main

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/client"
	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// server is a system under test, with all the processes that it needs.
type server struct {
	dialect
	recovering // nil if the server is not that
	dir, store string
	processes  []*instance.Process // those that clients connect to
	// counted are the processes whose CPU and memory are the server's, and loaders those that are the load's.
	counted, loaders []int
	profileName      string
	command          instance.Command // of Holdfast
	stops            []func()
}

// setup says how to run Holdfast. Its zero value is the default flags, on one core.
type setup struct {
	// name is that of its profile.
	name string
	// agent, unless it is "" or "demo", talks to a local mock.
	agent string
	// tls has that mock speak HTTP/2 over TLS, as vendors do.
	tls bool
	// postgres runs two instances, their database and the load on both cores.
	postgres bool
	settings []string // PostgreSQL's
}

// with runs f on a new server, which start brings up, and then removes all of it.
func (l *lab) with(start func(*server) error, f func(*server) error) (err error) {
	s := &server{loaders: []int{os.Getpid()}}
	unix.Sync() // so that this server's syncs do not wait for what a build or the last server left
	if s.dir, err = os.MkdirTemp(l.work, ""); err != nil {
		return err
	}
	defer func() {
		for _, p := range s.processes {
			select {
			case <-p.Exited:
				if err != nil {
					err = p.Failure()
				}
			default:
			}
		}
		for _, stop := range slices.Backward(s.stops) {
			stop()
		}
		os.RemoveAll(s.dir)
	}()
	if err := start(s); err != nil {
		return err
	}
	return f(s)
}

// spawn starts a process that ends with the server.
func (s *server) spawn(ctx context.Context, c instance.Command) (*instance.Process, error) {
	c.Log = filepath.Join(s.dir, fmt.Sprint(len(s.stops), ".log"))
	p, err := c.Start(ctx)
	if err == nil {
		s.stops = append(s.stops, p.Kill)
	}
	return p, err
}

// serve starts a process that clients connect to.
func (s *server) serve(ctx context.Context, c instance.Command) error {
	p, err := s.spawn(ctx, c)
	if err == nil {
		s.processes, s.counted = append(s.processes, p), append(s.counted, p.PID)
	}
	return err
}

// restart kills Holdfast and starts one instance again. It gives the time at which that start began.
func (s *server) restart(ctx context.Context) (time.Time, error) {
	for _, p := range s.processes {
		p.Kill()
	}
	s.processes, s.counted = nil, nil
	began := time.Now()
	return began, s.serve(ctx, s.command)
}

func (l *lab) holdfast(ctx context.Context, o setup) func(*server) error {
	return func(s *server) error {
		s.dialect, s.recovering, s.profileName = holdfastDialect{}, holdfastDialect{}, o.name
		s.store = filepath.Join(s.dir, "store")
		cores, instances := []int{l.serverCore}, 1
		args := instance.Serve(l.Server, l.Profile != "")
		var env []string
		if o.postgres {
			cores, instances = append(cores, l.loadCore), 2
			err := l.shareCores(s) // PostgreSQL and the mock inherit this
			if err == nil {
				s.store, err = s.postgres(o.settings)
			}
			if err != nil {
				return err
			}
		}
		if o.agent != "" && o.agent != "demo" {
			mock, err := l.mock(ctx, s, o.tls)
			if err != nil {
				return err
			}
			env = append(env, "SSL_CERT_FILE="+s.certificate())
			args = append(args, "--agent", o.agent, "--agent-url", mock+"/"+o.agent)
			if o.agent != "agui" {
				args = append(args, "--model", "paced")
			}
		}
		s.command = instance.Command{Args: append(on(cores...), args...), Env: append(env, "HOLDFAST_STORE="+s.store)}
		for range instances {
			if err := s.serve(ctx, s.command); err != nil {
				return err
			}
		}
		return nil
	}
}

// address gives that of the i-th instance, counting round.
func (s *server) address(i int) netip.AddrPort {
	return netip.MustParseAddrPort(strings.TrimPrefix(s.target(i).URL, "http://"))
}

func (s *server) target(i int) client.Target {
	return client.Target{URL: s.processes[i%len(s.processes)].URL}
}

// usage gives the CPU seconds so far and the resident bytes of some processes. One that has ended counts for nothing.
func usage(pids []int) (seconds, resident float64) {
	for _, pid := range pids {
		if p, err := procfs.NewProc(pid); err == nil {
			stat, _ := p.Stat()
			seconds, resident = seconds+stat.CPUTime(), resident+float64(stat.ResidentMemory())
		}
	}
	return seconds, resident
}

// peak gives the most resident bytes that each of some processes has had, together.
func peak(pids []int) (bytes float64) {
	for _, pid := range pids {
		if p, err := procfs.NewProc(pid); err == nil {
			status, _ := p.NewStatus()
			bytes += float64(status.VmHWM)
		}
	}
	return bytes
}

// rest waits until the server has used next to no CPU for half a second, or for a minute.
func (s *server) rest(ctx context.Context) {
	for range 120 {
		before, _ := usage(s.counted)
		time.Sleep(500 * time.Millisecond)
		if after, _ := usage(s.counted); after-before < 0.045 || ctx.Err() != nil {
			return
		}
	}
}
