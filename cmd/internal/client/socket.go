package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/protocol"
)

// ErrGarbled breaks a link whose server sent something that is not a frame.
var ErrGarbled = errors.New("the server sent a frame that cannot be decoded")

// Socket opens a WebSocket, which lasts no longer than ctx. Its first message is the hello.
func (t Target) Socket(ctx context.Context) (*Link, error) {
	l := newLink(ctx)
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	conn, res, err := websocket.Dial(l.ctx, t.URL+"/ws", &websocket.DialOptions{ //nolint:bodyclose // Dial closes it
		HTTPClient:   &http.Client{Transport: l.transport(), CheckRedirect: noRedirect},
		HTTPHeader:   t.header(),
		Subprotocols: []string{protocol.Subprotocol},
	})
	if err != nil {
		l.cancel(err)
		if res != nil && res.StatusCode >= http.StatusBadRequest {
			err = refusal(res)
		}
		return nil, err
	}
	conn.SetReadLimit(frameBytes)
	l.send = func(f protocol.Frame) {
		if err := conn.Write(l.ctx, websocket.MessageText, protocol.AppendJSON(nil, f)); err != nil {
			l.cancel(err)
		}
	}
	l.goodbye = func() {
		l.workers.Go(func() {
			l.cancel(conn.Close(websocket.StatusNormalClosure, ""))
		})
		defer time.AfterFunc(time.Second, func() { l.cancel(nil) }).Stop()
		for l.ctx.Err() == nil {
			_, _ = l.Next() // the server's answer lies behind whatever it has sent
		}
	}
	l.workers.Go(func() {
		defer func() { _ = conn.CloseNow() }()
		l.cancel(l.readSocket(conn))
	})
	return l, nil
}

func (l *Link) readSocket(conn *websocket.Conn) error {
	for {
		_, data, err := conn.Read(l.ctx)
		if err != nil {
			return err
		}
		var m Message
		if err := json.Unmarshal(data, &m); err != nil {
			return fmt.Errorf("%w: %.200q: %w", ErrGarbled, data, err)
		}
		l.deliver(m)
	}
}
