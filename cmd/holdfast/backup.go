package main

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/holdfast-gateway/holdfast/cmd/internal/control"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
)

type backupCmd struct {
	Dir       string `arg:"" help:"The directory to create. It is a store: to restore it, serve it."`
	storeFlag `embed:""`
}

func (c *backupCmd) Run(ctx context.Context) error {
	if c.isPostgres() {
		return errors.New("backup copies a store's directory; for PostgreSQL use pg_dump --schema holdfast, or holdfast export")
	}
	var done runtime.Transfer
	err := createWhole(c.Dir, func(path string) error {
		if err := c.readStore(ctx, func(_ runtime.Store, dir string) error { return copyStore(ctx, dir, path) }); err != nil {
			return err
		}
		store, err := embedded.Open(path, embedded.Options{})
		if err != nil {
			return err
		}
		if done, err = runtime.Interrupt(ctx, store); err == nil {
			err = store.Sweep(ctx) // the files that were copied may hold sessions that were deleted
		}
		return errors.Join(err, store.Close())
	})
	if err != nil {
		return stopped(ctx, err)
	}
	return report("Backed up "+c.Store+" to "+c.Dir, done)
}

// copyStore copies the files of a store that nothing writes to. They are not
// linked, or damage to one on the disk would be damage to the backup too.
func copyStore(ctx context.Context, from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	var files []fs.FileInfo
	var total int64
	for _, entry := range entries {
		if entry.Name() == control.Socket || entry.Name() == "LOCK" { // closing that one would release the lock
			continue
		}
		info, err := os.Stat(filepath.Join(from, entry.Name()))
		if err != nil {
			return err
		}
		if info.Mode().IsRegular() {
			files, total = append(files, info), total+info.Size()
		}
	}
	if err := os.Mkdir(to, 0o700); err != nil {
		return err
	}
	progress := newProgress("Copying", total)
	defer progress.Finish() //nolint:errcheck // it only clears its line
	for _, file := range files {
		err := writePrivate(filepath.Join(to, file.Name()), func(target *os.File) error {
			source, err := os.Open(filepath.Join(from, file.Name()))
			if err != nil {
				return err
			}
			defer source.Close()
			_, err = io.Copy(io.MultiWriter(target, progress), source)
			return errors.Join(err, ctx.Err())
		})
		if err != nil {
			return err
		}
	}
	return syncDir(to)
}
