package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
)

type importCmd struct {
	File      string `arg:"" help:"A file that export wrote, or - for standard input."`
	storeFlag `embed:""`
}

func (c *importCmd) Run(ctx context.Context) error {
	if c.isMemory() {
		return errMemoryStore
	}
	f, size, err := c.open()
	if err != nil {
		return err
	}
	defer f.Close()
	store, err := c.openStore(ctx, storeOptions{})
	if errors.Is(err, embedded.ErrInUse) {
		return fmt.Errorf("store %s is in use by another process; stop the server, import, and start it again", c.Store)
	} else if err != nil {
		return err
	}
	progress := newProgress("Importing", size)
	done, err := runtime.Import(ctx, store, io.TeeReader(f, progress))
	_ = progress.Finish()
	summary := fmt.Sprintf("Imported %s with %s", counted(done.Sessions, "session"), counted(done.Events, "event"))
	if err = errors.Join(stopped(ctx, err), store.Close()); err == nil {
		return report(summary, done)
	}
	if done.Sessions+done.Failed > 0 {
		_ = report(summary+", which a second import will skip", done)
	}
	return fmt.Errorf("%s: %w", f.Name(), err)
}

// open gives the input, and its size if that is known.
func (c *importCmd) open() (f *os.File, size int64, err error) {
	if c.File == "-" {
		return os.Stdin, -1, nil
	}
	info, err := os.Stat(c.File)
	if err == nil && info.IsDir() {
		return nil, 0, fmt.Errorf("%s is a directory; name a file that export wrote, or to restore a backup, serve it with --store", c.File)
	}
	if err == nil {
		f, err = os.Open(c.File)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("%w; name a file that export wrote", err)
	}
	return f, info.Size(), nil
}
