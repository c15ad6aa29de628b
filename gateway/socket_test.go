package gateway_test

import (
	"fmt"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestSocketsThatEndInAnyWayLeaveNoGoroutine(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
	rt := runtimetest.Start(t, runtime.Config{Agent: demo.Agent{}, Tools: demo.Tools()})
	gw, err := gateway.New(gateway.Config{Runtime: rt})
	require.NoError(t, err)
	server := httptest.NewServer(gw)
	defer server.Close()

	var clients sync.WaitGroup
	for i := range 30 {
		conn, _, err := websocket.Dial(t.Context(), server.URL+"/ws", nil) //nolint:bodyclose // the library owns the body
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.CloseNow() })
		conn.SetReadLimit(-1)
		session := fmt.Sprint("s", i%4)
		for _, frame := range []protocol.Frame{
			{Type: protocol.Prompt, SessionID: session, RunID: "r1", Text: "/stream 1000000 2000"},
			{Type: protocol.Resume, SessionID: session}, {Type: protocol.Ping},
		} {
			require.NoError(t, conn.Write(t.Context(), websocket.MessageText, protocol.AppendJSON(nil, frame)))
		}
		switch i % 4 {
		case 0:
			_ = conn.CloseNow()
		case 1:
			clients.Go(func() { _ = conn.Close(websocket.StatusNormalClosure, "") })
		case 2: // reads nothing
		case 3:
			clients.Go(func() {
				var err error
				for err == nil {
					_, _, err = conn.Read(t.Context())
				}
				assert.EqualValues(t, protocol.CloseRestart, websocket.CloseStatus(err))
			})
		}
	}
	runtimetest.Session{T: t, Runtime: rt, Key: runtime.Key{Space: "local", ID: "s3"}}.Until(func(e protocol.Event) bool { return e.Seq == 30 })
	rt.Close()
	gw.Close()
	clients.Wait()
}
