package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/mux"
	"github.com/holdfast-gateway/holdfast/gateway/console"
	"github.com/holdfast-gateway/holdfast/gateway/internal/wire"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/logqueue"
	"github.com/rs/zerolog"
)

// Config sets up a [Gateway]. Only Runtime is required.
type Config struct {
	// Runtime stays the caller's to close, before the gateway.
	Runtime *runtime.Runtime
	// Auth says who a request comes from. Without it there is one user, and only
	// requests that come straight from this machine are served.
	Auth Authenticator
	// Insecure serves that one user to anybody who can reach the gateway.
	Insecure bool
	// AllowOrigins are the origins, beside the gateway's own, whose pages may use it,
	// such as "https://app.example.com". One * in each stands for any text.
	AllowOrigins []string
	Limits       Limits
	// Heartbeat is how long a link may be quiet before it is probed. One that stays
	// silent, or takes no bytes, for three times as long is closed. The default is 20 seconds.
	Heartbeat time.Duration

	// Log never gets a prompt or a token, and nothing waits for it. The default logs nothing.
	Log      zerolog.Logger
	Observer Observer
}

// Observer hears what a gateway does, for metrics. A nil field is skipped. The
// functions are called on hot paths, from any goroutine, and must not block.
type Observer struct {
	// Connected reports 1 when a link opens and -1 when it closes, for "websocket" or "sse".
	Connected func(transport string, change int)
	// Delivered reports the time from a commit to its write, for a reader that keeps up.
	Delivered func(lag time.Duration)
	Resumed   func()
	Reset     func(reason string)
	Refused   func(code protocol.Code)
}

// Gateway is an [http.Handler]. To serve it under a path, wrap it in [http.StripPrefix].
type Gateway struct {
	cfg      Config
	rt       *runtime.Runtime
	handler  http.Handler
	origins  origins
	quotas   *quotas
	logQueue *logqueue.Queue
	// rareLog is for what any stranger can cause.
	rareLog zerolog.Logger
	// hourlyLog is for a mistake in the set-up that each request shows.
	hourlyLog zerolog.Logger
	// implicit is who a request without credentials comes from: with no auth the one user, and else nil.
	implicit      *Principal
	implicitHello json.RawMessage
	// A task of readers is one frame of a socket, and one of writers is one pass of a socket's writer.
	readers, writers wire.Pool[*socket]
	// tasks does for sockets what may wait for the store.
	tasks wire.Pool[func()]

	// ctx ends with Close.
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	sockets map[*socket]struct{}
	// running counts the sockets and the sweeper.
	running sync.WaitGroup
}

// New starts a gateway. Close it after use.
func New(cfg Config) (*Gateway, error) {
	if cfg.Runtime == nil {
		return nil, errors.New("gateway.Config needs a Runtime")
	}
	cfg.Heartbeat = cmp.Or(cfg.Heartbeat, 20*time.Second)
	cfg.Limits = cfg.Limits.withDefaults()
	g := &Gateway{cfg: cfg, rt: cfg.Runtime, quotas: newQuotas(cfg.Limits, cfg.Auth != nil), sockets: map[*socket]struct{}{}}
	g.cfg.Log, g.logQueue = logqueue.New(cfg.Log)
	g.rareLog = g.cfg.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute})
	g.hourlyLog = g.cfg.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Hour})
	g.readers.Run, g.writers.Run = (*socket).read, (*socket).writePass
	g.tasks.Run = func(task func()) { task() }
	if cfg.Auth == nil {
		g.implicit = &Principal{Sub: "local", Space: "local", Admin: true}
		g.rt.Exempt(g.implicit.Sub)
	}
	g.implicitHello = g.encodeHello(g.implicit)
	var err error
	if g.origins, err = newOrigins(cfg.AllowOrigins); err != nil {
		return nil, err
	}
	g.handler = g.guard(g.routes())
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.running.Go(g.sweep)
	return g, nil
}

