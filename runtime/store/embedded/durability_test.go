package embedded_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/holdfast-gateway/holdfast/runtime/store/storetest"
)

func isLogSync(op errorfs.Op) bool {
	return op.Kind == errorfs.OpFileSyncData && strings.HasSuffix(op.Path, ".log")
}

func TestNothingIsVisibleBeforeItsSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var blocking atomic.Bool
		release := make(chan struct{})
		s := open(t, "store", embedded.Options{FS: errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if isLogSync(op) && blocking.Load() {
				<-release
			}
			return nil
		}))})
		mustChange(t, s, 0, add([]byte("synced")))
		mustChange(t, s, 1, add([]byte("synced")))
		look := func() (seen string) {
			_ = s.Snapshot(t.Context(), func(r runtime.Reader) error { seen = storetest.Dump(t, r); return nil })
			return fmt.Sprint(seen, storetest.Dump(t, s), must(s.Records(t.Context(), []runtime.Key{keyOf(2)})),
				must(s.Scan(t.Context(), runtime.Due, runtime.Never, 10)))
		}
		before := look()

		blocking.Store(true)
		done := make(chan error, 1)
		changes := []*runtime.Change{{Key: keyOf(0)}, {Key: keyOf(1)}, {Key: keyOf(2)}}
		go func() {
			done <- s.Update(t.Context(), changes, func(runtime.Tx) error {
				add([]byte("not yet"))(changes[0])
				changes[0].Entries = []runtime.Entry{{Name: "run", Value: []byte("not yet")}}
				changes[1].Write, changes[2].Write, changes[2].Record = runtime.WriteAll, runtime.WriteAll, changes[1].Record
				changes[2].Record.Log = logOf(2)
				erase(changes[1])
				return nil
			})
		}()
		synctest.Wait()
		during, returned := look(), len(done) > 0
		close(release)
		if during != before || returned {
			t.Errorf("with the sync blocked, Update returned: %v, and readers saw\n%s\nnot\n%s", returned, during, before)
		}
		if err := <-done; err != nil || look() == before {
			t.Errorf("the commit did not show after its sync: %v", err)
		}
	})
}

// The power is cut at each write to the disk, from the store's creation to its
// closing. What is left must open, and be the store after the last Update that
// returned, or after the one in progress.
func TestAPowerCutLosesNothingThatWasAcknowledged(t *testing.T) {
	const seed = 1
	type cut struct {
		disk  *vfs.MemFS
		acked int
	}
	var mu sync.Mutex
	var cuts []cut
	var acked atomic.Int64
	disk, rng := vfs.NewCrashableMem(), rand.New(rand.NewPCG(seed, 0))
	s := open(t, "data/store", embedded.Options{FS: errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			mu.Lock()
			defer mu.Unlock()
			n := int(acked.Load())
			cuts = append(cuts, cut{disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * (len(cuts) % 2), RNG: rng}), n})
		}
		return nil
	}))})
	states := []string{""}
	for _, edit := range []func(*runtime.Change){
		add([]byte("a")), add(noise(0, 9000)), add([]byte("c")),
		func(c *runtime.Change) {
			c.Remove, c.Blocks = []int64{0, 1}, []runtime.Block{{Last: 2, Data: []byte("packed")}}
		},
		add([]byte("d")), func(c *runtime.Change) { c.Trim = 3 }, erase, add([]byte("again")),
	} {
		mustChange(t, s, 0, edit)
		acked.Add(1)
		states = append(states, storetest.Dump(t, s))
	}
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	for i, c := range cuts {
		after, err := embedded.Open("data/store", embedded.Options{FS: c.disk})
		if err != nil {
			t.Fatalf("seed %d, cut %d: %v", seed, i, err)
		}
		if got := storetest.Dump(t, after); got != states[c.acked] && got != states[min(c.acked+1, len(states)-1)] {
			t.Errorf("seed %d, cut %d, after %d updates: the store holds %.300s", seed, i, c.acked, got)
		}
		_ = after.Close()
	}
	if len(cuts) < 2*len(states) {
		t.Errorf("only %d cuts were tried", len(cuts))
	}
}

func TestAFailedSyncPublishesNothing(t *testing.T) {
	var full atomic.Bool
	var fatal []error
	s := open(t, "store", embedded.Options{
		Fatal: func(err error) { fatal = append(fatal, err) },
		FS: errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if isLogSync(op) && full.Load() {
				return syscall.ENOSPC
			}
			return nil
		})),
	})
	mustChange(t, s, 0, add([]byte("kept")))
	before := storetest.Dump(t, s)
	full.Store(true)
	first := change(s, 0, add([]byte("lost")))
	full.Store(false)
	for _, err := range []error{first, change(s, 0, add([]byte("later"))), s.Ping(t.Context()), s.Checkpoint("copy")} {
		if !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("got %v, want the disk's error", err)
		}
	}
	if len(fatal) != 1 || storetest.Dump(t, s) != before {
		t.Errorf("Fatal got %v, and the store shows %s", fatal, storetest.Dump(t, s))
	}
}

