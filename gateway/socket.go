package gateway

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// socket is one WebSocket. Its reader takes frames and queues a reply for each. Its
// writer, which runs only while there is something to send, sends replies in that
// order, moves the cursors as it does so, and sends events.
type socket struct {
	g     *Gateway
	ws    *websocket.Conn
	wire  wire
	trace string
	// intake is that of the socket's user, or its own while it is anonymous.
	intake atomic.Pointer[intake]

	mu  sync.Mutex
	who *Principal
	// expiry closes the socket if it does not authenticate, or when its token expires.
	expiry *time.Timer
	// arrived takes an anonymous socket off the list of those that may be dropped.
	arrived func()

	replies []*reply
	// queued is the size of the frames whose replies wait, and attaching the cursors that they hold.
	queued, attaching int
	// room tells the reader that a reply was answered or sent.
	room sync.Cond

	// subs is sorted by session id. A map would cost each socket 250 bytes.
	subs []*subscription
	// dirty holds the subscriptions that may have something to send.
	dirty []*subscription

	writing bool
	// probing has the writer send a ping.
	probing bool
	// restarting closes the socket once it has nothing left to send.
	restarting bool
	// muted sends nothing more, and ended says that the reader has returned.
	muted, ended bool
	// farewell sends the close frame, if one is due. A second call waits for the first.
	farewell func()
}

// reply is the place of a frame's answer in the order of answers.
type reply struct {
	frameType, id, sessionID string
	size                     int
	// answer is set once it is known.
	answer *protocol.Answer
	// sub takes effect when an ack is sent.
	sub *subscription
	// closing, if set, closes the socket after the answer.
	closing websocket.StatusCode
}

// find gives the place of a session in subs, and its subscription if it has one.
func (s *socket) find(sessionID string) (int, *subscription) {
	i, ok := slices.BinarySearchFunc(s.subs, sessionID, func(sub *subscription, id string) int { return strings.Compare(sub.sessionID, id) })
	if !ok {
		return i, nil
	}
	return i, s.subs[i]
}

// subscription is a socket's cursor in one session.
type subscription struct {
	sessionID string
	cursor    *runtime.Cursor
	// These are guarded by the socket's mutex.
	active, dirty bool
}

func (g *Gateway) serveSocket(w http.ResponseWriter, r *http.Request) {
	who, refused := g.identify(r)
	if refused == nil {
		refused = g.quotas.open(who)
	}
	if refused != nil {
		g.writeError(w, refused)
		return
	}
	// A browser shows nothing of a handshake that names none of its subprotocols.
	// So one that offers only others gets the first of them, and then the error.
	offered := strings.Fields(strings.ReplaceAll(strings.Join(r.Header["Sec-Websocket-Protocol"], " "), ",", " "))
	speaks := len(offered) == 0 || slices.Contains(offered, protocol.Subprotocol)
	s := &socket{g: g, who: who, trace: strings.Clone(traceparent(r))}
	s.room.L, s.wire.onRead = &s.mu, func(size int) { s.pace(0, size) }
	var err error
	s.ws, err = websocket.Accept(hijacker{w, &s.wire}, r, &websocket.AcceptOptions{
		Subprotocols:       append([]string{protocol.Subprotocol}, offered...),
		InsecureSkipVerify: true, // guard has checked the origin
		OnPingReceived:     func(context.Context, []byte) bool { s.pace(1, 0); return true },
		OnPongReceived:     func(context.Context, []byte) { s.pace(1, 0) },
	})
	if err != nil {
		g.quotas.close(who)
		return
	}
	if speaks {
		s.wire.addText(g.hello(who))
	} else {
		g.cfg.Observer.refused(errVersion)
		s.send(protocol.Refusal(errVersion))
	}
	_ = s.wire.uncork() // the reader meets the same error
	if !g.register(s) {
		_ = s.ws.Close(protocol.CloseRestart, "restart")
		g.quotas.close(who)
		return
	}
	s.admit(who)
	if !speaks {
		s.close(websocket.StatusProtocolError, errVersion.Message)
	}
	// The handler returns, which frees the request and its goroutine's large stack.
	go s.listen()
}

func (g *Gateway) register(s *socket) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.sockets[s] = struct{}{}
	g.running.Add(1)
	g.cfg.Observer.connected("websocket", 1)
	return true
}

// admit makes the socket a user's, or gives an anonymous one its time.
func (s *socket) admit(who *Principal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.who = who
	s.intake.Store(s.g.quotas.intake(who))
	s.stopWaiting()
	limit := s.g.rt.Limits().FrameBytes
	if who == nil {
		limit, s.arrived = protocol.AnonymousFrameBytes, s.g.quotas.expect(s.abort)
		s.expiry = time.AfterFunc(s.g.cfg.Limits.AuthTimeout, func() { s.close(protocol.CloseUnauthorized, "no token came in time") })
	} else if !who.Expires.IsZero() {
		s.expiry = time.AfterFunc(time.Until(who.Expires), func() { s.close(protocol.CloseUnauthorized, "the token has expired") })
	}
	s.ws.SetReadLimit(int64(limit))
}

// stopWaiting ends the wait for a token, or for its expiry. The mutex is held.
func (s *socket) stopWaiting() {
	if s.expiry != nil {
		s.expiry.Stop()
	}
	if s.arrived != nil {
		s.arrived()
		s.arrived = nil
	}
}

// close sends nothing more but a close frame. It does not wait.
func (s *socket) close(code websocket.StatusCode, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.muted {
		s.mute()
		s.farewell = sync.OnceFunc(func() {
			s.wire.yield()
			_ = s.ws.Close(code, reason)
		})
		s.g.running.Go(s.farewell)
	}
}

// abort drops the connection.
func (s *socket) abort() {
	s.mu.Lock()
	s.mute()
	s.mu.Unlock()
	_ = s.wire.SetDeadline(time.Unix(1, 0)) // unlike a TLS close, this cannot block
}

func (s *socket) mute() {
	s.muted = true
	s.room.Broadcast()
}

func (s *socket) restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restarting = true
	s.wakeWriter()
}

// end is the reader's last act. The writer then releases the socket, since the cursors are its to close.
func (s *socket) end() {
	s.mu.Lock()
	farewell := s.farewell
	s.mute()
	s.mu.Unlock()
	if farewell != nil {
		farewell()
	}
	_ = s.ws.CloseNow()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	s.wakeWriter()
}

func (s *socket) release() {
	s.mu.Lock()
	subs, replies, who := s.subs, s.replies, s.who
	s.stopWaiting()
	s.mu.Unlock()
	for _, sub := range subs {
		sub.cursor.Close()
	}
	for _, r := range replies {
		if r.sub != nil {
			r.sub.cursor.Close()
		}
	}
	g := s.g
	g.quotas.close(who)
	g.mu.Lock()
	delete(g.sockets, s)
	g.mu.Unlock()
	g.cfg.Observer.connected("websocket", -1)
	g.running.Done()
}
