package wire

// Each test here pins a behaviour of coder/websocket that this package needs and that the library does not promise.

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/require"
)

// upgrade is a ResponseWriter that notes what the library does with it and with its connection.
type upgrade struct {
	*httptest.ResponseRecorder
	net.Conn
	in *bufio.Reader
	// atHijack is the header as it stood when the library took the connection.
	atHijack http.Header
	writes   []string
	closed   bool
}

func (u *upgrade) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	u.atHijack = u.Header().Clone()
	return u, bufio.NewReadWriter(u.in, bufio.NewWriterSize(u, libraryBufferBytes)), nil
}

func (u *upgrade) Write(p []byte) (int, error) {
	u.writes = append(u.writes, string(p))
	return len(p), nil
}

func (u *upgrade) Close() error {
	u.closed = true
	return u.Conn.Close()
}

func handshakeRequest() *http.Request {
	r := httptest.NewRequest(http.MethodGet, Path, nil)
	r.Header = http.Header{
		"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {"AAAAAAAAAAAAAAAAAAAAAA=="},
		"Sec-Websocket-Extensions": {"permessage-deflate"}, "Sec-Websocket-Protocol": {"a, b"},
	}
	return r
}

// acceptBare runs the library alone, over a connection on which the peer sends frames and then nothing.
func acceptBare(t *testing.T, frames ...string) (*websocket.Conn, *upgrade) {
	server, peer := net.Pipe()
	u := &upgrade{ResponseRecorder: httptest.NewRecorder(), Conn: server}
	u.in = bufio.NewReaderSize(u, libraryBufferBytes)
	ws, err := websocket.Accept(u, handshakeRequest(), &websocket.AcceptOptions{Subprotocols: []string{"b", "a"}})
	require.NoError(t, err)
	if len(frames) > 0 {
		go func() { _, _ = io.WriteString(peer, strings.Join(frames, "")) }()
	}
	t.Cleanup(func() { _ = ws.CloseNow() })
	return ws, u
}

// masked gives a client's frame of up to 125 bytes, with a mask of zeros.
func masked(first byte, payload string) string {
	return string([]byte{first, 0x80 | byte(len(payload)), 0, 0, 0, 0}) + payload
}

func TestTheLibrarySetsTheWholeAnswerBeforeItHijacksAndWritesNoneOfIt(t *testing.T) {
	_, u := acceptBare(t)
	require.Equal(t, http.StatusSwitchingProtocols, u.Code)
	require.Equal(t, u.Header(), u.atHijack)
	require.NotEmpty(t, u.atHijack.Get("Sec-WebSocket-Accept"))
	require.Empty(t, u.writes)
}

func TestTheLibraryAgreesToNoExtensionAndPrefersOurFirstSubprotocol(t *testing.T) {
	_, u := acceptBare(t)
	require.Empty(t, u.atHijack.Get("Sec-WebSocket-Extensions"))
	require.Equal(t, "b", u.atHijack.Get("Sec-WebSocket-Protocol"))
}

func TestTheLibraryReadsThroughOurBufferAndNoFurtherThanAMessage(t *testing.T) {
	pong := masked(0x8a, "")
	ws, u := acceptBare(t, masked(textFrame, "one"), pong, masked(textFrame, "two"))
	_, message, err := ws.Read(t.Context())
	require.NoError(t, err)
	require.Equal(t, "one", string(message))

	next, err := u.in.Peek(pongBytes)
	require.NoError(t, err)
	require.Equal(t, pong, string(next))
	_, _ = u.in.Discard(pongBytes)
	_, message, err = ws.Read(t.Context())
	require.NoError(t, err)
	require.Equal(t, "two", string(message))
}

func TestTheLibraryReadsOnlyWhenAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ws, u := acceptBare(t, masked(0x89, ""), masked(textFrame, "one"))
		synctest.Wait()
		require.Zero(t, u.in.Buffered())
		require.Empty(t, u.writes)
		_, _, err := ws.Read(t.Context())
		require.NoError(t, err)
	})
}

func TestTheLibraryWritesEachControlFrameInOnePiece(t *testing.T) {
	longest := strings.Repeat("a", 123)
	ws, u := acceptBare(t, masked(0x89, longest+"bc"), masked(closeFrame, "\x03\xe8"+longest))
	_, _, err := ws.Read(t.Context())
	require.Equal(t, websocket.StatusNormalClosure, websocket.CloseStatus(err))
	require.Equal(t, []string{"\x8a\x7d" + longest + "bc", "\x88\x7d\x03\xe8" + longest}, u.writes)
	require.True(t, u.closed, "it closes the connection that we gave it, which is when gathered frames are sent")
}

func TestTheLibraryReadsThePeersCloseFrameItselfWhenWeClose(t *testing.T) {
	ws, u := acceptBare(t, masked(textFrame, "unread"), masked(closeFrame, "\x03\xe8"))
	require.NoError(t, ws.Close(websocket.StatusNormalClosure, ""))
	require.Equal(t, []string{"\x88\x02\x03\xe8"}, u.writes)
	require.Zero(t, u.in.Buffered())
	require.True(t, u.closed)
}

func TestTheLibraryReadsOnAfterADeadlineThatOnlyWeMet(t *testing.T) {
	ws, u := acceptBare(t, masked(textFrame, "one"))
	require.NoError(t, u.SetReadDeadline(longAgo))
	_, err := u.in.Peek(1)
	require.Error(t, err)
	require.NoError(t, u.SetReadDeadline(never))
	_, message, err := ws.Read(t.Context())
	require.NoError(t, err)
	require.Equal(t, "one", string(message))
}

func TestTheLibraryWritesACloseFrameForATooLargeMessageAndLeavesClosingToUs(t *testing.T) {
	ws, u := acceptBare(t, masked(textFrame, "four"), masked(textFrame, "too long"), masked(closeFrame, "\x03\xf1"))
	ws.SetReadLimit(4)
	_, _, err := ws.Read(t.Context())
	require.NoError(t, err)
	_, _, err = ws.Read(t.Context())
	require.ErrorIs(t, err, ErrTooBig)
	require.Len(t, u.writes, 1)
	require.Equal(t, "\x03\xf1", u.writes[0][2:4])
	require.False(t, u.closed)

	writes := slices.Clone(u.writes)
	require.NoError(t, ws.Close(StatusMessageTooBig, ""))
	require.Equal(t, writes, u.writes, "Close sends no second close frame")
	require.Zero(t, u.in.Buffered(), "but it reads on to the peer's")
	require.True(t, u.closed)
}
