package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/require"
)

func TestCancelAndApproveWorkFromAnyConnection(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	socket := server.Dial()
	for runID, cancel := range map[string]func(){
		"socket": func() { require.True(t, *server.Dial().Do(`{"type":"cancel","sessionId":"a"}`).Cancelled) },
		"http": func() {
			_, body := server.Do("POST", "/api/sessions/a/cancel", "")
			require.JSONEq(t, `{"type":"ack","sessionId":"a","runId":"http","cancelled":true}`, body)
		},
	} {
		socket.Events = nil
		socket.Do(promptOf("a", runID, "/stream 100000 50"))
		socket.Until(rtest.Is(protocol.MessageDelta))
		cancel()
		require.Len(t, rtest.All(socket.Until(rtest.Ended(runID)), protocol.RunCancelled), 1)
	}

	socket.Do(promptOf("a", "r3", "/approve"))
	id := rtest.All(socket.Until(rtest.Is(protocol.ApprovalRequested)), protocol.ApprovalRequested)[0].ApprovalID
	_, body := server.Do("POST", "/api/sessions/a/approve", fmt.Sprintf(`{"approvalId":%q,"approved":true}`, id))
	require.JSONEq(t, `{"type":"ack","sessionId":"a","outcome":"approved"}`, body)
	require.Equal(t, "approved", socket.Do(protocol.Frame{Type: "approve", SessionID: "a", ApprovalID: id, Approved: new(false)}).Outcome)
	require.Contains(t, rtest.Text(socket.Until(rtest.Ended("r3"))), "I wrote the file.")

	socket.Do(promptOf("a", "r4", "/fail"))
	socket.Do(promptOf("a", "r5", "/plan"))
	events := socket.Until(rtest.Ended("r5"))
	require.Equal(t, "demo_failure", rtest.All(events, protocol.RunFailed)[0].Code)
	require.Subset(t, rtest.Types(events), []string{"plan.updated", "subagent.started", "subagent.completed", "custom"})
}

func TestABadFrameGetsItsErrorLeavesTheSocketOpenAndAddsNothing(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	socket := server.Dial()
	var vectors []struct {
		Frame json.RawMessage
		Raw   string
		Error *struct{ Code, Field string }
	}
	readJSON(t, "protocol/vectors/frames.json", &vectors)
	for _, v := range vectors {
		if v.Error != nil {
			socket.Send(" \r\n")
			answer := socket.Ask(string(v.Frame) + v.Raw)
			require.EqualValues(t, v.Error.Code, answer.Code, answer.Raw)
			require.Contains(t, answer.Message, v.Error.Field)
		}
	}
	oversize := promptOf("a", "r1", strings.Repeat("x", 1<<20+1))
	require.Equal(t, protocol.TooLarge, socket.Ask(oversize).Code)
	for body, want := range map[string]int{string(protocol.AppendJSON(nil, oversize)): 413, `{"txt":"hi"}`: 400, `text=hi`: 400, ``: 400, `{"text":"hi","sessionId":"b"}`: 400} {
		status, answer := server.Do("POST", "/api/sessions/a/prompt", body)
		require.Equal(t, want, status, answer)
	}
	status, answer := server.Do("GET", "/api/sessions/a/events?afer=3", "")
	require.Equal(t, 400, status)
	require.Contains(t, answer, "afer")
	_, list := server.Do("GET", "/api/sessions", "")
	require.JSONEq(t, `{"sessions":[]}`, list)

	go func() { _ = socket.Write(t.Context(), websocket.MessageText, make([]byte, 8<<20+1)) }()
	require.Equal(t, websocket.StatusMessageTooBig, socket.Closed())
}

func TestAClientThatOffersOnlyAnotherVersionIsToldWhichAreServed(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil)
	both := testkit.Dial(t, server.URL+"/ws", &websocket.DialOptions{Subprotocols: []string{"holdfast.v2", "holdfast.v1"}})
	require.Equal(t, "holdfast.v1", both.Subprotocol())

	conn, resp, err := websocket.Dial(t.Context(), server.URL+"/ws", &websocket.DialOptions{Subprotocols: []string{"holdfast.v2"}}) //nolint:bodyclose // the library owns the body
	require.NoError(t, err)
	require.Equal(t, "1", resp.Header.Get("Holdfast-Protocol"))
	_, frame, err := conn.Read(t.Context())
	require.NoError(t, err)
	require.JSONEq(t, `{"type":"error","code":"unsupported_version","message":"this server speaks only holdfast.v1","retry":false}`, string(frame))
	_, _, err = conn.Read(t.Context())
	require.Equal(t, websocket.StatusProtocolError, websocket.CloseStatus(err))
}

func TestWithNoAuthOnlyThisMachinesOwnRequestsAreServed(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, nil, "--allow-origin", "http://localhost:5173")
	for _, path := range []string{"/ws", "/api/sessions", "/"} {
		for _, header := range [][]string{
			{"Host", "rebound.example"}, {"Origin", "https://other.example"}, {"Origin", "null"}, {"Origin", "http://localhost:3000"},
			{"X-Forwarded-For", "192.0.2.1"}, {"Forwarded", "for=192.0.2.1"}, {"X-Real-IP", "192.0.2.1"},
		} {
			status, _ := server.Do("GET", path, "", header...)
			require.Equal(t, http.StatusForbidden, status, "%s with %s", path, header)
		}
	}
	server.Dial("Origin", server.URL)
	server.Dial("Origin", "http://localhost:5173")
	status, _ := server.Do("GET", "/healthz", "", "Host", "localhost:8080")
	require.Equal(t, http.StatusOK, status)
}

// rawSocket sends a handshake with more bytes right behind it, and reads the response's head.
func rawSocket(t *testing.T, server *testkit.Server, more string) *bufio.Reader {
	conn, err := net.Dial("tcp", strings.TrimPrefix(server.URL, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	_, err = io.WriteString(conn, "GET /ws HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"+more)
	require.NoError(t, err)
	return bufio.NewReader(conn)
}

func TestASilentPeerIsDropped(t *testing.T) {
	t.Parallel()
	_, err := io.ReadAll(rawSocket(t, testkit.Serve(t, nil, "--heartbeat", "50ms"), ""))
	require.NoError(t, err, "the server never closed the socket")
}

func TestFramesThatComeWithTheHandshakeAndOverfillItsBufferAreNotLost(t *testing.T) {
	t.Parallel()
	ping := `{"type":"ping","id":"early"}`
	in := rawSocket(t, testkit.Serve(t, nil), strings.Repeat("\x81"+string([]byte{0x80 | byte(len(ping))})+"\x00\x00\x00\x00"+ping, 40))
	for pongs := 0; pongs < 40; {
		text, err := in.ReadString('}')
		require.NoError(t, err)
		pongs += strings.Count(text, `"early"`)
	}
}
