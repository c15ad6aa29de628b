package gateway_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/gateway/gatewaytest"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/stretchr/testify/require"
)

// patience is how long a test waits for something that must happen.
const patience = time.Minute

// faultyStore is a real store whose calls can be made to hang or fail.
type faultyStore struct {
	runtime.Store
	t *testing.T

	mu    sync.Mutex
	fault *fault
	// delay, if set, says how long each call takes until the test ends.
	delay func() time.Duration
}

// fault hits calls of a store until it is mended. Unless it has an error, they hang, whatever their context says.
type fault struct {
	// logs, unless nil, spares all but the reads of these logs.
	logs []runtime.LogID
	err  error
	// hit gets a value for each call that was hit.
	hit  chan struct{}
	over chan struct{}
	mend func()
}

var errDown = errors.New("connection refused by db.internal")

// newStore gives a store in which each session has the finished run r1, as the runtime that is gone left it.
func newStore(t *testing.T, sessionIDs ...string) *faultyStore {
	store, err := embedded.OpenMemory()
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	rt := rtest.Start(t, runtime.Config{Store: store, Agent: demo.Agent{}})
	for _, id := range sessionIDs {
		session := rtest.Session{T: t, Runtime: rt, Key: keyOf(id)}
		session.Prompt("r1", "/stream 3 0")
		session.Until(rtest.Ended("r1"))
	}
	rt.Close()
	return &faultyStore{Store: store, t: t}
}

func keyOf(sessionID string) runtime.Key { return runtime.Key{Space: "local", ID: sessionID} }

// hang makes the reads of these sessions' logs hang, or with no session each call.
func (s *faultyStore) hang(sessionIDs ...string) *fault { return s.fail(nil, sessionIDs...) }

// fail is like hang, but the calls return err.
func (s *faultyStore) fail(err error, sessionIDs ...string) *fault {
	f := &fault{err: err, hit: make(chan struct{}, 1000), over: make(chan struct{})}
	for _, id := range sessionIDs {
		records, err := s.Store.Records(s.t.Context(), []runtime.Key{keyOf(id)})
		require.NoError(s.t, err)
		f.logs = append(f.logs, records[0].Log)
	}
	f.mend = sync.OnceFunc(func() {
		s.set(nil)
		close(f.over)
	})
	s.t.Cleanup(f.mend)
	s.set(f)
	return f
}

func (s *faultyStore) set(f *fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = f
}

// suffer makes a call about a log, or about none, as the fault in force allows.
func suffer[T any](s *faultyStore, log runtime.LogID, call func() (T, error)) (result T, err error) {
	s.mu.Lock()
	f, delay := s.fault, time.Duration(0)
	if s.delay != nil {
		delay = s.delay()
	}
	s.mu.Unlock()
	select {
	case <-time.After(delay):
	case <-s.t.Context().Done():
	}
	if f == nil || f.logs != nil && !slices.Contains(f.logs, log) {
		return call()
	}
	select {
	case f.hit <- struct{}{}:
	default:
	}
	if f.err != nil {
		return result, f.err
	}
	<-f.over
	return call()
}

func (s *faultyStore) Records(ctx context.Context, keys []runtime.Key) ([]runtime.Record, error) {
	return suffer(s, runtime.LogID{}, func() ([]runtime.Record, error) { return s.Store.Records(ctx, keys) })
}

func (s *faultyStore) Blocks(ctx context.Context, spans []runtime.Span) ([][]runtime.Block, error) {
	return suffer(s, spans[0].Log, func() ([][]runtime.Block, error) { return s.Store.Blocks(ctx, spans) })
}

func (s *faultyStore) Entries(ctx context.Context, r runtime.EntryRange) ([]runtime.Entry, error) {
	return suffer(s, r.Log, func() ([]runtime.Entry, error) { return s.Store.Entries(ctx, r) })
}

func (s *faultyStore) List(ctx context.Context, space string, after runtime.Position, limit int) ([]runtime.Listed, error) {
	return suffer(s, runtime.LogID{}, func() ([]runtime.Listed, error) { return s.Store.List(ctx, space, after, limit) })
}

func (s *faultyStore) Update(ctx context.Context, changes []*runtime.Change, decide func(runtime.Tx) error) error {
	_, err := suffer(s, runtime.LogID{}, func() (any, error) { return nil, s.Store.Update(ctx, changes, decide) })
	return err
}

func (s *faultyStore) Ping(ctx context.Context) error {
	_, err := suffer(s, runtime.LogID{}, func() (any, error) { return nil, s.Store.Ping(ctx) })
	return err
}

