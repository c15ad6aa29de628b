package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"
)

const (
	// startTimeout leaves npx or uvx the time to download a server.
	startTimeout = 2 * time.Minute
	// messageBytes lets a result far past the runtime's limit arrive, to be cut there.
	messageBytes = 128 << 20
)

// link is the way to one server. It connects again when a call finds the connection gone.
type link struct {
	Server
	transport http.RoundTripper
	log       zerolog.Logger

	life context.Context
	end  context.CancelFunc
	// slot holds the connection, or nil. Who takes it out may replace it.
	slot     chan *connection
	watchers sync.WaitGroup
}

type connection struct {
	*sdk.ClientSession
	// alive ends with the connection, and retire ends it.
	alive  context.Context
	retire context.CancelFunc
}

func newLink(server Server, opts Options) *link {
	l := &link{
		Server: server, transport: cmp.Or(opts.Transport, http.DefaultTransport),
		log: opts.Log.With().Str("mcpServer", server.Name).Logger(), slot: make(chan *connection, 1),
	}
	l.life, l.end = context.WithCancel(context.Background())
	l.slot <- nil
	return l
}

func (l *link) list(ctx context.Context) (tools []*sdk.Tool, err error) {
	if err := l.check(); err != nil {
		return nil, l.errorf("is not set up right: %v", err)
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	conn, err := l.connected(ctx)
	if err != nil {
		return nil, err
	}
	if offers := conn.InitializeResult().Capabilities; offers != nil && offers.Tools == nil {
		return nil, nil
	}
	for tool, err := range conn.Tools(ctx, nil) {
		if err != nil {
			return nil, l.errorf("did not list its tools: %v", err)
		}
		if l.offers(tool.Name) {
			tools = append(tools, tool)
		}
	}
	l.log.Info().Int("tools", len(tools)).Msg("MCP server is ready")
	return tools, nil
}

// call sends a call once, whatever becomes of it.
func (l *link) call(ctx context.Context, name string, args json.RawMessage) (*sdk.CallToolResult, error) {
	conn, err := l.connected(ctx)
	// An HTTP server that was restarted has forgotten the session. A ping can find that out, and be repeated.
	if err == nil && conn.ID() != "" {
		if lost := conn.Ping(ctx, nil); lost != nil && ctx.Err() == nil && !unknownMethod(lost) {
			conn.retire()
			conn, err = l.connected(ctx)
		}
	}
	if err != nil {
		// Why is for the operator: what a server writes as it dies is not for each user to see.
		l.log.Error().Err(err).Msg("MCP server is not available")
		return nil, l.errorf("is not available, so the tool did not run")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.life, cancel)()
	result, err := conn.CallTool(ctx, &sdk.CallToolParams{Name: name, Arguments: args})
	if err == nil {
		return result, nil
	}
	refusal, answered := errors.AsType[*jsonrpc.Error](err)
	if answered && refusal.Code == jsonrpc.CodeInvalidParams {
		return nil, l.errorf("refused the call: %s", refusal.Message)
	}
	if !answered && ctx.Err() == nil {
		conn.retire() // At once, so that the next call does not meet the same end.
	}
	return nil, l.errorf("gave no result, so the call may or may not have taken effect: %v", err)
}

func unknownMethod(err error) bool {
	refusal, ok := errors.AsType[*jsonrpc.Error](err)
	return ok && refusal.Code == jsonrpc.CodeMethodNotFound
}

func (l *link) connected(ctx context.Context) (conn *connection, err error) {
	select {
	case conn = <-l.slot:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer func() { l.slot <- conn }()
	switch {
	case l.life.Err() != nil:
		return nil, l.errorf("has been stopped")
	case conn != nil && conn.alive.Err() == nil:
		return conn, nil
	}
	return l.connect(ctx)
}

func (l *link) connect(ctx context.Context) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	defer context.AfterFunc(l.life, cancel)()
	// With no capabilities there are no roots, which would replace a server's own list of directories.
	client := sdk.NewClient(&sdk.Implementation{Name: "holdfast", Version: "1"}, &sdk.ClientOptions{Capabilities: &sdk.ClientCapabilities{}})

	var transport sdk.Transport = &sdk.StreamableClientTransport{
		Endpoint: strings.TrimSpace(l.URL), HTTPClient: &http.Client{Transport: l}, DisableStandaloneSSE: true, MaxEventSize: messageBytes,
	}
	stop := func() string { return "" }
	if l.Command != "" {
		process := &child{Server: l.Server}
		transport, stop = process, process.stop
	}
	session, err := client.Connect(ctx, transport, nil)
	if err != nil {
		if wrapper, ok := errors.AsType[*url.Error](err); ok {
			err = wrapper.Err // The wrapper repeats the URL.
		}
		return nil, l.errorf("did not start: %v%s", err, stop())
	}
	conn := &connection{ClientSession: session}
	conn.alive, conn.retire = context.WithCancel(l.life)
	l.watchers.Go(func() {
		_ = session.Wait() // Why it ended is in what the child wrote.
		conn.retire()
	})
	l.watchers.Go(func() {
		<-conn.alive.Done()
		_ = session.Close()
		lastWords := stop()
		if l.life.Err() == nil {
			l.log.Warn().Msg(upstream.Redact("MCP server is gone, and the next call brings it back"+lastWords, l.secrets()))
		}
	})
	return conn, nil
}

// RoundTrip adds the server's headers. The SDK follows no redirect to another origin.
func (l *link) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	for name, value := range l.Headers {
		req.Header.Set(name, value)
	}
	return l.transport.RoundTrip(req)
}

func (l *link) close() {
	l.end()
	l.slot <- <-l.slot // Waits for a start that is under way.
	l.watchers.Wait()
}

func (l *link) errorf(format string, args ...any) error {
	return fmt.Errorf("MCP server %q %s", l.Name, upstream.Redact(fmt.Sprintf(format, args...), l.secrets()))
}
