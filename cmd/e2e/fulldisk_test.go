//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// smallDisk mounts 64 MiB in a namespace of its own, which needs no root and ends with the test.
func smallDisk(t *testing.T) (dir string) {
	dir = t.TempDir()
	cmd := instance.Command{Args: []string{"unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=64m small "$0" && echo && exec cat`, dir}}.Cmd()
	hold, err := cmd.StdinPipe()
	require.NoError(t, err)
	mounted, err := cmd.StdoutPipe()
	require.NoError(t, err)
	if err = cmd.Start(); err == nil {
		t.Cleanup(func() {
			_ = hold.Close()
			_ = cmd.Wait()
		})
		_, err = bufio.NewReader(mounted).ReadByte()
	}
	if err != nil {
		t.Skipf("this user cannot mount a tmpfs with unshare: %v", err)
	}
	return fmt.Sprintf("/proc/%d/root%s", cmd.Process.Pid, dir)
}

// fillDisk makes a file that takes all but some bytes of its disk.
func fillDisk(t *testing.T, path string, spare int64) {
	var disk unix.Statfs_t
	require.NoError(t, unix.Statfs(filepath.Dir(path), &disk))
	require.EqualValues(t, unix.TMPFS_MAGIC, disk.Type)
	require.NoError(t, os.WriteFile(path, make([]byte, max(int64(disk.Bavail)*disk.Bsize-spare, 0)), 0o600))
}

// writeUntilFull sends prompts beside a stream until the server stops. It gives the
// socket, which holds all that was shown, and the texts that were acknowledged, by session.
func writeUntilFull(t *testing.T, server *testkit.Server, cause string) (*testkit.Socket, map[string]string) {
	socket, acked, random := server.Dial(), map[string]string{}, rand.NewChaCha8([32]byte{})
	socket.Do(promptOf("stream", "r1", "/stream 1000000 1000"))
	socket.Until(rtest.Is(protocol.MessageDelta))
	for i, err := 0, error(nil); err == nil; i++ {
		require.Less(t, i, 2000, "the disk never filled")
		noise := make([]byte, 20_000)
		_, _ = random.Read(noise)
		prompt := promptOf(fmt.Sprint("s", i), "r1", fmt.Sprintf("/stream 1 0 %x", noise))
		_ = socket.Write(t.Context(), websocket.MessageText, protocol.AppendJSON(nil, prompt)) // the read tells
		var frame testkit.Frame
		for frame.Type = "events"; err == nil && frame.Type == "events"; {
			frame, err = socket.Receive()
		}
		if frame.Type == "ack" {
			acked[prompt.SessionID] = prompt.Text
		}
	}
	select {
	case <-server.Exited:
	case <-time.After(testkit.Patience):
		t.Fatal("the server goes on after a failed write")
	}
	require.ErrorContains(t, server.Failure(), cause)
	require.ErrorContains(t, server.Failure(), "free space")
	require.NotEmpty(t, acked)
	return socket, acked
}

func requireWhole(t *testing.T, server *testkit.Server, shown *testkit.Socket, acked map[string]string) {
	server.Start()
	server.Dial().Do(`{"type":"cancel","sessionId":"stream"}`)
	logs := map[string][]protocol.Event{}
	logOf := func(id string) []protocol.Event {
		if logs[id] == nil {
			logs[id] = replayUntil(t, server, id, rtest.Ended("r1"))
		}
		return logs[id]
	}
	for id, text := range acked {
		require.Equal(t, text, rtest.All(logOf(id), protocol.MessageUser)[0].Text)
		require.Len(t, rtest.All(logOf(id), protocol.RunCompleted), 1)
	}
	for _, event := range shown.Events {
		require.Equal(t, event, logOf(event.SessionID)[event.Seq])
	}
	socket := server.Dial()
	socket.Until(rtest.Ended(socket.Do(promptOf("stream", "r2", "/stream 1 0")).RunID))
	t.Logf("%d prompts were acknowledged and %d events shown", len(acked), len(shown.Events))
}

func TestOnAFullDiskNothingUnstoredIsAcknowledgedOrShown(t *testing.T) {
	t.Parallel()
	// With little room the write-ahead log meets the end of the disk, and with more a flush may.
	for _, room := range []int64{300 << 10, 6 << 20} {
		t.Run(fmt.Sprint("tmpfs with ", room), func(t *testing.T) {
			dir := smallDisk(t)
			server := testkit.Serve(t, nil, "--store", filepath.Join(dir, "store"))
			fillDisk(t, filepath.Join(dir, "ballast"), room)
			shown, acked := writeUntilFull(t, server, "no space left")

			// A supervisor starts it again before there is room.
			fillDisk(t, filepath.Join(dir, "rest"), 0)
			_, stderr, exitCode := testkit.Run(t, nil, "serve", "--listen", "127.0.0.1:0", "--store", server.Store, "--log-level", "error")
			require.Equal(t, 1, exitCode, stderr)
			require.Contains(t, stderr, "no space left")
			require.Equal(t, 1, strings.Count(stderr, "\n"), stderr)

			require.NoError(t, os.Remove(filepath.Join(dir, "ballast")))
			requireWhole(t, server, shown, acked)
		})
	}
	t.Run("limit on file size", func(t *testing.T) {
		server := testkit.Serve(t, nil)
		require.NoError(t, unix.Prlimit(server.PID, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 500_000, Max: 500_000}, nil))
		shown, acked := writeUntilFull(t, server, "file too large")
		requireWhole(t, server, shown, acked)
	})
}
