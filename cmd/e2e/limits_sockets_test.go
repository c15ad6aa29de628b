//go:build linux

package e2e

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func sendRaw(t testing.TB, server *testkit.Server, text string) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(server.URL, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	_, err = io.WriteString(conn, text)
	require.NoError(t, err)
	return conn
}

func statusOn(t *testing.T, conn net.Conn) int {
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // the connection is closed with the test
	require.NoError(t, err)
	return resp.StatusCode
}

func requireHungUp(t *testing.T, conn net.Conn) {
	_, err := io.Copy(io.Discard, conn)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func writeUntilError(conn net.Conn, text string) {
	for data, err := []byte(text), error(nil); err == nil; {
		_, err = conn.Write(data)
	}
}

// clientFrame is a WebSocket frame whose mask changes nothing.
func clientFrame(first byte, payload string) string {
	head := []byte{first, 0x80 | byte(len(payload))}
	if len(payload) > 125 {
		head = binary.BigEndian.AppendUint64([]byte{first, 0xff}, uint64(len(payload)))
	}
	return string(append(head, 0, 0, 0, 0)) + payload
}

func upgradeWith(auth []string) string {
	return "GET /ws HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n" +
		"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n" + strings.Join(auth, ": ") + "\r\n\r\n"
}

func TestSocketsStopAtTheirLimitsAndRecover(t *testing.T) {
	t.Parallel()
	server := capped(t, serveWithAuth(t, "--max-sockets", "110", "--max-anonymous-sockets", "5", "--auth-timeout", "1h"))
	alice, bob := asUser(t, "alice"), asUser(t, "bob")
	refuse := func(n int, auth ...string) {
		for range n {
			require.Equal(t, http.StatusTooManyRequests, handshake(t, server, auth...))
		}
	}
	stream := server.Stream("/api/sessions/a/events", alice...)
	for range 99 {
		server.Dial(alice...)
	}
	refuse(500, alice...)
	status, _ := server.Do("GET", "/api/sessions/a/events", "", alice...)
	require.Equal(t, http.StatusTooManyRequests, status)
	status, _ = server.Do("POST", "/api/sessions/a/cancel", "", alice...)
	require.Equal(t, http.StatusOK, status, "commands need no socket")

	var anonymous []*testkit.Socket
	for range 5 {
		anonymous = append(anonymous, server.Dial())
	}
	refuse(50)
	for range 5 {
		server.Dial(bob...)
	}
	refuse(50, bob...)

	require.Equal(t, protocol.RateLimited, codeOf(anonymous[0].Ask(authOf(tokenOf(t, gateway.Principal{Sub: "alice"}))).Raw))
	require.Equal(t, websocket.StatusTryAgainLater, anonymous[0].Closed())
	require.NoError(t, stream.Close())
	require.Eventually(t, func() bool { return handshake(t, server, alice...) == http.StatusSwitchingProtocols }, testkit.Patience, 10*time.Millisecond)
}

func TestStrangersWhoHoldConnectionsCannotKeepUsersOut(t *testing.T) {
	t.Parallel()
	server := capped(t, serveWithAuth(t, "--max-anonymous-sockets", "5", "--auth-timeout", "20s", "--max-idle-connections", "20", "--header-timeout", "1h"))
	user := server.Dial()
	user.Do(authOf(tokenOf(t, gateway.Principal{Sub: "alice"})))
	var strangers []*testkit.Socket
	for range 5 {
		strangers = append(strangers, server.Dial())
	}
	require.Eventually(t, func() bool { return handshake(t, server) == http.StatusSwitchingProtocols }, testkit.Patience, 50*time.Millisecond)
	require.Equal(t, websocket.StatusCode(-1), strangers[0].Closed(), "the oldest made way, well before its time was up")
	strangers[4].Do(authOf(tokenOf(t, gateway.Principal{Sub: "slow"})))

	var idle []net.Conn
	for range 80 {
		idle = append(idle, sendRaw(t, server, "GET /healthz HTTP/1.1\r\n"))
	}
	for _, conn := range idle[:60] {
		requireHungUp(t, conn)
	}
	_, err := io.WriteString(idle[60], "Host: localhost\r\n\r\n")
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, statusOn(t, idle[60]))
	requireServed(t, server)
	user.Do(resumeOf("a", -1))
}

