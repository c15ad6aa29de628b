//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

type options struct {
	Server  string `type:"existingfile" help:"The holdfast binary. The default is to build it."`
	Dir     string `type:"existingdir" default:"/var/tmp" help:"A directory on the disk to measure."`
	Profile string `type:"path" placeholder:"DIR" help:"Write CPU profiles of Holdfast here, one for each row or mode. It costs a little speed."`
	Node    string `type:"path" default:"node" placeholder:"DIR" help:"The directory cmd/bench/node, with its packages installed."`
}

// lab is the machine as the benchmark has divided it.
type lab struct {
	options
	self, work           string // this program, and the directory that it removes at its end
	serverCore, loadCore int
}

func newLab(ctx context.Context, o options) (*lab, error) {
	l := &lab{options: o}
	var allowed unix.CPUSet
	var disk unix.Statfs_t
	if err := errors.Join(unix.SchedGetaffinity(0, &allowed), unix.Statfs(o.Dir, &disk)); err != nil {
		return nil, err
	}
	if allowed.Count() < 2 {
		return nil, errors.New("the benchmark needs two cores")
	}
	if disk.Type == unix.TMPFS_MAGIC {
		return nil, fmt.Errorf("%s is in memory, where a sync costs nothing; pass a real disk as --dir", o.Dir)
	}
	for !allowed.IsSet(l.serverCore) {
		l.serverCore++
	}
	for l.loadCore = l.serverCore + 1; !allowed.IsSet(l.loadCore); {
		l.loadCore++
	}
	var err error
	if l.self, err = os.Executable(); err != nil {
		return nil, err
	}
	if l.work, err = os.MkdirTemp(o.Dir, "holdfast-bench-"); err != nil {
		return nil, err
	}
	if l.Server == "" {
		l.Server = filepath.Join(l.work, "holdfast")
		build := exec.CommandContext(ctx, "go", "build", "-C", "../..", "-o", l.Server, "./cmd/holdfast")
		build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
		if err := build.Run(); err != nil {
			return l, fmt.Errorf("build holdfast (run from cmd/bench, or pass --server): %w", err)
		}
	}
	goruntime.GOMAXPROCS(2) // so that no goroutine waits for the crowd's
	// PostgreSQL's files go to the temporary directory.
	return l, errors.Join(os.Setenv("TMPDIR", o.Dir), pinSelf(l.loadCore))
}

func (l *lab) close() { os.RemoveAll(l.work) }

// pinSelf moves each thread of this process to some cores. New threads inherit that.
func pinSelf(cores ...int) error {
	var set unix.CPUSet
	for _, core := range cores {
		set.Set(core)
	}
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		if failed := unix.SchedSetaffinity(id, &set); !errors.Is(failed, unix.ESRCH) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

// on gives the start of a command line that confines its program to some cores.
func on(cores ...int) []string {
	list := strconv.Itoa(cores[0])
	for _, core := range cores[1:] {
		list += "," + strconv.Itoa(core)
	}
	return []string{"taskset", "-c", list}
}

// profile starts a CPU profile of s, if one is wanted, and gives the function that waits for it.
func (l *lab) profile(ctx context.Context, s *server, d time.Duration) (wait func()) {
	if l.Profile == "" || s.profileName == "" {
		return func() {}
	}
	done := make(chan error)
	go func() {
		url := fmt.Sprintf("%s/debug/pprof/profile?seconds=%.0f", s.processes[0].Metrics, max(d.Seconds(), 1))
		done <- download(ctx, url, filepath.Join(l.Profile, s.profileName+".pprof"))
	}()
	return func() {
		if err := <-done; err != nil {
			note("no profile: %v", err)
		}
	}
}

func download(ctx context.Context, url, path string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	data, err := io.ReadAll(res.Body)
	if err != nil || res.StatusCode != http.StatusOK {
		return errors.Join(err, fmt.Errorf("%s: %.200s", res.Status, data))
	}
	return save(path, data)
}

func save(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

// note shows progress, apart from the results.
func note(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
