package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
)

// NamedAgent is one of [Config].Agents.
type NamedAgent struct {
	// Name is what a prompt or the hook chooses it by. Unfinished runs are stored with it.
	Name  string
	Agent Agent
	// Unlisted keeps it from clients. Only the hook can choose it.
	Unlisted bool
	// Tools and Toolbox are as in [Config], for this agent alone.
	Tools   []Tool
	Toolbox func() []Tool
	// UserTools gives further tools for one run's user. It is called before each
	// step and each tool call, and may block. All other tools win over it on a name.
	UserTools func(ctx context.Context, run RunInfo) []Tool
	// Reserved reports whether a prompt's tool must not have that name, though no tool of the run has it now.
	Reserved func(name string) bool
}

// codeUnknownAgent fails a run whose agent this instance does not have.
const codeUnknownAgent = "unknown_agent"

// roster holds all agents, the default first. Each has the tools that the agents share, too.
type roster []NamedAgent

func newRoster(cfg Config) (roster, error) {
	agents := slices.Clone(cfg.Agents)
	for _, a := range agents {
		if !protocol.ValidID(a.Name) || a.Agent == nil {
			return nil, fmt.Errorf("agent %q needs an Agent, and a Name that is %s", a.Name, protocol.IDRule)
		}
	}
	if cfg.Agent != nil {
		agents = slices.Insert(agents, 0, NamedAgent{Name: cfg.AgentName, Agent: cfg.Agent})
	}
	if len(agents) == 0 || agents[0].Unlisted {
		return nil, errors.New("runtime.Config needs an Agent, or Agents of which the first is listed")
	}
	for i := range agents {
		a := &agents[i]
		if slices.ContainsFunc(agents[:i], func(other NamedAgent) bool { return other.Name == a.Name }) {
			return nil, fmt.Errorf("two agents have the name %q", a.Name)
		}
		own := a.Toolbox
		a.Tools = slices.Concat(cfg.Tools, a.Tools)
		a.Toolbox = func() []Tool { return merged(merged(nil, own), cfg.Toolbox) }
		if err := a.checkTools(); err != nil {
			return nil, fmt.Errorf("agent %s: %w", a.Name, err)
		}
	}
	return agents, nil
}

func (a *NamedAgent) checkTools() error {
	names := map[string]bool{}
	for _, tool := range a.Tools {
		if tool.Name == "" || tool.Run == nil || names[tool.Name] {
			return fmt.Errorf("tool %q needs a name of its own and a Run function", tool.Name)
		}
		names[tool.Name] = true
	}
	if checker, ok := a.Agent.(ToolChecker); ok {
		return checker.CheckTools(merged(slices.Clone(a.Tools), a.Toolbox))
	}
	return nil
}

// merged appends the tools of more, unless that is nil, whose names are not taken yet.
func merged(tools []Tool, more func() []Tool) []Tool {
	if more == nil {
		return tools
	}
	earlier := tools
	for _, tool := range more() {
		if !slices.ContainsFunc(earlier, func(taken Tool) bool { return taken.Name == tool.Name }) {
			tools = append(tools, tool)
		}
	}
	return tools
}

// toolsFor gives a copy of the tools that a run may call now.
func (a *NamedAgent) toolsFor(ctx context.Context, p prepared) []Tool {
	allowed := p.info.AllowedTools
	tools := merged(slices.Clone(a.Tools), a.Toolbox)
	if a.UserTools != nil && (allowed == nil || len(allowed) > 0) {
		tools = merged(tools, func() []Tool { return a.UserTools(ctx, p.ownInfo()) })
	}
	tools = merged(tools, p.clientTools)
	return slices.DeleteFunc(tools, func(tool Tool) bool { return allowed != nil && !slices.Contains(allowed, tool.Name) })
}

func (p prepared) clientTools() (tools []Tool) {
	for _, tool := range p.declared {
		if p.agent.Reserved == nil || !p.agent.Reserved(tool.Name) {
			tools = append(tools, Tool{Name: tool.Name, Description: tool.Description, Schema: tool.Schema, Client: true})
		}
	}
	return tools
}

// named gives a run's agent. A run of format 1 names none, and gets the default.
func (r roster) named(name string) (*NamedAgent, error) {
	i := slices.IndexFunc(r, func(a NamedAgent) bool { return a.Name == name || name == "" })
	if i < 0 {
		return nil, &RunError{Code: codeUnknownAgent, Message: fmt.Sprintf("the server no longer has this run's agent, %q", name)}
	}
	return &r[i], nil
}

func (r roster) names() (listed, all machine.Agents) {
	for _, a := range r {
		if all = append(all, a.Name); !a.Unlisted {
			listed = append(listed, a.Name)
		}
	}
	return listed, all
}

// AgentName is the name of the default agent.
func (rt *Runtime) AgentName() string { return rt.agents[0].Name }

// AgentNames gives those that a prompt may ask for, the default first.
func (rt *Runtime) AgentNames() []string {
	listed, _ := rt.agents.names()
	return listed
}
