package main

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent"
	"github.com/holdfast-gateway/holdfast/runtime/agent/agui"
	"github.com/holdfast-gateway/holdfast/runtime/agent/aisdk"
	"github.com/holdfast-gateway/holdfast/runtime/agent/anthropic"
	"github.com/holdfast-gateway/holdfast/runtime/agent/openai"
)

const agentKeyVariable = "HOLDFAST_AGENT_KEY"

// agentFlags choose the agents and their tools.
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
	Agents           string        `placeholder:"FILE" help:"A JSON file of several agents and their tool servers, in place of --agent and its settings."`

	MCPUserConnections int           `name:"mcp-user-connections" default:"1000" help:"How many connections to perUser tool servers this instance keeps, for all users together."`
	MCPUserIdle        time.Duration `name:"mcp-user-idle" default:"5m" help:"How long such a connection is kept unused."`
}

var agentKinds = []string{"demo", "openai-responses", "openai", "anthropic", "ai-sdk", "agui"}

// wording is what messages call an agent's settings: by their flags, or by their fields in a file.
type wording struct{ kind, url, model, key, repeatable, mcp string }

func (f *agentFlags) wording() wording {
	if f.Agents != "" {
		return wording{kind: `"kind":`, url: `"url"`, model: `"model"`, key: `"key"`, repeatable: `"repeatable"`, mcp: `"mcp"`}
	}
	return wording{kind: "--agent", url: "--agent-url", model: "--model", key: agentKeyVariable, repeatable: "--agent-repeatable", mcp: "--mcp"}
}

// newUpstream makes an agent of any kind but the demo.
func newUpstream(kind string, say wording, cfg agent.Config) (runtime.Agent, error) {
	newAgent, vendorURL, vendorVariable := openai.New, openai.VendorURL, "OPENAI_API_KEY"
	switch kind {
	case "ai-sdk":
		if cfg.URL == "" {
			return nil, fmt.Errorf("%s ai-sdk needs %s, the address of the chat route", say.kind, say.url)
		}
		return aisdk.New(cfg)
	case "agui":
		if cfg.URL == "" {
			return nil, fmt.Errorf("%s agui needs %s, the address of the AG-UI endpoint", say.kind, say.url)
		}
		return agui.New(cfg)
	case "openai-responses":
		newAgent = openai.NewResponses
	case "anthropic":
		newAgent, vendorURL, vendorVariable = anthropic.New, anthropic.VendorURL, "ANTHROPIC_API_KEY"
	}
	if cfg.Model == "" {
		return nil, fmt.Errorf("%s %s needs %s, the name of the model to ask", say.kind, kind, say.model)
	}
	cfg.URL = cmp.Or(cfg.URL, vendorURL)
	if sameOrigin(cfg.URL, vendorURL) {
		if cfg.Key = cmp.Or(cfg.Key, strings.TrimSpace(os.Getenv(vendorVariable))); cfg.Key == "" {
			return nil, fmt.Errorf("%s needs a key: set %s or %s, or name another server with %s", vendorURL, say.key, vendorVariable, say.url)
		}
	} else if cfg.Key == "" && os.Getenv(vendorVariable) != "" {
		cfg.Log.Warn().Msgf("%s is sent only to %s; if this upstream needs a key, set %s", vendorVariable, vendorURL, say.key)
	}
	return newAgent(cfg)
}

func sameOrigin(a, b string) bool {
	first, errFirst := url.Parse(strings.TrimSpace(a))
	second, errSecond := url.Parse(b)
	return errFirst == nil && errSecond == nil && first.Scheme == second.Scheme && strings.EqualFold(first.Host, second.Host)
}
