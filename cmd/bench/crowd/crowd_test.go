//go:build linux

package crowd

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/require"
)

// read gives a crowd that has read messages, each of them written in two halves, and its error.
func read(t *testing.T, sse bool, want int64, messages ...string) (*Crowd, error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if sse {
			for _, m := range messages {
				for _, half := range []string{"data: " + m[:len(m)/2], m[len(m)/2:] + "\n\n"} {
					fmt.Fprint(w, half)
					w.(http.Flusher).Flush()
				}
			}
			<-r.Context().Done()
			return
		}
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		ctx := conn.CloseRead(r.Context())
		if conn.Ping(ctx) != nil { // returns only once the crowd has answered
			return
		}
		for _, m := range messages {
			if frames, err := conn.Writer(ctx, websocket.MessageText); err == nil {
				fmt.Fprint(frames, m[:len(m)/2])
				fmt.Fprint(frames, m[len(m)/2:])
				frames.Close()
			}
		}
		<-ctx.Done()
	}))
	defer server.Close()
	c, err := New()
	require.NoError(t, err)
	defer c.Close()
	c.Measure(time.UnixMicro(5), time.UnixMicro(7))
	script := Script{Path: "/", SSE: sse, Subprotocol: "any", Want: want, Inspect: func([]byte) (bool, error) { return true, nil }}
	_, err = c.Open(netip.MustParseAddrPort(server.Listener.Addr().String()), script)
	require.NoError(t, err)
	return c, c.Run(t.Context(), time.Now().Add(time.Minute), func() bool { return c.Finished == 1 })
}

func tokens(from, to int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&text, "%d@9 ", i)
	}
	return `{"text":"` + text.String() + `"}`
}

func TestTokensAreFoundHoweverTheyAreCut(t *testing.T) {
	for _, sse := range []bool{false, true} {
		c, err := read(t, sse, 100_000, `{"text":"/stream"}`, tokens(0, 1), tokens(1, 50)+tokens(50, 99), tokens(99, 100_000))
		require.NoError(t, err)
		require.Equal(t, []int{1, 1, 1}, []int{c.Acked, c.Streaming, c.Finished})
	}
}

func TestALostOrRepeatedTokenIsAnError(t *testing.T) {
	for _, next := range []int{1, 3} {
		_, err := read(t, false, 9, tokens(0, 2), tokens(next, 9))
		require.ErrorIs(t, err, ErrOrder)
	}
}

func TestOnlyTokensDueInTheWindowAreTimed(t *testing.T) {
	c, err := read(t, false, 4, `{"text":"0@4 1@5 2@6 3@7 "}`)
	require.NoError(t, err)
	require.EqualValues(t, 2, c.Delay.TotalCount())
}
