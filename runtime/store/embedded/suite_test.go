package embedded_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/holdfast-gateway/holdfast/runtime/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestSuiteOnDisk(t *testing.T) {
	storetest.Run(t, func(t *testing.T) storetest.Opener {
		dir := t.TempDir()
		return func() (runtime.Store, error) { return embedded.Open(dir, embedded.Options{}) }
	})
}

func TestSuiteInMemory(t *testing.T) {
	storetest.Run(t, func(*testing.T) storetest.Opener {
		fs := vfs.NewMem()
		return func() (runtime.Store, error) { return embedded.Open("store", embedded.Options{FS: fs}) }
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t testing.TB, dir string, opts embedded.Options) *embedded.Store {
	t.Helper()
	s, err := embedded.Open(dir, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func keyOf(n int) runtime.Key { return runtime.Key{Space: "space", ID: fmt.Sprint(n)} }

func logOf(n int) runtime.LogID { return runtime.LogID{1, byte(n >> 16), byte(n >> 8), byte(n)} }

// change commits what edit does to session n, which it creates with an active run if need be.
func change(s runtime.Store, n int, edit func(*runtime.Change)) error {
	c := &runtime.Change{Key: keyOf(n)}
	return s.Update(context.Background(), []*runtime.Change{c}, func(runtime.Tx) error {
		c.Write, c.Record.Log, c.Record.Times[runtime.Due] = runtime.WriteAll, logOf(n), 1
		edit(c)
		return c.Err
	})
}

func mustChange(t testing.TB, s runtime.Store, n int, edit func(*runtime.Change)) {
	t.Helper()
	if err := change(s, n, edit); err != nil {
		t.Fatal(err)
	}
}

// add appends a block, as a delta does to a session that has events.
func add(data []byte) func(*runtime.Change) {
	return func(c *runtime.Change) {
		if c.Record.Next > 0 {
			c.Write = runtime.WriteProgress
		}
		c.Blocks = []runtime.Block{{First: c.Record.Next, Last: c.Record.Next, Data: data}}
		c.Record.Next++
	}
}

func erase(c *runtime.Change) { c.Erase, c.Record = c.Record.Log, runtime.Record{} }

// noise cannot be compressed, so it lies on the disk as it is.
func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}
