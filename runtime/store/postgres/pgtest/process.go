package pgtest

import (
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"
)

const patience = time.Minute

// Program gives the path of one of PostgreSQL's programs, or of pgbouncer.
// If it is not installed the test is skipped, or in CI fails.
func Program(t testing.TB, name string) string {
	t.Helper()
	// Debian keeps the servers off the PATH, and Homebrew does so for each version.
	var found []string
	for _, dir := range []string{"/usr/sbin", "/opt/homebrew/opt/postgresql*/bin", "/usr/lib/postgresql/*/bin"} {
		paths, _ := filepath.Glob(filepath.Join(dir, name))
		found = append(found, paths...)
	}
	if len(found) > 0 {
		return slices.Max(found)
	}
	path, err := exec.LookPath(name)
	if err != nil {
		report := t.Skipf
		if os.Getenv("CI") != "" {
			report = t.Fatalf
		}
		report("this test needs %s: install the packages postgresql and pgbouncer (apt-get install, brew install); most tests can use a URL in HOLDFAST_TEST_POSTGRES instead", name)
	}
	return path
}

func skipIfShort(t testing.TB) {
	t.Helper()
	if testing.Testing() && testing.Short() {
		t.Skip("-short leaves out the tests that need PostgreSQL")
	}
}

// process is a server with a directory and a loopback port of its own.
type process struct {
	dir, port string
	args      []string
	uid, gid  int // -1 unless the tests run as root, which both servers refuse to do
	quit      os.Signal
	running   *exec.Cmd
	exited    chan struct{}
}

func newProcess(t testing.TB, quit os.Signal) *process {
	t.Helper()
	skipIfShort(t)
	p := &process{uid: -1, gid: -1, quit: quit, port: freePort(t)}
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		check(t, err)
		p.uid, _ = strconv.Atoi(nobody.Uid)
		p.gid, _ = strconv.Atoi(nobody.Gid)
	}
	var err error
	p.dir, err = os.MkdirTemp("", "pgtest") // t.TempDir lies in one that another user cannot enter
	check(t, err)
	t.Cleanup(func() {
		p.stop()
		if log, _ := os.ReadFile(filepath.Join(p.dir, "log")); t.Failed() && len(log) > 0 {
			t.Logf("the log of the database on port %s ends with:\n%s", p.port, log[max(len(log)-4000, 0):])
		}
		check(t, os.RemoveAll(p.dir))
	})
	check(t, os.Chown(p.dir, p.uid, p.gid))
	return p
}

// Ports are taken in turn, from a place that differs for each test program.
var (
	firstPort  = rand.IntN(portRange)
	portsTaken atomic.Int64
)

const lowestPort, portRange = 10_000, 22_000

// freePort picks one below the range that the system hands out, and none twice, so that no other
// test takes it while its server is down. A standby that was cut off would else find another
// test's primary there, and confirm commits for it.
func freePort(t testing.TB) string {
	t.Helper()
	for tries := 0; ; tries++ {
		port := strconv.Itoa(lowestPort + (firstPort+int(portsTaken.Add(1)))%portRange)
		listener, err := net.Listen("tcp", "127.0.0.1:"+port)
		if err == nil || tries == 100 {
			check(t, err)
			check(t, listener.Close())
			return port
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (p *process) file(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(p.dir, name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	check(t, os.Chown(path, p.uid, p.gid))
	return path
}

func (p *process) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.SysProcAttr = p.dir, p.attributes()
	cmd.Env = []string{"LC_ALL=C", "PATH=" + os.Getenv("PATH")}
	return cmd
}

// run runs a program to its end, as the server's user.
func (p *process) run(t testing.TB, program string, args ...string) {
	t.Helper()
	if out, err := p.command(program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

// start returns once url answers.
func (p *process) start(t testing.TB, url string) {
	t.Helper()
	log, err := os.Create(filepath.Join(p.dir, "log"))
	check(t, err)
	defer func() { _ = log.Close() }()
	cmd, exited := p.command(p.args[0], p.args[1:]...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	check(t, cmd.Start())
	p.running, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	for deadline := time.After(patience); ; {
		if _, err = query(url, "SELECT 1"); err == nil {
			return
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-exited:
		case <-deadline:
		}
		output, _ := os.ReadFile(log.Name())
		t.Fatalf("%s did not start: %v\n%s", p.args[0], err, output)
	}
}

func (p *process) stop() {
	if p.running != nil {
		_ = p.running.Process.Signal(p.quit)
		<-p.exited
		p.running = nil
	}
}
