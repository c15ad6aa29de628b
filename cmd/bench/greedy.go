//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/holdfast-gateway/holdfast/cmd/internal/greedy"
	"github.com/holdfast-gateway/holdfast/cmd/internal/instance"
)

type greedyCmd struct {
	Rows []string `enum:"pages,http,replay,sse,withdrawn,parked,pipelined,arguments,text,lines,custom,chunks" help:"The cases to play. The default is all."`
}

// Run prints a Markdown table. A case that fails does not stop the others.
func (c *greedyCmd) Run(ctx context.Context, l *lab) (failures error) {
	fmt.Println("| case | outcome | peak memory | another user's ack: median | slowest |")
	fmt.Println("| --- | --- | --- | --- | --- |")
	for _, one := range greedy.Cases() {
		if len(c.Rows) > 0 && !slices.Contains(c.Rows, one.Name) {
			continue
		}
		dir, err := os.MkdirTemp(l.work, "")
		if err != nil {
			return err
		}
		r, err := one.Play(ctx, append(on(l.serverCore), instance.Serve(l.Server, false)...), dir)
		if err == nil {
			fmt.Printf("| %s | %s | %d MiB | %s | %s |\n", one.Title, r.Outcome, r.PeakBytes>>20, millis(median(r.Acks)), millis(slices.Max(r.Acks)))
		}
		if err == nil && r.Outcome != one.Want {
			err = fmt.Errorf("expected the outcome %q", one.Want)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", one.Name, err))
		}
	}
	return failures
}
