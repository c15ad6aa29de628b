package embedded_test

import (
	"bytes"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
)

// onDisk gives the content of all the store's files.
func onDisk(disk vfs.FS) (content []byte) {
	synctest.Wait()
	for _, name := range must(disk.List("store")) {
		f := must(disk.Open(disk.PathJoin("store", name)))
		content = append(content, must(io.ReadAll(f))...)
		_ = f.Close()
	}
	return content
}

func TestErasedBytesLeaveTheDisk(t *testing.T) {
	trim := func(c *runtime.Change) { c.Trim, c.Record.State = 1, nil }
	for name, remove := range map[string]func(t *testing.T, s *embedded.Store, disk *vfs.MemFS) *vfs.MemFS{
		"within 5 s on a quiet store": func(t *testing.T, s *embedded.Store, disk *vfs.MemFS) *vfs.MemFS {
			mustChange(t, s, 1, erase)
			time.Sleep(5 * time.Second)
			return disk
		},
		"within 65 s of a trim on a busy store": func(t *testing.T, s *embedded.Store, disk *vfs.MemFS) *vfs.MemFS {
			mustChange(t, s, 1, trim)
			for range 65 {
				mustChange(t, s, 0, add([]byte("busy")))
				time.Sleep(time.Second)
			}
			return disk
		},
		"once a snapshot ends": func(t *testing.T, s *embedded.Store, disk *vfs.MemFS) *vfs.MemFS {
			_ = s.Snapshot(t.Context(), func(runtime.Reader) error {
				mustChange(t, s, 1, erase)
				time.Sleep(90 * time.Second)
				return nil
			})
			time.Sleep(5 * time.Second)
			return disk
		},
		"after a crash": func(t *testing.T, s *embedded.Store, disk *vfs.MemFS) *vfs.MemFS {
			mustChange(t, s, 1, erase)
			disk = disk.CrashClone(vfs.CrashCloneCfg{})
			open(t, "store", embedded.Options{FS: disk})
			time.Sleep(5 * time.Second)
			return disk
		},
	} {
		for _, flushed := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					disk := vfs.NewCrashableMem()
					s := open(t, "store", embedded.Options{FS: disk})
					for n := range byte(3) {
						mustChange(t, s, int(n), func(c *runtime.Change) {
							add(noise(n, 200))(c)
							c.Record.State, c.Entries = noise(10+n, 200), []runtime.Entry{{Name: "e", Value: noise(20+n, 200)}}
						})
					}
					if flushed {
						_ = s.Close()
						s = open(t, "store", embedded.Options{FS: disk})
					}
					content := onDisk(remove(t, s, disk))
					for _, seed := range []byte{0, 1, 2, 10, 11, 12, 20, 21, 22} {
						if found := bytes.Contains(content, noise(seed, 200)[50:90]); found != (seed%10 != 1) {
							t.Errorf("value %d is on the disk: %v", seed, found)
						}
					}
				})
			})
		}
	}
}

func TestAQuietStoreShrinksToItsLiveData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const sessions, blocks, packedBytes = 10, 1000, 20_000
		disk := vfs.NewMem()
		s := open(t, "store", embedded.Options{FS: disk})
		var all []int64
		for seq := range int64(blocks) {
			all = append(all, seq)
		}
		for n := range sessions {
			mustChange(t, s, n, func(c *runtime.Change) {
				for _, seq := range all {
					c.Blocks = append(c.Blocks, runtime.Block{First: seq, Last: seq, Data: noise(byte(seq), 300)})
				}
			})
		}
		for n := range sessions {
			mustChange(t, s, n, func(c *runtime.Change) {
				c.Remove, c.Blocks = all, []runtime.Block{{Last: blocks - 1, Data: noise(byte(n), packedBytes)}}
			})
		}
		time.Sleep(5 * time.Second)
		if overhead := len(onDisk(disk)) - sessions*packedBytes; overhead < 0 || overhead > 16<<10 {
			t.Errorf("the store takes %d bytes beside its data", overhead)
		}
	})
}
