package embedded

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// guardedFS makes each new file private, and sees a failed write before Pebble
// does, which would panic or try again for ever.
type guardedFS struct {
	vfs.FS
	store *Store
}

func (g guardedFS) Unwrap() vfs.FS { return g.FS }

func (g guardedFS) MkdirAll(dir string, _ os.FileMode) error { return g.FS.MkdirAll(dir, 0o700) }

func (g guardedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	// Pebble names a new manifest in a marker file without syncing the directory first,
	// so a power cut could keep the marker and lose the manifest.
	if strings.HasPrefix(g.PathBase(name), "marker.") {
		if err := g.store.dir.sync(g.PathDir(name)); err != nil {
			return nil, err
		}
	}
	f, err := g.FS.Create(name, category)
	if err == nil {
		if err = g.store.dir.restrict(name, 0o600); err != nil {
			_ = f.Close()
		}
	}
	switch {
	case !g.inStore(g.PathDir(name)): // a checkpoint that fails does the store no harm
		return f, err
	case err == nil && strings.HasSuffix(name, ".sst"):
		return &yieldingFile{guardedFile: guardedFile{f, g.store}, flush: category == flushCategory}, nil
	case err == nil:
		return guardedFile{f, g.store}, nil
	case strings.HasSuffix(name, ".log"):
		g.store.fail(err)
	}
	return nil, err
}

func (g guardedFS) OpenDir(name string) (vfs.File, error) {
	f, err := g.FS.OpenDir(name)
	if err != nil || !g.inStore(name) {
		return f, err
	}
	return guardedFile{f, g.store}, nil
}

func (g guardedFS) inStore(dir string) bool { return g.PathJoin(dir) == g.PathJoin(g.store.dir.path) }

type guardedFile struct {
	vfs.File
	store *Store
}

func (f guardedFile) check(err error) error {
	if err != nil {
		f.store.fail(err)
	}
	return err
}

func (f guardedFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	return n, f.check(err)
}

func (f guardedFile) SyncTo(length int64) (bool, error) {
	full, err := f.File.SyncTo(length)
	return full, f.check(err)
}

func (f guardedFile) Sync() error     { return f.check(f.File.Sync()) }
func (f guardedFile) SyncData() error { return f.check(f.File.SyncData()) }
func (f guardedFile) Close() error    { return f.check(f.File.Close()) }

// Preallocate does nothing, or an empty log would take a memtable's size on disk.
func (guardedFile) Preallocate(_, _ int64) error { return nil }

// deleteLogs has Pebble delete each spent write-ahead log. By default it keeps
// several for reuse, with the erased sessions in them. Pebble forgoes that only
// for a cleaner with ArchiveCleaner's unexported marker method, so this type
// takes the marker from there, and Clean, which lies shallower, from DeleteCleaner.
type deleteLogs struct {
	pebble.DeleteCleaner
	noReuse
}

type noReuse struct{ pebble.ArchiveCleaner }

// backgroundError hears of a flush or compaction that failed. Pebble tries it again.
func (s *Store) backgroundError(err error) {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EROFS) || errors.Is(err, os.ErrPermission) {
		s.fail(err)
		return
	}
	s.opts.Log.Error().Err(oneLine{err}).Str("store", s.dir.path).Msg("the store could not merge its files")
}

type pebbleLogger struct{ store *Store }

func (l pebbleLogger) Infof(format string, args ...any) {
	l.store.opts.Log.Trace().Msgf(format, args...)
}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.store.opts.Log.Error().Msgf(format, args...)
}

func (l pebbleLogger) Fatalf(format string, args ...any) { l.store.fail(fmt.Errorf(format, args...)) }
