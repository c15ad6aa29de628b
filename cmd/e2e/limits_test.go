//go:build linux

package e2e

import (
	"debug/buildinfo"
	"fmt"
	"net/http"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const (
	// limitsMemory is far less than a server would need that held what these tests send.
	limitsMemory = 512 << 20
	endless      = "/stream 100000 1"
)

// capped has the kernel refuse the server more than limitsMemory, which would end it. testkit caps each wait.
func capped(t *testing.T, server *testkit.Server) *testkit.Server {
	build, err := buildinfo.ReadFile(testkit.Binary(t))
	require.NoError(t, err)
	if slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return server // most of that build's memory is the race detector's
	}
	require.NoError(t, unix.Prlimit(server.PID, unix.RLIMIT_DATA, &unix.Rlimit{Cur: limitsMemory, Max: limitsMemory}, nil))
	t.Cleanup(func() {
		t.Logf("peak memory: %d MiB", memoryOf(t, server, "VmHWM")>>20)
	})
	return server
}

func memoryOf(t *testing.T, server *testkit.Server, field string) (size int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", server.PID))
	require.NoError(t, err, "the server has ended")
	_, rest, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(rest, &size)
	require.NoError(t, err)
	return size << 10
}

// requireServed runs a prompt to its end, as a user who takes no other part in the test.
func requireServed(t *testing.T, server *testkit.Server) {
	socket := server.Dial()
	socket.Do(authOf(tokenOf(t, gateway.Principal{Sub: "bystander"})))
	socket.Until(rtest.Ended(socket.Do(promptOf("a", "", "/stream 3 0")).RunID))
	require.NoError(t, socket.Close(websocket.StatusNormalClosure, ""))
}

// tally sends n frames without waiting, and counts their answers by error code, with "" for the others.
func tally(socket *testkit.Socket, n int, frame func(i int) any) map[protocol.Code]int {
	codes := map[protocol.Code]int{}
	for sent := 0; sent < n; {
		from := sent
		for ; sent < min(from+200, n); sent++ {
			socket.Send(frame(sent))
		}
		for range sent - from {
			codes[codeOf(socket.Answer().Raw)]++
		}
	}
	return codes
}

func TestSizesAtTheirLimitPassAndLargerOnesStoreNothing(t *testing.T) {
	t.Parallel()
	server, alice := capped(t, serveWithAuth(t, "--max-bytes-per-second", "50000000")), asUser(t, "alice")
	socket := server.Dial(alice...)
	limits := socket.Hello.Limits
	for name, c := range map[string]struct {
		limit, far int
		fields     func(n int) string
	}{
		"prompt":  {limits.PromptBytes, 7 << 20, func(n int) string { return `"text":"` + strings.Repeat("x", n) + `"` }},
		"context": {limits.ContextBytes, 7 << 20, func(n int) string { return `"text":"x","context":"` + strings.Repeat("x", n-2) + `"` }},
		"depth":   {limits.JSONDepth, 3 << 20, func(n int) string { return `"text":"x","context":` + strings.Repeat("[", n) + strings.Repeat("]", n) }},
	} {
		for _, n := range []int{c.far, c.limit + 1, c.limit} {
			answer := socket.Ask(`{"type":"prompt","sessionId":"` + name + `",` + c.fields(n) + `}`)
			_, body := server.Do("POST", "/api/sessions/"+name+"/prompt", `{`+c.fields(n)+`}`, alice...)
			want := protocol.TooLarge
			if n == c.limit {
				want = ""
				require.Zero(t, *answer.Seq, "a refused %s was stored", name)
			}
			require.Equal(t, []protocol.Code{want, want}, []protocol.Code{codeOf(answer.Raw), codeOf(body)}, "%s of %d", name, n)
		}
	}

	padded := func(size int) string { return `{"type":"ping"` + strings.Repeat(" ", size-15) + `}` }
	for limit, auth := range map[int][]string{limits.FrameBytes: alice, protocol.AnonymousFrameBytes: nil} {
		socket := server.Dial(auth...) // only now, since an anonymous one has little time
		require.Equal(t, "pong", socket.Ask(padded(limit)).Type)
		go func() {
			frame, err := socket.Writer(t.Context(), websocket.MessageText)
			for chunk, sent := make([]byte, 1<<20), 0; err == nil && sent < 2*limitsMemory; sent += len(chunk) {
				_, err = frame.Write(chunk)
			}
		}()
		// The server hangs up on unread bytes, so a reset may overtake its close frame.
		require.Contains(t, []websocket.StatusCode{websocket.StatusMessageTooBig, -1}, socket.Closed())
	}
	justOver := server.Dial()
	justOver.Send(padded(protocol.AnonymousFrameBytes + 1))
	require.Equal(t, websocket.StatusMessageTooBig, justOver.Closed())

	status, _ := server.Do("POST", "/api/sessions/a/cancel", strings.Repeat(" ", limits.FrameBytes), alice...)
	require.Equal(t, http.StatusOK, status)
	head := "POST /api/sessions/a/prompt HTTP/1.1\r\nHost: localhost\r\nAuthorization: " + alice[1] + "\r\n"
	require.Equal(t, http.StatusRequestEntityTooLarge, statusOn(t, sendRaw(t, server, head+"Content-Length: 10000000000\r\n\r\n")))
	chunked := head + "Transfer-Encoding: chunked\r\n\r\nffffffff\r\n" + strings.Repeat(" ", limits.FrameBytes+1)
	require.Equal(t, http.StatusRequestEntityTooLarge, statusOn(t, sendRaw(t, server, chunked)))
	status, _ = server.Do("GET", "/healthz", "", "Padding", strings.Repeat("x", 60<<10))
	require.Equal(t, http.StatusOK, status)
	require.Equal(t, http.StatusRequestHeaderFieldsTooLarge, statusOn(t, sendRaw(t, server, head+"Padding: "+strings.Repeat("x", 80<<10))))
	requireServed(t, server)
}

