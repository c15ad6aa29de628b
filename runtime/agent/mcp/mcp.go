// Package mcp offers the tools of Model Context Protocol servers to an agent.
//
// Many users' calls share one session with a server, and the SDK ends a session over any
// message that it cannot take. So the transports here read what a server sends first, fail
// only the request that it belongs to, and give the SDK nothing but well-formed messages.
package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/logqueue"
	"github.com/rs/zerolog"
)

// Options are the optional settings of [Start].
type Options struct {
	// Transport carries each HTTP request. The default is [http.DefaultTransport].
	Transport http.RoundTripper
	// Log hears of servers that start and stop, and of why calls fail. The default logs nothing.
	Log zerolog.Logger
	// OutputBytes is the runtime's limit on a tool's output. With it, the part of a
	// result that the runtime would cut off is dropped at once, which saves memory.
	OutputBytes int

	// Credentials gives the headers for a user's requests to a server that is PerUser, or a [*runtime.Refusal].
	// It is asked before each call and each list. Without it, such a server gets only Holdfast-User.
	Credentials func(context.Context, runtime.CredentialsRequest) (map[string]string, error)
	// UserConnections bounds the connections to such servers, and UserIdle
	// closes one that is not used. The defaults are 1,000 and 5 minutes.
	UserConnections int
	UserIdle        time.Duration
}

// Toolbox holds running servers.
type Toolbox struct {
	// Tools are those that the servers listed at the start. A tool keeps its own
	// name unless another has it too: then each is "<server>__<tool>".
	Tools    []runtime.Tool
	sources  []*source
	perUser  []Server
	pool     pool
	opts     Options
	catalog  catalog
	reserved reservedNames
	logQueue *logqueue.Queue
}

// Start starts or connects to each server, but those that are PerUser, and fails if any does. ctx bounds only the start.
func Start(ctx context.Context, servers []Server, opts Options) (*Toolbox, error) {
	box := &Toolbox{catalog: catalog{known: map[*source]map[string]*entry{}, taken: map[string]bool{}}}
	opts.Log, box.logQueue = logqueue.New(opts.Log)
	box.opts = opts
	box.reserved = reservedNames{offered: map[string]map[string]bool{}, failed: map[string]bool{}}
	box.pool = pool{
		limit: cmp.Or(opts.UserConnections, 1000), idle: cmp.Or(opts.UserIdle, 5*time.Minute),
		held: map[runtime.CredentialsRequest]*pooled{}, freed: make(chan struct{}),
	}
	box.perUser = slices.DeleteFunc(slices.Clone(servers), func(s Server) bool { return !s.PerUser })
	for _, server := range box.perUser {
		if err := server.check(); err != nil {
			return nil, fmt.Errorf("MCP server %q is not set up right: %w", server.Name, err)
		}
	}
	servers = slices.DeleteFunc(slices.Clone(servers), func(s Server) bool { return s.PerUser })
	listings, errs := make([]listing, len(servers)), make([]error, len(servers))
	var wg sync.WaitGroup
	for i, server := range servers {
		s := newSource(server, opts, func(s *source, tools []runtime.Tool) { box.catalog.update(listing{s, tools}) })
		box.sources, listings[i].from = append(box.sources, s), s
		wg.Go(func() { listings[i].tools, errs[i] = s.start(ctx) })
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		box.Close()
		return nil, err
	}
	box.catalog.update(listings...)
	box.Tools = slices.Clone(box.Current())
	for _, s := range box.sources {
		s.workers.Go(s.follow)
	}
	return box, nil
}

// Current gives the tools that the servers list now, for [runtime.Config.Toolbox]. It does not block, and
// its result must not be changed. A name always means the same tool, and new tools come after the others.
func (b *Toolbox) Current() []runtime.Tool { return b.catalog.tools() }

// Offer gives an agent the tools of the servers with these names. Only so does it get those of a server that is PerUser.
func (b *Toolbox) Offer(agent *runtime.NamedAgent, servers ...string) {
	agent.Toolbox = func() []runtime.Tool { return b.catalog.toolsOf(servers) }
	perUser := slices.DeleteFunc(slices.Clone(b.perUser), func(s Server) bool { return !slices.Contains(servers, s.Name) })
	if len(perUser) > 0 {
		agent.UserTools = func(ctx context.Context, run runtime.RunInfo) []runtime.Tool { return b.userTools(ctx, perUser, run) }
		agent.Reserved = func(name string) bool { return b.reserved.has(servers, name) }
	}
}

// Close stops each server and all that it started, and waits for that. Later calls of the tools fail.
func (b *Toolbox) Close() {
	var wg sync.WaitGroup
	for _, s := range b.sources {
		wg.Go(s.close)
	}
	b.pool.close()
	wg.Wait()
	b.logQueue.Flush()
}
