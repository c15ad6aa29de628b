//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
)

type uploadsCmd struct {
	Files    int   `default:"20" help:"Uploads at once."`
	Bytes    int64 `default:"20971520" help:"The size of each."`
	Streams  int   `default:"100" help:"Streams of other sessions."`
	Postgres bool  `help:"Use two instances on PostgreSQL."`
}

// Run times the streams alone, and then while the files are uploaded. It prints a row of a Markdown table.
func (c *uploadsCmd) Run(ctx context.Context, l *lab) error {
	if min(c.Files, c.Streams) < 1 {
		return errors.New("--files and --streams must be at least 1")
	}
	return l.loaded(l.holdfast(ctx, setup{name: "uploads", postgres: c.Postgres}), func(d *load) error {
		alone, err := d.steady(ctx, c.Streams, time.Second, 3*time.Second)
		if err != nil {
			return err
		}
		_, before := usage([]int{d.server.processes[0].PID})
		began := time.Now()
		d.Measure(began, began.Add(time.Hour))
		done := make(chan error, 1)
		go func() { done <- c.uploadAll(ctx, d.server.target(0).URL) }()
		if err := d.await(ctx, 5*time.Minute, func() bool { return len(done) > 0 }); err != nil {
			return err
		}
		took := time.Since(began)
		p99 := time.Duration(d.Delay.ValueAtPercentile(99)) * time.Microsecond
		if err := <-done; err != nil {
			return err
		}
		process, err := procfs.NewProc(d.server.processes[0].PID)
		if err != nil {
			return err
		}
		status, err := process.NewStatus()
		fmt.Println("| uploads | took | peak memory added | p99 alone | p99 beside them |")
		fmt.Println("| --- | --- | --- | --- | --- |")
		fmt.Printf("| %d of %d MiB | %.1f s | %.0f MiB | %s | %s |\n", c.Files, c.Bytes>>20, took.Seconds(),
			(float64(status.VmHWM)-before)/(1<<20), millis(alone.p99), millis(p99))
		return err
	})
}

// uploadAll sends bytes that do not compress, each file to a session of its own.
func (c *uploadsCmd) uploadAll(ctx context.Context, base string) error {
	var uploads errgroup.Group
	for i := range c.Files {
		uploads.Go(func() error {
			body := io.LimitReader(rand.NewChaCha8([32]byte{byte(i)}), c.Bytes)
			return upload(ctx, fileURL(base, fmt.Sprint("upload", i), "f"), body, c.Bytes)
		})
	}
	return uploads.Wait()
}
