package main

import (
	"context"
	"errors"
	"fmt"
	stdlog "log"
	"net"
	"net/http"
	"time"

	"github.com/alecthomas/kong"
	"github.com/holdfast-gateway/holdfast/cmd/internal/conns"
	"github.com/holdfast-gateway/holdfast/cmd/internal/control"
	"github.com/holdfast-gateway/holdfast/cmd/internal/telemetry"
	"github.com/holdfast-gateway/holdfast/gateway"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/mcp"
	"github.com/holdfast-gateway/holdfast/runtime/logqueue"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
)

type serveCmd struct {
	Listen    string `default:"127.0.0.1:8080" help:"The address to serve on. Any but loopback needs auth, or --insecure."`
	storeFlag `embed:""`
	Retention days          `placeholder:"DURATION" help:"Remove runs that ended this long ago, such as 30d. By default all are kept."`
	Drain     time.Duration `default:"20s" help:"How long active runs may finish after SIGTERM. The rest go on at the next start."`
	Lease     time.Duration `default:"8s" help:"With PostgreSQL, how long a silent instance keeps its runs."`
	Heartbeat time.Duration `default:"20s" help:"How long a link may be quiet before it is probed. Three times as long closes it."`
	logFlag   `embed:""`

	Agent     agentFlags     `embed:"" group:"Agent"`
	Backend   backendFlags   `embed:"" group:"Back end"`
	Access    accessFlags    `embed:"" group:"Access"`
	Telemetry telemetryFlags `embed:"" group:"Observability"`
	Limits    limitFlags     `embed:"" group:"Limits"`
}

type telemetryFlags struct {
	MetricsListen string `placeholder:"ADDRESS" help:"Serve /metrics and /debug/pprof/ here, such as 127.0.0.1:9090. There is no auth, so keep it private. For traces, set OTEL_EXPORTER_OTLP_ENDPOINT."`
}

func (c *serveCmd) Validate(command *kong.Context) error {
	if c.Lease < 100*time.Millisecond || c.Heartbeat < 10*time.Millisecond {
		return errors.New("--lease must be at least 100ms, and --heartbeat at least 10ms")
	}
	return checkLimits(command)
}

func (c *serveCmd) Run(ctx context.Context) error {
	log, logQueue := c.logger()
	defer logQueue.Flush()
	rtConfig := runtime.Config{Retention: time.Duration(c.Retention), Lease: c.Lease, Log: log}
	gwConfig := gateway.Config{Heartbeat: c.Heartbeat, Log: log}
	// What is started here lasts through the drain, which begins when ctx ends.
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	go tuneMemory(life)
	if err := c.Access.configure(life, &gwConfig); err != nil {
		return err
	}
	c.Limits.apply(&rtConfig, &gwConfig)
	listener, err := listen(c.Listen, gwConfig.Auth != nil || gwConfig.Insecure)
	if err != nil {
		return err
	}
	defer listener.Close()

	if c.Telemetry.MetricsListen != "" {
		private, err := net.Listen("tcp", c.Telemetry.MetricsListen)
		if err != nil {
			return fmt.Errorf("--metrics-listen: %w; give a free address, such as 127.0.0.1:9090", err)
		}
		stopMetrics := telemetry.ServeMetrics(private, version(), &rtConfig.Observer, &gwConfig.Observer, logQueue)
		defer stopMetrics()
		log.Info().Str("metrics", "http://"+private.Addr().String()).Msg("serving metrics")
	}
	upstream := agent.NewTransport()
	transport, stopTracing, err := telemetry.StartTracing(life, version(), &rtConfig, upstream)
	if err != nil {
		return err
	}
	defer stopTracing()
	if err := c.Backend.sendWebhooks(&rtConfig, upstream); err != nil {
		return err
	}
	tools := mcp.Options{Transport: transport}
	if err := c.Backend.setHook(&rtConfig, &tools); err != nil {
		return err
	}
	stopAgent, err := c.Agent.open(ctx, &rtConfig, tools, gwConfig.Auth != nil)
	if err != nil {
		return err
	}
	defer stopAgent()
	if rtConfig.Store, err = c.openStore(ctx, storeOptions{log: log, lease: c.Lease}); err != nil {
		return err
	}
	defer rtConfig.Store.Close()
	if store, ok := rtConfig.Store.(*embedded.Store); ok && !c.isMemory() {
		stopControl, err := control.Serve(c.Store, store, log)
		if err != nil {
			return err
		}
		defer stopControl()
	}
	if gwConfig.Runtime, err = runtime.Start(rtConfig); err != nil {
		return err
	}
	defer gwConfig.Runtime.Close()
	return c.serve(ctx, listener, gwConfig, logQueue)
}

// serve runs the gateway until ctx ends, and then drains.
func (c *serveCmd) serve(ctx context.Context, listener net.Listener, cfg gateway.Config, logQueue *logqueue.Queue) error {
	gw, err := gateway.New(cfg)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: gw, ReadHeaderTimeout: c.Limits.HeaderTimeout, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 64 << 10, ErrorLog: stdlog.New(cfg.Log, "", 0), ConnState: conns.BoundIdle(c.Limits.MaxIdleConnections),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(gw.Listener(listener)) }()
	cfg.Log.Info().Str("version", version()).Stringer("listen", listener.Addr()).Str("agent", cfg.Runtime.AgentName()).
		Int("max_sockets", cfg.Limits.Sockets).Msg("serving")
	go func() { // standard output can block too, and must not keep the server from stopping
		logQueue.Flush()
		greet(listener.Addr().(*net.TCPAddr), cfg.Auth != nil)
	}()

	select {
	case err = <-failed:
	case <-ctx.Done():
		cfg.Log.Info().Stringer("drain", c.Drain).Msg("draining; a second signal stops at once")
		drain, cancel := context.WithTimeout(context.Background(), c.Drain)
		defer cancel()
		cfg.Runtime.Drain(drain)
	}
	cfg.Runtime.Close()
	// No client that is told to come back should reach this process again.
	server.RegisterOnShutdown(gw.Close)
	last, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if server.Shutdown(last) != nil {
		_ = server.Close()
	}
	gw.Close()
	cfg.Log.Info().Msg("stopped")
	return err
}

func listen(address string, mayBePublic bool) (net.Listener, error) {
	addr, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen %s: %w; give a host and a port, such as 127.0.0.1:8080", address, err)
	}
	if !addr.IP.IsLoopback() && !mayBePublic {
		return nil, fmt.Errorf("--listen %s is open to other machines, and there is no auth; set HOLDFAST_JWT_SECRET or --jwks-url, or pass --insecure", address)
	}
	listener, err := conns.Listen(addr)
	if err != nil {
		return nil, fmt.Errorf("%w; stop what uses that address, or pass another --listen", err)
	}
	return listener, nil
}

func greet(addr *net.TCPAddr, auth bool) {
	if addr.IP.IsUnspecified() {
		addr = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: addr.Port}
	}
	header := ""
	if auth {
		header = ` -H "Authorization: Bearer $TOKEN"`
	}
	fmt.Printf("Console: http://%s\nTry:     npx wscat -c ws://%s/ws%s -x '%s' -w 2\n",
		addr, addr, header, `{"type":"prompt","sessionId":"a","text":"hello"}`)
}