func (g *Gateway) routes() *mux.Router {
	r := mux.NewRouter().SkipClean(true)
	r.HandleFunc(wire.Path, g.serveSocket).Methods(http.MethodGet)
	r.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("ok\n")) })
	r.HandleFunc("/readyz", g.serveReady)
	r.HandleFunc("/api/hello", g.serveHello).Methods(http.MethodGet)
	r.HandleFunc("/api/claim", g.serveClaim).Methods(http.MethodPost)

	r.Handle("/api/watch", g.api(g.serveWatch)).Methods(http.MethodGet)
	r.Handle("/api/admin/sessions", g.api(g.serveAdminList)).Methods(http.MethodGet)
	r.Handle("/api/admin/space", g.api(g.serveEraseSpace)).Methods(http.MethodDelete)

	const session = "/api/sessions/{id}"
	r.Handle("/api/sessions", g.api(g.serveList)).Methods(http.MethodGet)
	r.Handle(session, g.api(g.serveSession)).Methods(http.MethodGet, http.MethodPut, http.MethodPatch, http.MethodDelete)
	r.Handle(session+"/{type:prompt|cancel|approve|claim|result}", g.api(g.serveCommand)).Methods(http.MethodPost)
	r.Handle(session+"/fork", g.api(g.serveFork)).Methods(http.MethodPost)
	r.Handle(session+"/files/{fileId}", g.api(g.serveUpload)).Methods(http.MethodPut)
	r.Handle(session+"/files/{fileId}", g.api(g.serveDownload)).Methods(http.MethodGet)
	r.Handle(session+"/history", g.api(g.serveHistory)).Methods(http.MethodGet)
	r.Handle(session+"/messages", g.api(g.serveMessages)).Methods(http.MethodGet)
	r.Handle(session+"/messages", g.api(g.serveWriteIn)).Methods(http.MethodPost)
	r.Handle(session+"/events", g.api(g.serveEvents)).Methods(http.MethodGet)
	r.Handle("/{file:[^/]*}", console.Handler()).Methods(http.MethodGet, http.MethodHead)
	r.NotFoundHandler = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		g.writeError(w, protocol.Errorf(protocol.NotFound, "there is no route %s %.200q", req.Method, req.URL.Path))
	})
	r.MethodNotAllowedHandler = r.NotFoundHandler
	return r
}

// ServeHTTP implements [http.Handler].
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) { g.handler.ServeHTTP(w, r) }

// Close ends each SSE stream, and closes each socket with 1012, which tells
// clients to come back. It returns within a few seconds, once the sockets are
// closed. Call it before [http.Server.Shutdown], which waits for SSE streams.
func (g *Gateway) Close() {
	const grace = 2 * time.Second
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	for _, s := range g.allSockets() {
		s.restart()
	}
	defer time.AfterFunc(grace, func() {
		for _, s := range g.allSockets() {
			s.abort()
		}
	}).Stop()
	g.running.Wait()
	g.logQueue.Flush()
}

func (g *Gateway) serveReady(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
	defer cancel()
	if err := g.rt.Ready(ctx); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = w.Write([]byte("ok\n"))
}

// hello gives the frame that greets a user, or nobody yet.
func (g *Gateway) hello(who *Principal) json.RawMessage {
	if who == g.implicit {
		return g.implicitHello
	}
	return g.encodeHello(who)
}

func (g *Gateway) encodeHello(who *Principal) json.RawMessage {
	hello := protocol.Hello{
		Type: "hello", Protocol: protocol.Version, Auth: "required", Agent: g.rt.AgentName(), Agents: g.rt.AgentNames(),
		HeartbeatMs: g.cfg.Heartbeat.Milliseconds(), Limits: g.rt.Limits(),
	}
	if who != nil {
		hello.Auth, hello.Sub, hello.Space, hello.Access = "accepted", who.Sub, who.Space, who.access()
	}
	if g.cfg.Auth == nil {
		hello.Auth = "none"
	}
	return protocol.AppendJSON(nil, hello)
}

func (o *Observer) connected(transport string, change int) {
	if o.Connected != nil {
		o.Connected(transport, change)
	}
}

func (o *Observer) refused(err *protocol.Error) {
	if o.Refused != nil && err != nil {
		o.Refused(err.Code)
	}
}

func (o *Observer) read(batch *runtime.Batch) {
	if o.Reset != nil && batch.Reset != nil {
		o.Reset(batch.Reset.Reason)
	}
	if o.Delivered != nil && batch.Committed != 0 {
		o.Delivered(max(time.Since(time.UnixMilli(batch.Committed)), 0))
	}
}