func TestWhatIsNeverFinishedIsCutOff(t *testing.T) {
	t.Parallel()
	// Each server has only the short time-outs that its connections are meant to meet.
	headers := testkit.Serve(t, nil, "--header-timeout", "1s")
	server := serveWithAuth(t, "--header-timeout", "1h", "--auth-timeout", "1s", "--body-timeout", "1s", "--heartbeat", "1h")
	alice := asUser(t, "alice")
	const post = "POST /api/sessions/a/prompt HTTP/1.1\r\nHost: localhost\r\nContent-Length: 12\r\n"
	authorized := post + strings.Join(alice, ": ") + "\r\n\r\n"

	silent := server.Dial()
	unfinished := []net.Conn{
		sendRaw(t, headers, ""), sendRaw(t, headers, post), sendRaw(t, server, post+"\r\n"), sendRaw(t, server, authorized+`{"text":"x"`),
		sendRaw(t, server, "GET /healthz HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\n"),
		sendRaw(t, server, upgradeWith(alice)+"\x81\xfe\xff\xff\x00\x00\x00\x00"+strings.Repeat(" ", 0xfff0)),
	}
	require.Equal(t, websocket.StatusCode(protocol.CloseUnauthorized), silent.Closed())
	for _, conn := range unfinished {
		requireHungUp(t, conn)
	}
	require.Zero(t, *server.Dial(alice...).Do(promptOf("a", "r1", "/stream 1 0")).Seq, "a body that was cut off took effect")
}

func TestAUserWhoLeavesFramesAndBodiesUnfinishedHoldsLittleMemory(t *testing.T) {
	t.Parallel()
	server, alice := capped(t, serveWithAuth(t, "--max-bytes-per-second", "100000000")), asUser(t, "alice")
	most := make([]byte, 7<<20)
	frame := upgradeWith(alice) + "\x81\xff\x00\x00\x00\x00\x00\x80\x00\x00\x00\x00\x00\x00"
	body := "POST /api/sessions/a/prompt HTTP/1.1\r\nHost: localhost\r\nContent-Length: 8000000\r\n" + strings.Join(alice, ": ") + "\r\n\r\n"
	var writers sync.WaitGroup
	t.Cleanup(writers.Wait)
	var taken atomic.Int32
	for i := range 300 {
		conn := sendRaw(t, server, []string{frame, body, body}[i%3])
		_ = conn.(*net.TCPConn).SetWriteBuffer(16 << 10)
		writers.Go(func() {
			if _, err := conn.Write(most); err == nil {
				taken.Add(1)
			}
		})
	}
	require.Eventually(t, func() bool {
		if taken.Load() < 4 {
			return false
		}
		status, _ := server.Do("GET", "/api/sessions", "", alice...)
		return status == http.StatusTooManyRequests // 200 requests are open
	}, testkit.Patience, 200*time.Millisecond)
	requireServed(t, server)
	server.Dial(asUser(t, "bob")...).Do(promptOf("a", "r1", strings.Repeat("x", 1<<20)))
	require.EqualValues(t, 4, taken.Load())
}

