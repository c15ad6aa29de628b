package embedded_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/holdfast-gateway/holdfast/runtime/store/storetest"
)

const format1 = "holdfast store format 1\n"

var thisFormat = fmt.Sprintf("holdfast store format %d\n", store.Format)

// diskOfFormat1 gives a simulated disk with the store that a server of format 1 left at a crash.
func diskOfFormat1(t *testing.T) *vfs.MemFS {
	disk := vfs.NewCrashableMem()
	_, err := vfs.Clone(vfs.Default, disk, "../../testdata/format1/store", "store", vfs.CloneSync)
	require.NoError(t, err)
	root := must(disk.OpenDir(""))
	require.NoError(t, root.Sync())
	require.NoError(t, root.Close())
	return disk
}

func readFile(disk vfs.FS, name string) string {
	f := must(disk.Open("store/" + name))
	defer f.Close()
	return string(must(io.ReadAll(f)))
}

func dumpOf(t *testing.T, disk vfs.FS, readOnly bool) string {
	s, err := embedded.Open("store", embedded.Options{FS: disk, ReadOnly: readOnly})
	require.NoError(t, err)
	defer s.Close()
	return dumpWithLabels(t, s)
}

func dumpWithLabels(t *testing.T, s store.Store) string {
	dump := storetest.Dump(t, s)
	for _, l := range must(s.Find(t.Context(), store.Search{Label: machine.StatusLabel(""), Limit: 1000})) {
		dump += fmt.Sprintln("found by label:", l.Key)
	}
	return dump
}

func TestAnUpgradeSurvivesAPowerCutAtAnyPoint(t *testing.T) {
	const seed = 1
	disk, rng := diskOfFormat1(t), rand.New(rand.NewPCG(seed, 0))
	before := dumpOf(t, diskOfFormat1(t), false)
	require.Contains(t, before, "found by label")

	var mu sync.Mutex
	var cuts []*vfs.MemFS
	s := open(t, "store", embedded.Options{FS: errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			mu.Lock()
			defer mu.Unlock()
			for _, kept := range []int{0, 50, 100} {
				cuts = append(cuts, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: kept, RNG: rng}))
			}
		}
		return nil
	}))})
	mustChange(t, s, 0, add([]byte("of the new format")))
	after := dumpWithLabels(t, s)
	require.NoError(t, s.Close())

	seen := map[[2]string]bool{}
	for i, cut := range cuts {
		format := readFile(cut, "FORMAT")
		outcome := [2]string{format, dumpOf(t, cut, false)}
		// The old version must never be let in to what the new one has written.
		require.Contains(t, [][2]string{{format1, before}, {thisFormat, before}, {thisFormat, after}}, outcome, "seed %d, cut %d", seed, i)
		require.Equal(t, thisFormat, readFile(cut, "FORMAT"), "seed %d, cut %d", seed, i)
		seen[outcome] = true
	}
	require.Len(t, seen, 3, "the cuts missed a stage")
}

func TestAnUpgradeRewritesNoLog(t *testing.T) {
	disk := diskOfFormat1(t)
	tables := func() (contents []string) {
		for _, name := range slices.Sorted(slices.Values(must(disk.List("store")))) {
			if strings.HasSuffix(name, ".sst") {
				contents = append(contents, name, readFile(disk, name))
			}
		}
		return contents
	}
	// The first start only moves what the crash left in Pebble's own log into a table.
	dumpOf(t, disk, false)
	f := must(disk.Create("store/FORMAT", vfs.WriteCategoryUnspecified))
	must(io.WriteString(f, format1))
	require.NoError(t, f.Close())
	before := tables()
	require.NotEmpty(t, before)

	dumpOf(t, disk, false)
	require.Equal(t, thisFormat, readFile(disk, "FORMAT"))
	require.Subset(t, tables(), before)
}

func TestReadingAnOlderStoreLeavesItsFormat(t *testing.T) {
	disk := diskOfFormat1(t)
	dumpOf(t, disk, true)
	require.Equal(t, format1, readFile(disk, "FORMAT"))
}
