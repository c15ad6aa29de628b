package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	goruntime "runtime"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/mattn/go-isatty"
	"github.com/schollz/progressbar/v3"
)

type archiveCmds struct {
	Export exportCmd `cmd:"" help:"Write sessions to a JSON Lines file, also while the server runs."`
	Import importCmd `cmd:"" help:"Add the sessions of an export to a store."`
	Backup backupCmd `cmd:"" help:"Copy a store's directory, also while the server runs."`
}

var errMemoryStore = errors.New("a memory store exists only inside its server; pass --store with a directory or a postgres:// URL")

// newProgress counts the bytes written to it, of a total that may be -1, and shows that on a terminal.
func newProgress(doing string, total int64) *progressbar.ProgressBar {
	if total == 0 {
		total = -1
	}
	return progressbar.NewOptions64(total,
		progressbar.OptionSetVisibility(isatty.IsTerminal(os.Stderr.Fd())), progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetDescription(doing), progressbar.OptionShowBytes(true), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())
}

// report prints what was done, and fails if any session was left out.
func report(summary string, done runtime.Transfer) error {
	if done.Present > 0 {
		summary += fmt.Sprintf("; skipped %s that the store has already", counted(done.Present, "session"))
	}
	if done.Interrupted > 0 {
		summary += fmt.Sprintf("; in the copy, %s ended as interrupted", counted(done.Interrupted, "unfinished run"))
	}
	fmt.Fprintln(os.Stderr, summary+".")
	for _, failure := range done.Failures {
		fmt.Fprintln(os.Stderr, "holdfast:", failure)
	}
	if done.Failed > 0 {
		return fmt.Errorf("%s failed; all others are whole", counted(done.Failed, "session"))
	}
	return nil
}

func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// stopped words the end of ctx for a user who pressed Ctrl-C.
func stopped(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return errors.New("stopped by a signal")
	}
	return err
}

// createWhole has fill write a file or a directory under a temporary name, and
// gives it the name path once it is complete and durable. It replaces nothing.
func createWhole(path string, fill func(temporary string) error) error {
	if path == "" {
		return errors.New("the path to write is empty; name a new one")
	}
	path = filepath.Clean(path)
	unused := func() error {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s exists, and is not overwritten; name a new path", path)
		}
		return nil
	}
	if err := unused(); err != nil {
		return err
	}
	parent := filepath.Dir(path)
	scratch, err := os.MkdirTemp(parent, ".holdfast-partial-")
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s cannot be written (%w); name a path in a directory that exists and is writable", path, failure.Err)
	} else if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	temporary := filepath.Join(scratch, "copy")
	if err = fill(temporary); err == nil {
		err = unused()
	}
	if err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		return err
	}
	return syncDir(parent)
}

// writePrivate creates a file that only its owner can read, and syncs what write put in it.
func writePrivate(path string, write func(*os.File) error) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = write(f); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

func syncDir(path string) error {
	if goruntime.GOOS == "windows" { // which cannot, and need not
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
