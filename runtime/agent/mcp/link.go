package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"
)

// Children exit over a line that their parser cannot take, or answer it without an id. These bounds are below the usual parsers'.
const (
	stdioArgsBytes = 8 << 20
	stdioArgsDepth = 100
)

// link is the way to one server. It connects again when a request finds the connection gone.
type link struct {
	Server
	// granted holds further headers, if the link is one user's.
	granted    grant
	translator translator
	transport  http.RoundTripper
	// turns admits large HTTP answers.
	turns chan struct{}
	log   zerolog.Logger

	life context.Context
	end  context.CancelFunc
	// slot holds the connection, or nil. Who takes it out may replace it.
	slot    chan *connection
	workers sync.WaitGroup
}

// newLink gives a link that calls toolsChanged, which must not block, when the server's tools may have changed.
func newLink(server Server, opts Options, toolsChanged func()) *link {
	l := &link{
		Server: server, transport: cmp.Or(opts.Transport, http.DefaultTransport), turns: make(chan struct{}, largeTurns),
		log: opts.Log.With().Str("mcpServer", server.Name).Logger(), slot: make(chan *connection, 1),
	}
	strayLog := l.log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute})
	l.translator = translator{
		// A little more than the limit is kept, so that the runtime still sees that it must cut and mark the output.
		outputBytes: cmp.Or(opts.OutputBytes, messageBytes) + 1024, toolsChanged: toolsChanged,
		stray: func(text string) {
			if line := strayLog.Warn(); line.Enabled() {
				line.Str("text", l.redact(excerpt(text))).Msg("MCP server sent text that is not a message")
			}
		},
	}
	l.life, l.end = context.WithCancel(context.Background())
	l.slot <- nil
	return l
}

// call sends a call once, whatever becomes of it. Its error is for users and models.
func (l *link) call(ctx context.Context, name string, args json.RawMessage) (*sdk.CallToolResult, error) {
	if l.Command != "" && (len(args) > stdioArgsBytes || protocol.Depth(args) > stdioArgsDepth) {
		return nil, l.errorf("takes arguments of up to %d MiB, nested up to %d deep, so the tool did not run", stdioArgsBytes>>20, stdioArgsDepth)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.life, cancel)()
	conn, err := l.acquire(ctx)
	if err != nil {
		// Why is for the operator: what a server writes as it dies is not for each user to see.
		l.log.Error().Err(err).Msg("MCP server is not available")
		return nil, l.errorf("is not available, so the tool did not run")
	}
	defer conn.users.RUnlock()
	result, err := conn.CallTool(ctx, &sdk.CallToolParams{Name: name, Arguments: args})
	if err == nil {
		return result, nil
	}
	f, failed := errors.AsType[*failure](err)
	refusal, answered := errors.AsType[*jsonrpc.Error](err)
	switch {
	case ctx.Err() != nil:
		return nil, l.errorf("gave no result%s: %v", outcomeUnknown, ctx.Err())
	case failed:
	case errors.Is(err, sdk.ErrConnectionClosed):
		f = errStopped
	case answered && refusedUnrun(refusal):
		l.translator.toolsChanged() // Not every server says when they do.
		return nil, l.errorf("refused the call: %s", refusal.Message)
	case answered:
		return nil, l.errorf("reported an error%s: %s", outcomeUnknown, refusal.Message)
	default:
		f = errUnreadable
	}
	l.log.Warn().Str("tool", name).Str("error", l.redact(describe(err))).Msg("MCP call failed")
	return nil, l.errorf("%s%s", f.cause, outcomeUnknown)
}

// acquire gives a connection whose session the server knows, with its users read-locked.
func (l *link) acquire(ctx context.Context) (*connection, error) {
	conn, fresh, err := l.current(ctx)
	if err != nil || fresh {
		return conn, err
	}
	if err := conn.forgotten(ctx); err != nil {
		l.log.Debug().Str("error", l.redact(describe(err))).Msg("MCP server refused a ping")
		conn.retire()
		conn.users.RUnlock()
		conn, _, err = l.current(ctx)
		return conn, err
	}
	return conn, nil
}

// current gives the connection with its users read-locked. It opens a fresh one if there is none.
func (l *link) current(ctx context.Context) (conn *connection, fresh bool, err error) {
	select {
	case conn = <-l.slot:
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
	defer func() { l.slot <- conn }()
	if l.life.Err() != nil {
		return nil, false, l.errorf("has been stopped")
	}
	if conn != nil && conn.usable.Err() == nil {
		if held := conn.users.TryRLock(); held {
			return conn, false, nil
		}
	}
	if conn, err = l.connect(ctx); err != nil {
		return nil, false, err
	}
	l.translator.toolsChanged()
	return conn, true, nil
}

func (l *link) close() {
	l.end()
	l.slot <- <-l.slot // Waits for a start that is under way.
	l.workers.Wait()
}

func (l *link) redact(text string) string { return upstream.Redact(l.granted.hide(text), l.secrets()) }

func (l *link) errorf(format string, args ...any) error {
	return fmt.Errorf("MCP server %q %s", l.Name, l.redact(fmt.Sprintf(format, args...)))
}