func TestADiskErrorEndsTheProcessWithOneLine(t *testing.T) {
	faults := map[string]errorfs.Op{
		"writing the log":      {Kind: errorfs.OpFileWrite, Path: "*.log"},
		"syncing the log":      {Kind: errorfs.OpFileSyncData, Path: "*.log"},
		"starting a log":       {Kind: errorfs.OpCreate, Path: "*.log"},
		"starting a table":     {Kind: errorfs.OpCreate, Path: "*.sst"},
		"writing a table":      {Kind: errorfs.OpFileWrite, Path: "*.sst"},
		"writing the manifest": {Kind: errorfs.OpFileWrite, Path: "MANIFEST-*"},
	}
	if fault, child := faults[os.Getenv("HOLDFAST_TEST_FAULT")]; child {
		var full atomic.Bool
		s := open(t, "store", embedded.Options{FS: errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if full.Load() && op.Kind == fault.Kind && must(filepath.Match(fault.Path, filepath.Base(op.Path))) {
				return syscall.ENOSPC
			}
			return nil
		}))})
		full.Store(true)
		mustChange(t, s, 0, add([]byte("event")))
		return // closing the store flushes it
	}
	for name := range faults {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
		child.Env = append(os.Environ(), "HOLDFAST_TEST_FAULT="+name)
		out, _ := child.CombinedOutput()
		if child.ProcessState.ExitCode() != 1 || bytes.Count(out, []byte("\n")) != 1 || !bytes.Contains(out, []byte("no space left on device); free space")) {
			t.Errorf("%s: %v, with the output\n%s", name, child.ProcessState, out)
		}
	}
}

func TestADamagedFileFailsOnlyItsSessions(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, embedded.Options{})
	for n := range 3 {
		mustChange(t, s, n, add(noise(byte(n), 40_000)))
		mustChange(t, s, n, add(noise(byte(10+n), 40_000)))
	}
	_ = s.Close()
	table := must(filepath.Glob(filepath.Join(dir, "*.sst")))[0]
	content := must(os.ReadFile(table))
	content[bytes.Index(content, noise(11, 100))] ^= 1
	if err := os.WriteFile(table, content, 0o600); err != nil {
		t.Fatal(err)
	}

	s = open(t, dir, embedded.Options{Fatal: func(err error) { t.Error(err) }})
	for n := range 3 {
		lists, err := s.Blocks(t.Context(), []runtime.Span{{Log: logOf(n), To: 1, MaxBytes: 1 << 20}})
		if errors.Is(err, runtime.ErrDamaged) != (n == 1) || err == nil && !bytes.Equal(lists[0][1].Data, noise(byte(10+n), 40_000)) {
			t.Errorf("session %d: %v", n, err)
		}
	}
	changes := []*runtime.Change{{Key: keyOf(1)}, {Key: keyOf(2)}}
	err := s.Update(t.Context(), changes, func(runtime.Tx) error { add([]byte("more"))(changes[1]); return nil })
	if err != nil || !errors.Is(changes[0].Err, runtime.ErrDamaged) || must(s.Records(t.Context(), []runtime.Key{keyOf(2)}))[0].Next != 3 {
		t.Errorf("Update gave %v, and for the damaged session %v", err, changes[0].Err)
	}
	if page, err := s.List(t.Context(), "space", runtime.Position{}, 10); err != nil || len(page) != 3 {
		t.Errorf("the list has %d sessions: %v", len(page), err)
	}
}

func TestACheckpointUnderWritesIsAPrefixOfTheStore(t *testing.T) {
	s := open(t, t.TempDir(), embedded.Options{})
	mustChange(t, s, 0, add(noise(0, 300)))
	head := func(s runtime.Store) int64 { return must(s.Records(t.Context(), []runtime.Key{keyOf(0)}))[0].Next }
	var stop atomic.Bool
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop.Store(true)
	writer.Go(func() {
		for !stop.Load() {
			if err := change(s, 0, add(noise(0, 300))); err != nil {
				t.Error(err)
				return
			}
		}
	})
	for range 3 {
		dir, before := filepath.Join(t.TempDir(), "copy"), head(s)
		if err := s.Checkpoint(dir); err != nil {
			t.Fatal(err)
		}
		after := head(s)
		checkPrivate(t, dir)
		copied := open(t, dir, embedded.Options{ReadOnly: true})
		blocks := must(copied.Blocks(t.Context(), []runtime.Span{{Log: logOf(0), To: after + 9, MaxBytes: 1 << 30}}))[0]
		if got := head(copied); got < before || got > after || int64(len(blocks)) != got {
			t.Errorf("the copy is at %d with %d blocks, and the store went from %d to %d", got, len(blocks), before, after)
		}
		if s.Checkpoint(dir) == nil || head(copied) < before {
			t.Error("a checkpoint went over a directory that exists")
		}
	}
}
