//go:build unix

package e2e

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

// withBlockedStderr prepares the binary with a standard error that is a full pipe, which nobody reads.
func withBlockedStderr(t *testing.T, args ...string) *exec.Cmd {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	raw, err := w.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		for err == nil {
			_, err = syscall.Write(int(fd), []byte("."))
		}
	}))
	require.ErrorIs(t, err, syscall.EAGAIN)
	cmd := instance.Command{Args: append([]string{testkit.Binary(t)}, args...)}.Cmd()
	cmd.Stderr, cmd.Dir = w, t.TempDir()
	return cmd
}

// startBounded starts a process that is killed with the test, or once it has outlasted the test's patience.
func startBounded(t *testing.T, cmd *exec.Cmd) {
	require.NoError(t, cmd.Start())
	timer := time.AfterFunc(testkit.Patience, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() {
		timer.Stop()
		_ = cmd.Process.Kill()
	})
}

func TestWithStandardErrorBlockedRunsGoOnAndSIGTERMStopsTheServer(t *testing.T) {
	t.Parallel()
	cmd := withBlockedStderr(t, "serve", "--listen", "127.0.0.1:0")
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	startBounded(t, cmd)
	greeting, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)

	socket := testkit.Dial(t, strings.Fields(greeting)[1]+"/ws", nil)
	for i := range 5 {
		runID := fmt.Sprint("r", i)
		socket.Do(promptOf(runID, runID, "/stream 3 0"))
		socket.Until(rtest.Ended(runID))
	}
	require.Equal(t, "pong", socket.Ask(`{"type":"ping"}`).Type)
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, cmd.Wait())
}

func TestWithStandardErrorBlockedAFailureStillEndsTheProcess(t *testing.T) {
	t.Parallel()
	cmd := withBlockedStderr(t, "serve", "--listen", "no port")
	startBounded(t, cmd)
	require.Error(t, cmd.Wait())
	require.Equal(t, 1, cmd.ProcessState.ExitCode())
}