func TestCountsStopAtTheirLimitAndRecover(t *testing.T) {
	t.Parallel()
	server := capped(t, serveWithAuth(t, "--max-runs", "60", "--max-commands-per-second", "1000"))
	alice, bob := server.Dial(asUser(t, "alice")...), server.Dial(asUser(t, "bob")...)
	run := func(i int) any { return promptOf(fmt.Sprint("s", i), "r1", endless) }

	require.Equal(t, map[protocol.Code]int{"": 50, protocol.RateLimited: 450}, tally(alice, 500, run), "runs of a user")
	_, list := server.Do("GET", "/api/sessions?limit=1000", "", asUser(t, "alice")...)
	require.Equal(t, 50, strings.Count(list, `"sessionId"`))
	requireServed(t, server)
	require.True(t, *alice.Do(run(0)).Duplicate, "a prompt that is sent again needs no room")
	require.Equal(t, map[protocol.Code]int{"": 10, protocol.RateLimited: 490}, tally(bob, 500, run), "runs in all")
	alice.Do(`{"type":"cancel","sessionId":"s0"}`)
	bob.Do(run(999))

	queue := func(i int) any { return promptOf("s1", fmt.Sprint("q", i), "hello") }
	require.Equal(t, map[protocol.Code]int{"": 32, protocol.Busy: 288}, tally(alice, 320, queue), "queued prompts")

	dashboard := server.Dial(asUser(t, "carol")...)
	resume := func(i int) any { return resumeOf(fmt.Sprint("s", i), -1) }
	require.Equal(t, map[protocol.Code]int{"": 1000, protocol.TooLarge: 4000}, tally(dashboard, 5000, resume), "sessions of a socket")
	dashboard.Do(resume(0))
	dashboard.Do(`{"type":"leave","sessionId":"s0"}`)
	dashboard.Do(resume(1000))
}

func TestCommandsPastTheRateAreRefusedForThatUserAlone(t *testing.T) {
	t.Parallel()
	server := capped(t, serveWithAuth(t))
	first, second := server.Dial(asUser(t, "alice")...), server.Dial(asUser(t, "alice")...)
	read := func(int) any { return `{"type":"history","sessionId":"a","before":1}` }
	start := time.Now()
	require.Equal(t, map[protocol.Code]int{"": 2000}, tally(first, 2000, read))
	codes := tally(second, 8000, read)
	require.LessOrEqual(t, float64(codes[""]), 100*time.Since(start).Seconds())
	require.Equal(t, 8000, codes[""]+codes[protocol.RateLimited])
	requireServed(t, server)
	require.Eventually(t, func() bool { return first.Ask(read(0)).Error == nil }, testkit.Patience, 20*time.Millisecond)

	slow := serveWithAuth(t, "--max-commands-per-second", "1")
	require.Eventually(t, func() bool {
		status, _ := slow.Do("GET", "/api/sessions", "", asUser(t, "alice")...)
		return status == http.StatusTooManyRequests
	}, testkit.Patience, time.Millisecond)
}

func TestTheOneUserOfAServerWithNoAuthIsNotThrottled(t *testing.T) {
	t.Parallel()
	server := capped(t, testkit.Serve(t, nil, "--max-commands-per-second", "1", "--max-bytes-per-second", "1", "--max-sockets-per-user", "1", "--max-runs-per-user", "1"))
	for range 10 {
		server.Dial()
		server.Stream("/api/sessions/a/events")
	}
	require.Equal(t, map[protocol.Code]int{"": 200}, tally(server.Dial(), 200, func(i int) any { return promptOf(fmt.Sprint("s", i), "r1", endless) }))
}

func TestRunsStopAtTheirLimitsOfStepsTimeAndOutput(t *testing.T) {
	t.Parallel()
	play := func(text string, flags ...string) []protocol.Event {
		socket := capped(t, testkit.Serve(t, nil, flags...)).Dial()
		socket.Do(promptOf("a", "r1", text))
		return socket.Until(rtest.Ended("r1"))
	}
	// The demo's usual answer takes two steps.
	events := play("hello", "--max-steps", "2", "--max-tool-output-bytes", "20")
	require.Len(t, rtest.All(events, protocol.RunCompleted), 1)
	require.True(t, rtest.All(events, protocol.ToolResult)[0].Truncated)
	events = play("hello", "--max-steps", "1")
	require.Len(t, rtest.All(events, protocol.RunFailed), 1)
	require.False(t, rtest.All(events, protocol.ToolResult)[0].Truncated)
	require.Equal(t, "timeout", rtest.All(play(endless, "--step-timeout", "100ms"), protocol.RunFailed)[0].Code)
	require.Equal(t, "expired", rtest.All(play("/approve", "--approval-timeout", "100ms"), protocol.ApprovalResolved)[0].Outcome)
}
