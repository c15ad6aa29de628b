package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/agui"
	"github.com/holdfast-gateway/holdfast/runtime/agent/aisdk"
	"github.com/holdfast-gateway/holdfast/runtime/agent/anthropic"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	"github.com/holdfast-gateway/holdfast/runtime/agent/mcp"
	"github.com/holdfast-gateway/holdfast/runtime/agent/openai"
)

const agentKeyVariable = "HOLDFAST_AGENT_KEY"

// agentFlags choose the agent and its tools.
type agentFlags struct {
	Agent            string        `enum:"demo,openai-responses,openai,anthropic,ai-sdk,agui" default:"demo" help:"Who answers: demo, openai-responses (OpenAI's Responses API), openai (any Chat Completions server), anthropic, ai-sdk (an AI SDK chat route) or agui."`
	AgentURL         string        `name:"agent-url" placeholder:"URL" help:"The model API's base URL (default: the vendor's), or the address of your own agent."`
	AgentKeyFile     string        `placeholder:"FILE" help:"A file that holds the upstream's key, in place of HOLDFAST_AGENT_KEY."`
	Model            string        `placeholder:"NAME" help:"The model to ask. Required by the model APIs."`
	System           string        `placeholder:"TEXT" help:"The system prompt."`
	AgentParams      string        `placeholder:"JSON" help:"An object of further fields for each request, such as a limit on output tokens."`
	ContextTokens    int           `default:"128000" help:"How much history a request may hold, in estimated tokens."`
	AgentIdleTimeout time.Duration `default:"5m" help:"How long the upstream may send nothing but keep-alives."`
	AgentAttempts    int           `default:"4" help:"How many times to try a request that may succeed later."`
	AgentRepeatable  bool          `help:"Let your own agent's run go on after a crash or a cut. Each of its tools must be safe to repeat, or claim its call first."`
	AgentWait        time.Duration `default:"2m" help:"How long a repeatable agent that is not there is waited for, as during a deploy."`
	MCP              string        `name:"mcp" placeholder:"FILE" help:"A JSON file whose mcpServers object lists tool servers."`
}

// open sets cfg's agent and tools. Call stop once the runtime has closed.
func (f *agentFlags) open(ctx context.Context, cfg *runtime.Config, transport http.RoundTripper, authOn bool) (stop func(), err error) {
	cfg.AgentName = f.Agent
	switch {
	case f.AgentRepeatable && f.Agent != "ai-sdk" && f.Agent != "agui":
		return nil, errors.New("--agent-repeatable is for --agent ai-sdk and agui")
	case f.MCP != "" && f.Agent == "ai-sdk":
		return nil, errors.New("--agent ai-sdk takes no --mcp; give the tools to the route")
	}
	if f.Agent == "demo" {
		if cmp.Or(f.AgentURL, f.Model, f.System, f.AgentParams, f.MCP) != "" {
			return nil, errors.New("the demo agent takes no --agent-url, --model, --system, --agent-params or --mcp; add --agent openai-responses, openai, anthropic, ai-sdk or agui")
		}
		cfg.Agent, cfg.Tools = demo.Agent{}, demo.Tools()
		return func() {}, nil
	}
	cfg.Agent, err = f.upstream(agent.Config{
		URL: f.AgentURL, Model: strings.TrimSpace(f.Model), System: f.System, Params: json.RawMessage(f.AgentParams),
		ContextTokens: f.ContextTokens, IdleTimeout: f.AgentIdleTimeout, Attempts: f.AgentAttempts, Transport: transport, Log: cfg.Log,
		Repeatable: f.AgentRepeatable, Wait: f.AgentWait,
	})
	if err != nil || f.MCP == "" {
		return func() {}, err
	}
	servers, err := mcp.ReadFile(f.MCP)
	if err != nil {
		return nil, err
	}
	for _, server := range servers {
		if authOn && !server.Shared {
			return nil, fmt.Errorf(`%s: all users would reach the same MCP server %q, and through it each other's data; `+
				`if that is intended, add "shared": true to its entry`, f.MCP, server.Name)
		}
	}
	toolbox, err := mcp.Start(ctx, servers, mcp.Options{Transport: transport, Log: cfg.Log, OutputBytes: cfg.Limits.ToolOutputBytes})
	if err != nil {
		return nil, err
	}
	cfg.Toolbox = toolbox.Current
	return toolbox.Close, nil
}

func (f *agentFlags) upstream(cfg agent.Config) (_ runtime.Agent, err error) {
	if f.ContextTokens <= 0 || f.AgentIdleTimeout <= 0 || f.AgentAttempts <= 0 || f.AgentWait <= 0 {
		return nil, errors.New("--context-tokens, --agent-idle-timeout, --agent-attempts and --agent-wait must be above zero")
	}
	if cfg.Key, err = f.key(); err != nil {
		return nil, err
	}
	newAgent, vendorURL, vendorVariable := openai.New, openai.VendorURL, "OPENAI_API_KEY"
	switch f.Agent {
	case "ai-sdk":
		if cfg.URL == "" {
			return nil, errors.New("--agent ai-sdk needs --agent-url, the address of the chat route")
		}
		return aisdk.New(cfg)
	case "agui":
		if cfg.URL == "" {
			return nil, errors.New("--agent agui needs --agent-url, the address of the AG-UI endpoint")
		}
		return agui.New(cfg)
	case "openai-responses":
		newAgent = openai.NewResponses
	case "anthropic":
		newAgent, vendorURL, vendorVariable = anthropic.New, anthropic.VendorURL, "ANTHROPIC_API_KEY"
	}
	if cfg.Model == "" {
		return nil, fmt.Errorf("--agent %s needs --model, the name of the model to ask", f.Agent)
	}
	cfg.URL = cmp.Or(cfg.URL, vendorURL)
	if sameOrigin(cfg.URL, vendorURL) {
		if cfg.Key = cmp.Or(cfg.Key, strings.TrimSpace(os.Getenv(vendorVariable))); cfg.Key == "" {
			return nil, fmt.Errorf("%s needs a key: set %s or %s, or name another server with --agent-url", vendorURL, agentKeyVariable, vendorVariable)
		}
	} else if cfg.Key == "" && os.Getenv(vendorVariable) != "" {
		cfg.Log.Warn().Msgf("%s is sent only to %s; if this upstream needs a key, set %s", vendorVariable, vendorURL, agentKeyVariable)
	}
	return newAgent(cfg)
}

func (f *agentFlags) key() (string, error) {
	if f.AgentKeyFile == "" {
		return strings.TrimSpace(os.Getenv(agentKeyVariable)), nil
	}
	return readSecret("--agent-key-file", f.AgentKeyFile)
}

func sameOrigin(a, b string) bool {
	first, errFirst := url.Parse(strings.TrimSpace(a))
	second, errSecond := url.Parse(b)
	return errFirst == nil && errSecond == nil && first.Scheme == second.Scheme && strings.EqualFold(first.Host, second.Host)
}
