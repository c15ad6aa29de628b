package listing_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/demo"
	"github.com/holdfast-gateway/holdfast/runtime/internal/listing"
	rtest "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/stretchr/testify/require"
)

// shared is a store of which a test plays the other instances.
type shared struct {
	store.Store
	notices chan []store.Key
}

func (s shared) Watch(ctx context.Context, hint func([]store.Key)) {
	for {
		select {
		case keys := <-s.notices:
			hint(keys)
		case <-ctx.Done():
			return
		}
	}
}

func (shared) Changed(context.Context, []store.Key, []int64) ([]store.Key, error) { return nil, nil }

func TestAWatcherHearsOfAChangeWithoutWaitingForAPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := shared{newStore(t), make(chan []store.Key)}
		rt := rtest.Start(t, runtime.Config{Store: db, Agent: demo.Agent{}})
		key, watcher := store.Key{Space: "a", ID: "s0"}, rt.Watch("a", func() {})
		original := rtest.Session{T: t, Runtime: rt, Key: store.Key{Space: "a", ID: "original"}}
		original.Prompt("r1", "/stream 1 0")
		// hears gives what has come of act while the clock stood still.
		hears := func(act func()) string {
			time.Sleep(time.Second) // until the hub is at rest
			synctest.Wait()
			takeAll(watcher)
			act()
			synctest.Wait()
			return strings.Join(takeAll(watcher), ",")
		}
		require.Equal(t, "s0 here[]", hears(func() {
			require.Nil(t, rt.Edit(t.Context(), key, protocol.SessionEdit{Title: new("here")}, true))
		}))
		require.Equal(t, "s1 elsewhere[]", hears(func() {
			write(t, db, 1, 2, titled("elsewhere"))
			db.notices <- []store.Key{{Space: "a", ID: "s1"}}
		}))
		require.Equal(t, "copy /stream 1 0[]", hears(func() {
			require.Nil(t, rt.Fork(t.Context(), original.Key, "copy", protocol.ForkPoint{}))
		}))
	})
}

func TestAWatcherHearsOfADeleteThatAnUploadFollowsAndNotOfAnUpload(t *testing.T) {
	db, hub := newStore(t), listing.NewHub()
	rt := rtest.Start(t, runtime.Config{Store: db, Agent: demo.Agent{}})
	old, fresh := store.Key{Space: "a", ID: "old"}, store.Key{Space: "a", ID: "fresh"}
	require.Nil(t, rt.Edit(t.Context(), old, protocol.SessionEdit{}, true))
	hub.Poll(t.Context(), db)
	watcher := hub.Watch("a", func() {})

	require.Nil(t, rt.Delete(t.Context(), old))
	for _, key := range []store.Key{old, fresh} {
		_, err := rt.PutFile(t.Context(), key, protocol.File{FileID: "f", Bytes: 5}, strings.NewReader("bytes"))
		require.Nil(t, err)
	}
	hub.Poll(t.Context(), db)
	change, _ := watcher.Next(false)
	require.Equal(t, protocol.ListChange{Type: "session", SessionID: "old", Deleted: true}, change)
	require.Empty(t, takeAll(watcher))
}
