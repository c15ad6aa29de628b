package wire

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/require"
)

func TestAWireFramesMessagesOfEachSizeAndNoneAfterAClose(t *testing.T) {
	sizes := []int{0, 125, 126, 65535, 65536}
	after := make(chan []byte, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var link Conn
		if err := link.Accept(w, r, nil, func(int, int) {}); err != nil {
			t.Error(err)
			return
		}
		for _, size := range sizes {
			link.AddText([]byte(strings.Repeat("a", size)))
		}
		_ = link.Uncork()
		link.Close(websocket.StatusNormalClosure, "")
		link.AddText([]byte("late"))
		after <- *link.transport.gatheredLocked()
	}))
	defer server.Close()
	conn, _, err := websocket.Dial(t.Context(), server.URL, nil) //nolint:bodyclose // the library owns the body
	require.NoError(t, err)
	conn.SetReadLimit(-1)
	for _, size := range sizes {
		kind, message, err := conn.Reader(t.Context())
		require.NoError(t, err)
		n, err := io.Copy(io.Discard, message)
		require.NoError(t, err)
		require.Equal(t, websocket.MessageText, kind)
		require.EqualValues(t, size, n)
	}
	_, _, err = conn.Read(t.Context())
	require.Equal(t, websocket.StatusNormalClosure, websocket.CloseStatus(err))
	require.Empty(t, <-after)
}