func TestFloodsThatAreNoCommandsAreReadOnlyAtTheUsersRate(t *testing.T) {
	t.Parallel()
	const rate = 4096
	server := capped(t, serveWithAuth(t, "--max-bytes-per-second", fmt.Sprint(rate)))
	floods := map[string]string{
		"pings": clientFrame(0x81, `{"type":"ping"}`), "bad frames": clientFrame(0x81, `{`), "leaves": clientFrame(0x81, `{"type":"leave","sessionId":"a"}`),
		"blank lines": clientFrame(0x81, "\n"), "control pings": clientFrame(0x89, ""), "empty fragments": clientFrame(0x00, ""),
	}
	start, before := time.Now(), bytesReadBy(t, server)
	var flooders sync.WaitGroup
	for name, frame := range floods {
		for _, auth := range [][]string{asUser(t, name), {"Anonymous", "yes"}} {
			opening := upgradeWith(auth)
			if name == "empty fragments" {
				opening += clientFrame(0x01, "")
			}
			conn := sendRaw(t, server, opening)
			_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
			flooders.Go(func() { _, _ = io.Copy(io.Discard, conn) })
			flooders.Go(func() { writeUntilError(conn, strings.Repeat(frame, 1000)) })
		}
	}
	requireServed(t, server)
	flooders.Wait()
	// An anonymous socket's rate is twice that of these users.
	allowed := float64(len(floods)) * 3 * rate * (20 + time.Since(start).Seconds())
	read := bytesReadBy(t, server) - before
	require.Greater(t, read, 20*rate)
	require.Less(t, float64(read), allowed)
}

func bytesReadBy(t *testing.T, server *testkit.Server) (n int) {
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", server.PID))
	require.NoError(t, err)
	_, err = fmt.Sscanf(string(counts), "rchar: %d", &n)
	require.NoError(t, err)
	return n
}

func TestAThousandStalledReadersKeepMemoryFlatAndHoldUpNobody(t *testing.T) {
	t.Parallel()
	const readers, tokens = 1000, 200_000 // 5 MB a run
	server := testkit.Serve(t, nil, "--metrics-listen", "127.0.0.1:0", "--heartbeat", "1h")
	for i := range readers {
		request := upgradeWith([]string{"Reader", "stalled"}) + clientFrame(0x81, `{"type":"resume","sessionId":"a"}`)
		if i%4 == 0 {
			request = "GET /api/sessions/a/events HTTP/1.1\r\nHost: localhost\r\n\r\n"
		}
		_ = sendRaw(t, server, request).(*net.TCPConn).SetReadBuffer(4096)
	}
	require.Eventually(t, func() bool { return metricsOf(t, server)["holdfast_resumes_total"] == readers }, testkit.Patience, 20*time.Millisecond)

	healthy := server.Dial()
	heapAfter := func(runs int) float64 {
		for range runs {
			healthy.Events = nil
			events := healthy.Until(rtest.Ended(healthy.Do(promptOf("a", "", fmt.Sprint("/stream ", tokens, " 0"))).RunID))
			require.Equal(t, tokens, strings.Count(rtest.Text(events), "@"))
		}
		for range 2 { // the second collection empties the pools
			fetchPrivate(t, server, "/debug/pprof/heap?gc=1")
		}
		return metricsOf(t, server)["go_memstats_heap_alloc_bytes"]
	}
	// One run fills the kernel's buffers. A queue for each reader would then grow by
	// gigabytes. What does grow is the store's cache, up to its bound.
	early, late := heapAfter(1), heapAfter(3)
	t.Logf("live heap: %.0f MiB after one run, %.0f MiB after four", early/(1<<20), late/(1<<20))
	require.Less(t, late, early+96<<20)
	require.Less(t, late, float64(readers*2*protocol.EventsFrameBytes))
	metrics := metricsOf(t, server)
	require.EqualValues(t, readers+1, metrics[`holdfast_sockets{transport="websocket"}`]+metrics[`holdfast_sockets{transport="sse"}`])
}

func TestAClientsCloseIsAnsweredEvenWhileEventsAreBeingWritten(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	for i := range 200 {
		socket := server.Dial()
		socket.Until(rtest.Ended(socket.Do(promptOf(fmt.Sprint("s", i), "r1", "/stream 3 0")).RunID))
		socket.Send(resumeOf("s0", -1))
		require.NoError(t, socket.Close(websocket.StatusNormalClosure, ""), "socket %d", i)
	}
}
