package embedded_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/holdfast-gateway/holdfast/runtime/store/storetest"
)

func checkPrivate(t *testing.T, dir string) {
	t.Helper()
	_ = filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || goruntime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is not private: %v %v", path, info, err)
		}
		return nil
	})
}

func checkRefusal(t *testing.T, dir string, opts embedded.Options, want string) error {
	t.Helper()
	s, err := embedded.Open(dir, opts)
	if err == nil {
		_ = s.Close()
		t.Fatalf("%s opened; want %q", dir, want)
	}
	if text := err.Error(); !strings.Contains(text, want) || !strings.Contains(text, dir) || strings.Contains(text, "\n") {
		t.Errorf("got %q, want one line with the path and %q", text, want)
	}
	return err
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestOnlyTheOwnerCanReadAStore(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new parent", "störe") + "/"
	s := open(t, dir, embedded.Options{})
	mustChange(t, s, 0, add([]byte("event")))
	_ = s.Close()
	checkPrivate(t, dir)
	if err := os.Chmod(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	_ = open(t, dir, embedded.Options{}).Close()
	checkPrivate(t, dir)
}

func TestAStoreInUseIsRefusedUntilItIsClosed(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, embedded.Options{})
	for _, opts := range []embedded.Options{{}, {ReadOnly: true}} {
		if err := checkRefusal(t, dir, opts, "is in use by another process; stop it"); !errors.Is(err, embedded.ErrInUse) {
			t.Errorf("%v is not ErrInUse", err)
		}
	}
	_ = s.Close()
	open(t, dir, embedded.Options{})
}

func TestAStoreOfAnotherFormatIsRefusedUntouched(t *testing.T) {
	dir := t.TempDir()
	_ = open(t, dir, embedded.Options{}).Close()
	before := must(filepath.Glob(filepath.Join(dir, "*")))
	for content, want := range map[string]string{
		"holdfast store format 3\n": "has format 3, and this version reads up to 2; upgrade",
		"":                          "names no format",
	} {
		write(t, filepath.Join(dir, "FORMAT"), content)
		_ = checkRefusal(t, dir, embedded.Options{}, want)
	}
	if after := must(filepath.Glob(filepath.Join(dir, "*"))); strings.Join(after, " ") != strings.Join(before, " ") {
		t.Errorf("the files went from %v to %v", before, after)
	}
	// As after a checkout or an editor on Windows.
	for _, content := range []string{"holdfast store format 1\r\n", "holdfast store format 1"} {
		write(t, filepath.Join(dir, "FORMAT"), content)
		_ = open(t, dir, embedded.Options{}).Close()
	}
}

func TestAStoreThatLostFilesIsNotTakenForANewOne(t *testing.T) {
	for _, lost := range []string{"marker.manifest.*", "MANIFEST-*", "*.sst"} {
		dir := t.TempDir()
		s := open(t, dir, embedded.Options{})
		mustChange(t, s, 0, add([]byte("event")))
		_ = s.Close()
		for _, file := range must(filepath.Glob(filepath.Join(dir, lost))) {
			_ = os.Remove(file)
		}
		_ = checkRefusal(t, dir, embedded.Options{}, "restore a backup")
	}
}

func TestAPlaceThatIsNoStoreIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	file, mode := filepath.Join(dir, "notes.txt"), must(os.Stat(dir)).Mode()
	write(t, file, "mine")
	_ = checkRefusal(t, dir, embedded.Options{}, `is not empty (it holds "notes.txt")`)
	_ = checkRefusal(t, file, embedded.Options{}, "is a file")
	_ = checkRefusal(t, filepath.Join(file, "below"), embedded.Options{}, "not a directory")
	_ = checkRefusal(t, filepath.Join(dir, "missing"), embedded.Options{ReadOnly: true}, "there is no store")
	if len(must(os.ReadDir(dir))) != 1 || must(os.Stat(dir)).Mode() != mode {
		t.Error("the directory was changed")
	}
}

// The errors are injected, since tests that run as root may write anywhere.
func TestAnUnwritableStoreIsRefused(t *testing.T) {
	disk := vfs.NewMem()
	_ = open(t, "old", embedded.Options{FS: disk}).Close()
	for _, errno := range []error{syscall.EACCES, syscall.EROFS} {
		refusing := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
				return &fs.PathError{Op: "open", Path: op.Path, Err: errno}
			}
			return nil
		}))
		for _, dir := range []string{"old", "new"} {
			_ = checkRefusal(t, dir, embedded.Options{FS: refusing}, "is not writable")
		}
	}
}

func TestAReadOnlyStoreRefusesUpdates(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, embedded.Options{})
	mustChange(t, s, 0, add([]byte("event")))
	before := storetest.Dump(t, s)
	_ = s.Close()
	s = open(t, dir, embedded.Options{ReadOnly: true})
	if change(s, 0, add([]byte("more"))) == nil || storetest.Dump(t, s) != before {
		t.Error("a read-only store was changed")
	}
}
