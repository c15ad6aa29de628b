package embedded

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// The format stands in a file of its own, so that it is checked before Pebble
// touches anything. It is named markFile until the database beside it is whole,
// and has that format.
const (
	formatFile = "FORMAT"
	markFile   = "FORMAT.new"
	formatLine = "holdfast store format %d\n"
)

// directory is the place of a store.
type directory struct {
	fs     vfs.FS
	path   string
	native bool // fs is the operating system's, and has permissions
}

// inspect reports whether the store has yet to be created. It changes nothing.
func (d directory) inspect(mustExist bool) (fresh bool, err error) {
	if d.path == "" {
		return false, errors.New("the store's path is empty; name a directory with --store")
	}
	if info, err := d.fs.Stat(d.path); err == nil && !info.IsDir() {
		return false, fmt.Errorf("store %s is a file; name a directory with --store", d.path)
	}
	names, err := d.fs.List(d.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, d.explain(err)
	}
	switch {
	case slices.Contains(names, formatFile):
		_, err := d.readFormat()
		return false, err
	case mustExist:
		return false, fmt.Errorf("there is no store in %s; name its directory with --store", d.path)
	case slices.Contains(names, markFile):
		return true, nil
	}
	for _, name := range names {
		if !slices.Contains([]string{"LOCK", "lost+found", ".DS_Store", ".gitkeep", ".gitignore"}, name) {
			return false, fmt.Errorf("%s is not a store, and is not empty (it holds %q); name a new or empty directory with --store", d.path, name)
		}
	}
	return true, nil
}

// readFormat gives the format of a store, or an error if this version cannot read it.
func (d directory) readFormat() (format int, err error) {
	f, err := d.fs.Open(d.fs.PathJoin(d.path, formatFile))
	if err != nil {
		return 0, d.explain(err)
	}
	defer func() { _ = f.Close() }()
	if _, err := fmt.Fscanf(io.LimitReader(f, 100), formatLine, &format); err != nil || format < 1 {
		return 0, fmt.Errorf("store %s: %w: its %s file names no format; restore a backup", d.path, store.ErrDamaged, formatFile)
	}
	if format > store.Format {
		return 0, fmt.Errorf("store %s has format %d, and this version reads up to %d; upgrade holdfast", d.path, format, store.Format)
	}
	return format, nil
}

// upgrade raises the format of a store that is locked, before anything else is written to it. It ends
// with a rename, so a power cut leaves the old format or the new. prepare comes first, so it must be
// safe to repeat, and write only what the old version can live with.
func (d directory) upgrade(prepare func() error) error {
	format, err := d.readFormat()
	if err != nil || format == store.Format {
		return err
	}
	// What damage hides is left out, so that the other sessions still open.
	if err = prepare(); err != nil && !errors.Is(err, store.ErrDamaged) {
		return d.explain(err)
	}
	if err = d.mark(); err == nil {
		err = d.finish()
	}
	if err != nil {
		return d.explain(err)
	}
	return nil
}

// claim locks the directory and makes it private.
func (d directory) claim(fresh, readOnly bool) (*pebble.Lock, error) {
	if fresh {
		if err := d.create(d.path); err != nil {
			return nil, d.explain(err)
		}
	}
	lock, err := pebble.LockDirectory(d.path, d.fs)
	if _, opening := errors.AsType[*fs.PathError](err); opening {
		return nil, d.explain(err)
	} else if err != nil {
		return nil, fmt.Errorf("store %s is %w; stop it or pass --store", d.path, ErrInUse)
	}
	if !readOnly {
		err = errors.Join(d.restrict(d.path, 0o700), d.restrict(d.fs.PathJoin(d.path, "LOCK"), 0o600))
	}
	if err == nil && fresh {
		err = d.mark()
	}
	if err != nil {
		_ = lock.Close()
		return nil, d.explain(err)
	}
	return lock, nil
}

// create makes a directory and its parents so that they outlast a power cut.
func (d directory) create(path string) error {
	parent := d.fs.PathDir(strings.TrimRight(path, "/"))
	if _, err := d.fs.Stat(path); !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := d.create(parent); err != nil {
		return err
	}
	if err := d.fs.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return d.sync(parent)
}

// restrict takes away the access of everyone but the owner.
func (d directory) restrict(path string, mode fs.FileMode) error {
	if !d.native {
		return nil
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm()&^mode == 0 {
		return err
	}
	return os.Chmod(path, mode)
}

// mark says that a store of this format is being made here.
func (d directory) mark() error {
	name := d.fs.PathJoin(d.path, markFile)
	f, err := d.fs.Create(name, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(f, formatLine, store.Format)
	return errors.Join(err, d.restrict(name, 0o600), f.Sync(), f.Close(), d.sync(d.path))
}

// finish says that the store is whole.
func (d directory) finish() error {
	if err := d.fs.Rename(d.fs.PathJoin(d.path, markFile), d.fs.PathJoin(d.path, formatFile)); err != nil {
		return err
	}
	return d.sync(d.path)
}

func (d directory) sync(path string) error {
	f, err := d.fs.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// explain turns an error in opening the store into one line that says what to do.
func (d directory) explain(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return fmt.Errorf("store %s is not writable (%w); make this user its owner or pass --store", d.path, oneLine{err})
	case pebble.IsCorruptionError(err), errors.Is(err, pebble.ErrDBDoesNotExist):
		return fmt.Errorf("store %s: %w (%w); restore a backup", d.path, store.ErrDamaged, oneLine{err})
	default:
		return fmt.Errorf("store %s cannot be opened (%w); check the path and the disk, or pass --store", d.path, oneLine{err})
	}
}

// oneLine is an error whose text has no line breaks.
type oneLine struct{ error }

func (e oneLine) Error() string { return strings.Join(strings.Fields(e.error.Error()), " ") }
func (e oneLine) Unwrap() error { return e.error }
