package mcp

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// startTimeout leaves npx or uvx the time to download a server.
	startTimeout = 2 * time.Minute
	// discoverWait is how long a child has to answer the newer greeting, before it gets the older one.
	discoverWait = 5 * time.Second
	// lastWithInitialize is the newest version of the protocol that has the older greeting.
	lastWithInitialize = "2025-11-25"
)

// connection is one session with a server, and for stdio one run of it.
type connection struct {
	*sdk.ClientSession
	// usable ends when no further request should go here, and retire ends it.
	usable context.Context
	retire context.CancelFunc
	// users is read-locked by each request. The session is closed only after the last of them.
	users sync.RWMutex
}

// greeting says how a session is opened.
type greeting struct {
	version string
	// impatient gives up on the newer greeting after discoverWait. gaveUp records that it did.
	impatient, gaveUp bool
}

// connect opens a session, with its users read-locked.
// The SDK first tries a greeting that older children ignore, or die of.
func (l *link) connect(ctx context.Context) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	defer context.AfterFunc(l.life, cancel)()
	first := &greeting{impatient: l.Command != ""}
	conn, lastWords, err := l.greet(ctx, first)
	switch {
	case err == nil || l.Command == "" || ctx.Err() != nil:
	case errors.Is(err, errStopped) || errors.Is(err, sdk.ErrConnectionClosed):
		conn, lastWords, err = l.greet(ctx, &greeting{version: lastWithInitialize})
	case first.gaveUp: // It was slow to start, and knows only the newer greeting.
		conn, lastWords, err = l.greet(ctx, &greeting{})
	}
	if err != nil {
		return nil, l.errorf("did not start: %s%s", describe(err), lastWords)
	}
	return conn, nil
}

func (l *link) greet(ctx context.Context, how *greeting) (_ *connection, lastWords string, err error) {
	client := sdk.NewClient(&sdk.Implementation{Name: "holdfast", Version: "1"}, &sdk.ClientOptions{
		// With no capabilities there are no roots, which would replace a server's own list of directories.
		Capabilities: &sdk.ClientCapabilities{},
		// A handler makes the SDK subscribe. The translator sees the notifications, in their order among the results.
		ToolListChangedHandler: func(context.Context, *sdk.ToolListChangedRequest) {},
	})
	client.AddSendingMiddleware(how.middleware)
	conn := &connection{}
	conn.usable, conn.retire = context.WithCancel(l.life)
	transport, stop := l.newTransport(conn)
	if conn.ClientSession, err = client.Connect(ctx, transport, &sdk.ClientSessionOptions{ProtocolVersion: how.version}); err != nil {
		conn.retire()
		return nil, stop(), err
	}
	conn.users.RLock()
	l.workers.Go(func() {
		_ = conn.Wait() // Why it ended is in what the child wrote.
		conn.retire()
	})
	l.workers.Go(func() {
		<-conn.usable.Done()
		conn.users.Lock() // For good: nobody may use it again.
		_ = conn.Close()
		lastWords := stop()
		if l.life.Err() == nil {
			l.log.Warn().Msg(l.redact("MCP server's session is gone, with its state, and the next call opens another" + lastWords))
		}
	})
	return conn, "", nil
}

// newTransport gives the SDK's way to the server, and the function that ends it and gives a child's last words.
func (l *link) newTransport(conn *connection) (sdk.Transport, func() string) {
	if l.Command != "" {
		process := &child{Server: l.Server, translator: l.translator, lost: conn.retire}
		return process, process.stop
	}
	life, end := context.WithCancel(l.life)
	shield := &httpShield{
		translator: l.translator, client: &http.Client{Transport: l.transport, CheckRedirect: sameServer},
		headers: l.Headers, granted: &l.granted, life: life, streams: &l.workers, turns: l.turns,
	}
	transport := &sdk.StreamableClientTransport{Endpoint: strings.TrimSpace(l.URL), HTTPClient: &http.Client{Transport: shield}, MaxEventSize: -1}
	return transport, func() string {
		end()
		return ""
	}
}

// middleware lets a transport abort each request by itself.
func (g *greeting) middleware(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, req sdk.Request) (sdk.Result, error) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		hurried := g.impatient && method == "server/discover"
		if hurried {
			defer time.AfterFunc(discoverWait, func() { cancel(errNoAnswer) }).Stop()
		}
		result, err := next(context.WithValue(ctx, abortKey{}, cancel), method, req)
		if list, ok := result.(*sdk.ListToolsResult); ok {
			list.TTLMs = 0 // Tools are listed only when they may have changed, so the SDK must not cache them.
		}
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		if hurried {
			g.gaveUp = errors.Is(err, errNoAnswer)
		}
		return result, err
	}
}

// forgotten gives an error if an HTTP server no longer knows the session. A ping can
// find that out and be repeated; a call that is refused may have run all the same.
func (c *connection) forgotten(ctx context.Context) error {
	if c.ID() == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	err := c.Ping(ctx, nil)
	if f, ok := errors.AsType[*failure](err); ok && (f.temporary || f.status == 0 && f.cause != errRejected.cause) {
		return nil
	}
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && refusal.Code == jsonrpc.CodeMethodNotFound || ctx.Err() != nil {
		return nil
	}
	return err
}

// describe gives all that is known of an error, for the operator, without the SDK's wrappers.
func describe(err error) string {
	if f, ok := errors.AsType[*failure](err); ok {
		return "it " + f.Error()
	}
	return err.Error()
}
