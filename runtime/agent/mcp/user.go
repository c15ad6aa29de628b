package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"golang.org/x/net/http/httpguts"
)

// userListTimeout bounds how long a step waits for a server's list of one user's tools.
const userListTimeout = 15 * time.Second

// userSource is one user's connection to a server, and the tools that it lists for that user.
type userSource struct {
	*source
	owner runtime.CredentialsRequest
	ask   func(context.Context, runtime.CredentialsRequest) (map[string]string, error)
	tools atomic.Pointer[[]runtime.Tool]
	// refused says that the back end's last answer was no. The connection is then closed as soon as it is idle.
	refused atomic.Bool
}

func newUserSource(server Server, opts Options, owner runtime.CredentialsRequest) *userSource {
	u := &userSource{owner: owner, ask: opts.Credentials}
	opts.Log = opts.Log.With().Str("user", owner.User).Logger()
	u.source = newSource(server, opts, func(_ *source, tools []runtime.Tool) { u.tools.Store(&tools) })
	u.tools.Store(new([]runtime.Tool))
	u.listed <- 0
	u.translator.toolsChanged()
	return u
}

// authorize gets the headers for the requests that follow. Nothing may be sent after an error.
func (u *userSource) authorize(ctx context.Context) (err error) {
	var given map[string]string
	if u.ask != nil {
		given, err = u.ask(ctx, u.owner)
	}
	_, refused := errors.AsType[*runtime.Refusal](err)
	u.refused.Store(refused)
	if err != nil {
		return err
	}
	headers := http.Header{}
	for name, value := range given {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return errors.New("the hook gave a header that HTTP cannot carry")
		}
		headers.Set(name, value)
	}
	headers.Set("Holdfast-User", url.PathEscape(u.owner.User))
	u.granted.set(headers)
	return nil
}

// current gives the user's tools, and asks the back end and the server only if they may have changed.
func (u *userSource) current(ctx context.Context) ([]runtime.Tool, error) {
	var err error
	if u.stale(ctx) || u.refused.Load() {
		if err = u.authorize(ctx); err == nil {
			err = u.refresh(ctx)
		}
	}
	if u.refused.Load() {
		return nil, nil
	}
	return *u.tools.Load(), err
}

// run calls a tool by the server's own name for it, with credentials that were asked for just now.
func (u *userSource) run(ctx context.Context, name string, call runtime.Invocation) (any, error) {
	err := u.authorize(ctx)
	if refusal, ok := errors.AsType[*runtime.Refusal](err); ok {
		return nil, u.errorf("is closed to this user, so the tool did not run: %s", cmp.Or(refusal.Message, refusal.Code))
	} else if err != nil {
		u.log.Error().Err(err).Msg("the hook gave no credentials")
		return nil, u.errorf("is not available, so the tool did not run")
	}
	value, err := u.callTool(ctx, name, call.Args)
	if err != nil {
		err = errors.New(u.granted.hide(err.Error()))
	}
	return u.granted.hideIn(value), err
}

// userTools gives the tools that these servers list for a run's user. A server that cannot be asked has none.
func (b *Toolbox) userTools(ctx context.Context, servers []Server, run runtime.RunInfo) []runtime.Tool {
	ctx, cancel := context.WithTimeout(ctx, userListTimeout)
	defer cancel()
	listings, answered := make([]listing, len(servers)), make([]bool, len(servers))
	var wg sync.WaitGroup
	for i, server := range servers {
		wg.Go(func() {
			err := b.asUser(ctx, server, run, func(u *userSource) error {
				tools, err := u.current(ctx)
				listings[i], answered[i] = listing{u.source, slices.Clone(tools)}, err == nil && !u.refused.Load()
				return err
			})
			if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
				b.reserved.noteFailure(server.Name)
				b.opts.Log.Error().Str("mcpServer", server.Name).Str("user", run.User).Err(err).Msg("MCP server's tools could not be listed for a user")
			}
			for n, tool := range listings[i].tools {
				listings[i].tools[n].Run = b.userTool(server, tool.Name)
			}
		})
	}
	wg.Wait()
	names := b.catalog.beside()
	// Which servers answer may change between a call's approval and its run, so among several no tool gets a plain name.
	for i := 0; i < len(listings) && len(servers) > 1; i++ {
		for _, tool := range listings[i].tools {
			names.taken[spell(tool.Name)] = true
		}
	}
	names.update(slices.DeleteFunc(listings, func(l listing) bool { return l.from == nil })...)
	for i, server := range servers {
		if answered[i] {
			b.reserved.add(server.Name, names.toolsOf([]string{server.Name}))
		}
	}
	return names.tools()
}

// userTool gives a tool's Run. It finds the connection by the call's own user, and so can use nobody else's.
func (b *Toolbox) userTool(server Server, name string) func(context.Context, runtime.Invocation) (any, error) {
	return func(ctx context.Context, call runtime.Invocation) (value any, err error) {
		err = b.asUser(ctx, server, call.RunInfo, func(u *userSource) (err error) {
			value, err = u.run(ctx, name, call)
			return err
		})
		return value, err
	}
}

func (b *Toolbox) asUser(ctx context.Context, server Server, run runtime.RunInfo, do func(*userSource) error) error {
	if run.User == "" {
		return fmt.Errorf("MCP server %q is for users, and the run has none", server.Name)
	}
	owner := runtime.CredentialsRequest{Space: run.Session.Space, User: run.User, Server: server.Name}
	return b.pool.use(ctx, owner, func() *userSource { return newUserSource(server, b.opts, owner) }, do)
}

// grant holds the headers of a user's connection. The zero value has none.
type grant struct {
	mu      sync.Mutex
	headers http.Header
	// secrets are the newest credentials, also some that were replaced while a call may still go on.
	secrets []string
}

// secretHeader tells credentials from headers such as a tenant's name, which a result may well hold.
var secretHeader = regexp.MustCompile(`(?i)auth|key|token|secret|password|cookie|credential|jwt|session|signature`)

func (g *grant) set(headers http.Header) {
	const keptSecrets, secretChars = 32, 8
	g.mu.Lock()
	defer g.mu.Unlock()
	g.headers = headers
	for name := range headers {
		if secret := upstream.WithoutScheme(headers.Get(name)); secretHeader.MatchString(name) && len(secret) >= secretChars {
			g.secrets = append(slices.DeleteFunc(g.secrets, func(old string) bool { return old == secret }), secret)
		}
	}
	g.secrets = g.secrets[max(len(g.secrets)-keptSecrets, 0):]
}

func (g *grant) addTo(headers http.Header) {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.Copy(headers, g.headers.Clone())
}

// hide takes the credentials out of a text or of JSON, should a server repeat them.
func (g *grant) hide(text string) string {
	g.mu.Lock()
	secrets := slices.Clone(g.secrets)
	g.mu.Unlock()
	for _, secret := range secrets {
		quoted := upstream.Marshal(secret)
		text = strings.ReplaceAll(strings.ReplaceAll(text, string(quoted[1:len(quoted)-1]), "[redacted]"), secret, "[redacted]")
	}
	return text
}

// hideIn is like hide, for a value that [output] gave.
func (g *grant) hideIn(value any) any {
	switch v := value.(type) {
	case string:
		return g.hide(v)
	case json.RawMessage:
		return json.RawMessage(g.hide(string(v)))
	case runtime.WithFiles:
		for i, file := range v.Files {
			v.Files[i].Name, v.Files[i].Data = g.hide(file.Name), []byte(g.hide(string(file.Data)))
		}
		v.Value = g.hideIn(v.Value)
		return v
	}
	return value
}