// server is a gateway and its runtime on a loopback port. It stops with the test.
type server struct {
	*httptest.Server
	t  *testing.T
	rt *runtime.Runtime
	gw *gateway.Gateway
}

// start gives a gateway for the demo, and sets cfg.Runtime.
func start(t testing.TB, rtConfig runtime.Config, cfg *gateway.Config) *gateway.Gateway {
	rtConfig.Agent, rtConfig.Tools = demo.Agent{}, demo.Tools()
	cfg.Runtime = rtest.Start(t, rtConfig)
	gw, err := gateway.New(*cfg)
	require.NoError(t, err)
	t.Cleanup(gw.Close)
	return gw
}

func serve(t *testing.T, rtConfig runtime.Config, cfg gateway.Config) *server {
	gw := start(t, rtConfig, &cfg)
	s := &server{Server: httptest.NewServer(gw), t: t, rt: cfg.Runtime, gw: gw}
	t.Cleanup(s.stop)
	return s
}

func serveStore(t *testing.T, store runtime.Store) *server {
	return serve(t, runtime.Config{Store: store}, gateway.Config{})
}

func (s *server) stop() {
	s.rt.Close()
	s.gw.Close()
	s.Close()
}

func (s *server) dial() *gatewaytest.Socket { return gatewaytest.Dial(s.t, s.URL+"/ws", nil) }

func (s *server) request(method, path, body string, header http.Header) *http.Response {
	req, err := http.NewRequest(method, s.URL+path, strings.NewReader(body))
	require.NoError(s.t, err)
	req.Header = header
	res, err := (&http.Client{Transport: s.Client().Transport, Timeout: patience}).Do(req)
	require.NoError(s.t, err)
	return res
}

func (s *server) do(method, path, body string) (status int, answer string) {
	res := s.request(method, path, body, nil)
	defer res.Body.Close()
	data, err := io.ReadAll(res.Body)
	require.NoError(s.t, err)
	return res.StatusCode, string(data)
}

// stream opens an SSE stream as an EventSource does, whose lastEventID is empty the first time.
func (s *server) stream(path, lastEventID string) *gatewaytest.Stream {
	return gatewaytest.NewStream(s.t, s.request(http.MethodGet, path, "", http.Header{"Last-Event-Id": {lastEventID}})) //nolint:bodyclose // closed with the test
}

// pipes is a listener whose connections are in memory, so that they work in fake time.
type pipes struct {
	net.Listener
	accepted chan net.Conn
}

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p.accepted; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error {
	close(p.accepted)
	return nil
}

// client makes connections whose server end is wrapped, unless wrap is nil.
func (p pipes) client(wrap func(net.Conn) net.Conn) *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		if wrap != nil {
			server = wrap(server)
		}
		p.accepted <- server
		return client, nil
	}}}
}

func (p pipes) dial(t *testing.T, wrap func(net.Conn) net.Conn) *gatewaytest.Socket {
	return gatewaytest.Dial(t, "ws://localhost/ws", &websocket.DialOptions{HTTPClient: p.client(wrap)})
}

// servePipes is like serve, for a test in fake time.
func servePipes(t *testing.T, rtConfig runtime.Config, cfg gateway.Config) pipes {
	cfg.Insecure = true // a pipe has no loopback address
	listener, server := pipes{accepted: make(chan net.Conn)}, &http.Server{Handler: start(t, rtConfig, &cfg)}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return listener
}

var pingFrame = protocol.Frame{Type: protocol.Ping}

func resumeOf(sessionID string) protocol.Frame {
	return protocol.Frame{Type: protocol.Resume, SessionID: sessionID}
}

// windowOf is a resume that must read the session's log before it is answered.
func windowOf(sessionID string) protocol.Frame {
	return protocol.Frame{Type: protocol.Resume, SessionID: sessionID, Window: 5}
}

func historyOf(sessionID string) protocol.Frame {
	return protocol.Frame{Type: protocol.History, SessionID: sessionID, Before: new(int64(1000))}
}

func promptOf(sessionID, runID, text string) protocol.Frame {
	return protocol.Frame{Type: protocol.Prompt, SessionID: sessionID, RunID: runID, Text: text}
}

func endOf(sessionID, runID string) func(protocol.Event) bool {
	return func(e protocol.Event) bool { return e.SessionID == sessionID && rtest.Ended(runID)(e) }
}

// summary gives an answer's type, code and session, such as "ack a" or "error forbidden b".
func summary(answer gatewaytest.Frame) string {
	words := answer.Type
	if answer.Error != nil {
		words += " " + string(answer.Code)
	}
	return strings.TrimSpace(words + " " + answer.SessionID)
}
