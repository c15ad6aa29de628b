package embedded_test

import (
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
