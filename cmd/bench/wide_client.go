//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strconv"
	"time"
)

// client times the TypeScript client, in Node, with a session of n runs that have calls and pictures.
func (w *wide) client(ctx context.Context, n int) error {
	if err := w.as(ctx, func(u user) error { return w.work(ctx, u, "work", n) }); err != nil {
		return err
	}
	node := exec.CommandContext(ctx, "node", "bench/wide.js", w.target(0).URL, strconv.Itoa(n))
	var complaint bytes.Buffer
	node.Dir, node.Stderr = w.Client, &complaint
	out, err := node.Output()
	if err != nil {
		return fmt.Errorf("node in %s (pass --client, and run npm run build:lib there): %w: %s", w.Client, err, &complaint)
	}
	var rows []struct {
		Label  string
		Millis float64
	}
	err = json.Unmarshal(out, &rows)
	for _, row := range rows {
		w.found(row.Label, millis(time.Duration(row.Millis*float64(time.Millisecond))))
	}
	return err
}
