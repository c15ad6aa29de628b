package machine

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/types"
)

// Agents names those that a prompt may ask for, the default first.
type Agents []string

// Choose gives the agent that a prompt names, or the default if it names none.
func (a Agents) Choose(name string) (string, *protocol.Error) {
	switch {
	case name == "" && len(a) > 0:
		return a[0], nil
	case name == "" || slices.Contains(a, name):
		return name, nil
	}
	return "", protocol.Errorf(protocol.NotFound, "there is no agent %q; the agents are %s", name, strings.Join(a, ", "))
}

// assignment gives who answers the prompt, and a digest of its system prompt and tools, if it or the hook gave any.
func (p *prompt) assignment(d *Decision) (agent, setup string, err *protocol.Error) {
	h := p.Hook
	if h.System != "" || h.Tools != nil || len(p.Tools) > 0 {
		tools := slices.Clone(h.Tools)
		slices.Sort(tools)
		sum := sha256.Sum256(protocol.AppendJSON(nil, []any{h.System, slices.Compact(tools), p.Tools}))
		setup = hex.EncodeToString(sum[:16])
	}
	if h.NoAgent || h.Agent != "" {
		return h.Agent, setup, nil
	}
	agent, err = d.Agents.Choose(p.Agent)
	return agent, setup, err
}

// steers reports whether a queued prompt joins the active run. One that would be answered otherwise waits for a run of its own.
func (d *Decision) steers(q queued) bool {
	r := d.State.Run
	standard, _ := d.Agents.Choose("")
	return q.Steer && !q.NoAgent && q.User == r.User && q.Setup == r.Setup && cmp.Or(q.Agent, standard) == cmp.Or(r.Agent, standard)
}

// Briefing is what the hook gave the model with a prompt. It is the private entry of that message.user.
type Briefing struct {
	System string `json:"system,omitempty"`
	Note   string `json:"note,omitempty"`
}

func hookBytes(h types.HookAnswer) int {
	return EscapedLen(h.System) + EscapedLen(h.Note) + len(strings.Join(h.Tools, `","`))
}
