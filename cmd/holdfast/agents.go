package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/agentfile"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	"github.com/holdfast-gateway/holdfast/runtime/agent/mcp"
)

// open sets cfg's agents and their tools. Call stop once the runtime has closed.
func (f *agentFlags) open(ctx context.Context, cfg *runtime.Config, opts mcp.Options, authOn bool) (stop func(), err error) {
	if f.ContextTokens <= 0 || f.AgentIdleTimeout <= 0 || f.AgentAttempts <= 0 || f.AgentWait <= 0 || f.MCPUserConnections <= 0 || f.MCPUserIdle <= 0 {
		return nil, errors.New("--context-tokens, --agent-idle-timeout, --agent-attempts, --agent-wait, --mcp-user-connections and --mcp-user-idle must be above zero")
	}
	file, err := f.read()
	if err != nil {
		return nil, err
	}
	for _, entry := range file.Agents {
		named, err := f.build(entry, cfg, opts.Transport)
		if err = cmp.Or(err, checkServers(entry, file.Servers)); err != nil && f.Agents != "" {
			return nil, fmt.Errorf("%s: line %d: agent %q: %w", f.Agents, entry.Line, entry.Name, err)
		} else if err != nil {
			return nil, err
		}
		cfg.Agents = append(cfg.Agents, named)
	}
	var used []mcp.Server
	for _, server := range file.Servers {
		switch {
		case !slices.ContainsFunc(file.Agents, func(a agentfile.Agent) bool { return slices.Contains(a.MCP, server.Name) }):
			cfg.Log.Warn().Str("mcpServer", server.Name).Msg(`no agent names this MCP server in its "mcp", so it is not started`)
		case authOn && !server.Shared && !server.PerUser:
			return nil, fmt.Errorf(`all users would reach the same MCP server %q, and through it each other's data; `+
				`if that is intended, add "shared": true to its entry, or "perUser": true if it tells users apart`, server.Name)
		default:
			used = append(used, server)
		}
	}
	opts.Log, opts.OutputBytes = cfg.Log, cfg.Limits.ToolOutputBytes
	opts.UserConnections, opts.UserIdle = f.MCPUserConnections, f.MCPUserIdle
	toolbox, err := mcp.Start(ctx, used, opts)
	if err != nil {
		return nil, err
	}
	for i, entry := range file.Agents {
		toolbox.Offer(&cfg.Agents[i], entry.MCP...)
	}
	return toolbox.Close, nil
}

// read gives the agents file, or what the flags say in its terms, with the servers of the MCP file.
func (f *agentFlags) read() (file agentfile.File, err error) {
	var servers []mcp.Server
	if f.MCP != "" {
		if servers, err = mcp.ReadFile(f.MCP); err != nil {
			return file, err
		}
	}
	if f.Agents == "" {
		entry := agentfile.Agent{
			Name: f.Agent, Kind: f.Agent, URL: f.AgentURL, Model: strings.TrimSpace(f.Model), System: f.System,
			Params: json.RawMessage(f.AgentParams), Repeatable: f.AgentRepeatable, Listed: true, MCP: serverNames(servers),
		}
		if f.Agent != "demo" {
			entry.Key, err = readSecret(agentKeyVariable, "--agent-key-file", f.AgentKeyFile)
		}
		return agentfile.File{Agents: []agentfile.Agent{entry}, Servers: servers}, err
	}
	if f.Agent != "demo" || f.AgentRepeatable || cmp.Or(f.AgentURL, f.AgentKeyFile, f.Model, f.System, f.AgentParams) != "" {
		return file, errors.New("--agents takes the place of --agent, --agent-url, --agent-key-file, --model, --system, --agent-params and --agent-repeatable; set those in the file")
	}
	if file, err = agentfile.Read(f.Agents); err != nil {
		return file, err
	}
	for _, server := range servers {
		if slices.Contains(serverNames(file.Servers), server.Name) {
			return file, fmt.Errorf("both %s and %s have an MCP server %q; keep one", f.Agents, f.MCP, server.Name)
		}
	}
	file.Servers = append(file.Servers, servers...)
	return file, nil
}

func serverNames(servers []mcp.Server) (names []string) {
	for _, server := range servers {
		names = append(names, server.Name)
	}
	return names
}

func checkServers(entry agentfile.Agent, servers []mcp.Server) error {
	for _, name := range entry.MCP {
		if known := serverNames(servers); !slices.Contains(known, name) {
			return fmt.Errorf("there is no MCP server %q; those that are enabled are %q", name, known)
		}
	}
	return nil
}

// build makes an entry's agent. Where the entry is silent on times and sizes, the flags hold.
func (f *agentFlags) build(entry agentfile.Agent, cfg *runtime.Config, transport http.RoundTripper) (named runtime.NamedAgent, err error) {
	named = runtime.NamedAgent{Name: entry.Name, Unlisted: !entry.Listed}
	say := f.wording()
	switch {
	case !slices.Contains(agentKinds, entry.Kind):
		return named, fmt.Errorf(`its "kind" must be one of %s`, strings.Join(agentKinds, ", "))
	case entry.Repeatable && entry.Kind != "ai-sdk" && entry.Kind != "agui":
		return named, fmt.Errorf("%s is for %s ai-sdk and agui", say.repeatable, say.kind)
	case entry.Kind == "ai-sdk" && len(entry.MCP) > 0:
		return named, fmt.Errorf("%s ai-sdk takes no %s; give the tools to the route", say.kind, say.mcp)
	case entry.Kind == "demo" && (cmp.Or(entry.URL, entry.Model, entry.System, string(entry.Params)) != "" || len(entry.MCP) > 0):
		return named, fmt.Errorf("the demo agent takes no URL, model, system prompt, parameters or MCP servers; add %s openai-responses, openai, anthropic, ai-sdk or agui", say.kind)
	case entry.Kind == "demo":
		named.Agent, named.Tools = demo.Agent{Metered: cfg.Webhooks != nil}, demo.Tools()
		return named, nil
	}
	named.Agent, err = newUpstream(entry.Kind, say, agent.Config{
		URL: entry.URL, Key: entry.Key, Model: entry.Model, System: entry.System, Params: entry.Params, Headers: entry.Headers,
		ContextTokens: cmp.Or(entry.ContextTokens, f.ContextTokens), Attempts: cmp.Or(entry.Attempts, f.AgentAttempts),
		IdleTimeout: cmp.Or(time.Duration(entry.IdleTimeout), f.AgentIdleTimeout), Wait: cmp.Or(time.Duration(entry.Wait), f.AgentWait),
		Repeatable: entry.Repeatable, Transport: transport, Log: cfg.Log,
	})
	return named, err
}
