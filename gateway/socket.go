package gateway

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-gateway/holdfast/gateway/internal/wire"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// socket is one WebSocket. Its reader takes frames and queues a reply for each. Its
// writer, which runs only while there is something to send, sends those replies, moves
// the cursors as it does so, and sends events. Neither of them waits for the store.
type socket struct {
	g     *Gateway
	conn  wire.Conn
	trace string
	// space is the one that the handshake named, if any. Each token of the socket must allow it.
	space string
	// readLimiter is that of the socket's user, or its own while it is anonymous.
	readLimiter atomic.Pointer[readLimiter]

	mu  sync.Mutex
	who *Principal
	// expiry closes the socket if it does not authenticate, or when its token expires.
	expiry *time.Timer
	// untrack takes an anonymous socket off the list of those that may be dropped.
	untrack func()

	replies []*reply
	// queued is the size of the frames whose replies wait, and attaching counts those that may attach
	// a session. These counters are small, since each idle socket pays for them.
	queued    int32
	attaching int16
	// unfinished counts the work that has yet to leave the runtime: frames to dispatch, and reads of the store.
	unfinished int16
	// room tells the reader that a reply was sent.
	room sync.Cond

	// subs is sorted by session id. A map would cost each socket 250 bytes.
	subs []*subscription
	// dirty holds the subscriptions that may have something to send.
	dirty []*subscription
	// fetches holds the subscriptions whose next frame must come from the store, in the order in which they get it.
	fetches []*fetch

	// watcher is set while the socket watches its space. Only the writer uses it, when changesDue is set.
	watcher    *runtime.Watcher
	changesDue bool

	// writing says that a pass of the writer is queued or running.
	writing bool
	// pingDue has the writer send a ping.
	pingDue bool
	// restarting closes the socket once it has nothing left to send.
	restarting bool
	// muted says that no more messages will be sent, and ended that the reader has returned.
	muted, ended bool
	// closeHandshake sends the close frame, if one is due. A second call waits for the first.
	closeHandshake func()
}

// find gives the place of a session in subs, and its subscription if it has one. Only the
// writer changes subs, so it alone may call this without the mutex.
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
	// These are guarded by the socket's mutex. While fetching is set, a fetch has the
	// cursor, and a subscription that is dirty stays off the socket's list of those.
	active, dirty, fetching bool
}

func (g *Gateway) serveSocket(w http.ResponseWriter, r *http.Request) {
	who, space, refused := g.identify(r)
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
	s := &socket{g: g, who: who, space: space, trace: strings.Clone(traceparent(r))}
	s.room.L = &s.mu
	if err := s.conn.Accept(w, r, append([]string{protocol.Subprotocol}, offered...), s.throttle); err != nil {
		g.quotas.close(who)
		return
	}
	if speaks {
		s.conn.AddText(g.hello(who))
	} else {
		g.cfg.Observer.refused(errVersion)
		s.send(protocol.Refusal(errVersion))
	}
	// A socket is on each list before its client can see it open.
	registered := g.register(s)
	if registered {
		s.admit(who)
	}
	_ = s.conn.Uncork() // the reader meets the same error
	if !registered {
		s.conn.Close(protocol.CloseRestart, "restart")
		g.quotas.close(who)
		return
	}
	if !speaks {
		s.close(wire.StatusProtocolError, errVersion.Message)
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

// admit sets the socket's user, or nil for none yet, with the limits and the expiry that follow from that.
func (s *socket) admit(who *Principal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.who = who
	s.readLimiter.Store(s.g.quotas.readLimiter(who))
	s.stopExpiryLocked()
	limit := s.g.rt.Limits().FrameBytes
	if who == nil {
		limit, s.untrack = protocol.AnonymousFrameBytes, s.g.quotas.trackAnonymous(s.abort)
		s.expiry = time.AfterFunc(s.g.cfg.Limits.AuthTimeout, func() { s.close(protocol.CloseUnauthorized, "no token came in time") })
	} else if !who.Expires.IsZero() {
		s.expiry = time.AfterFunc(time.Until(who.Expires), func() { s.close(protocol.CloseUnauthorized, "the token has expired") })
	}
	s.conn.SetReadLimit(limit)
}

// stopExpiryLocked ends the wait for a token, or for its expiry.
func (s *socket) stopExpiryLocked() {
	if s.expiry != nil {
		s.expiry.Stop()
	}
	if s.untrack != nil {
		s.untrack()
		s.untrack = nil
	}
}

// close sends nothing more but a close frame. It does not wait.
func (s *socket) close(code wire.Status, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.muted {
		s.muteLocked()
		s.closeHandshake = sync.OnceFunc(func() { s.conn.Close(code, reason) })
		s.g.running.Go(s.closeHandshake)
	}
}

// abort drops the connection.
func (s *socket) abort() {
	s.mu.Lock()
	s.muteLocked()
	s.mu.Unlock()
	s.conn.Abort()
}

func (s *socket) muteLocked() {
	s.muted = true
	s.room.Broadcast()
	s.advanceLocked()
}

func (s *socket) restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restarting = true
	s.wakeWriterLocked()
}

// end closes the connection once the reader is done. It leaves release to the writer, which alone may use the cursors.
func (s *socket) end() {
	s.mu.Lock()
	closeHandshake := s.closeHandshake
	s.muteLocked()
	s.mu.Unlock()
	if closeHandshake != nil {
		closeHandshake()
	}
	s.conn.CloseNow()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	s.wakeWriterLocked()
}

// finishLocked counts one piece of unfinished work as done.
func (s *socket) finishLocked() {
	s.unfinished--
	if s.ended {
		s.wakeWriterLocked()
	}
}

// release frees a socket that has ended and has no unfinished work.
func (s *socket) release() {
	s.mu.Lock()
	subs, replies, fetches, who := s.subs, s.replies, s.fetches, s.who
	s.stopExpiryLocked()
	s.mu.Unlock()
	s.unwatch()
	for _, sub := range subs {
		sub.cursor.Close()
	}
	for _, f := range fetches {
		f.hold.Release()
	}
	for _, r := range replies {
		r.hold.Release()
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
