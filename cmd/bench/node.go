//go:build linux

package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
)

// nodeRows are those whose peers run on Node. token is Holdfast's side of the row of that name.
func (l *lab) nodeRows(ctx context.Context, token *side) []*row {
	ours := &side{Name: "Holdfast", start: l.claiming(ctx), measure: l.timeSteps(dialHoldfast)}
	restate := &side{Name: "Restate", start: l.restate(ctx, 1), measure: l.timeSteps(dialRestate)}
	return []*row{
		{
			Name: "route", Title: "CPU for a token; a resumable AI SDK route", Unit: "µs", Less: true, Least: 20, Goal: 40,
			Ours: token, Peer: &side{Name: "AI SDK", start: l.route(ctx), measure: l.routeCPU},
		},
		{
			Name: "call", Title: "One claimed tool call, or durable step", Unit: "ms", Less: true, Least: 1, Goal: 2,
			Ours: ours, Peer: restate,
		},
		{
			Name: "calls", Title: "The most of those, on two cores", Unit: "a second", Least: 1, Goal: 2,
			Ours: ours, Peer: restate, of: func(r reading) float64 { return r.Rate },
		},
	}
}

// node gives the command that runs one of the programs for Node under another. From 22.18 on, Node reads TypeScript.
func (l *lab) node(ctx context.Context, program string, under []string, args ...string) (instance.Command, error) {
	check := exec.CommandContext(ctx, "node", "--eval", "process.exit(process.features.typescript ? 0 : 1)")
	if err := check.Run(); err != nil {
		return instance.Command{}, fmt.Errorf("this row needs Node 22.18 or later on the PATH: %w", err)
	}
	return instance.Command{Args: slices.Concat(under, []string{"node", filepath.Join(l.Node, program)}, args), Env: []string{"NODE_ENV=production", "RESTATE_LOGGING=WARN"}}, nil
}
