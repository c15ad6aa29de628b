package runtime_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/holdfast-gateway/holdfast/runtime/store/storetest"
	"github.com/stretchr/testify/require"
)

func TestRetentionRemovesEndedRunsFromTheFrontAndThenTheSession(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		s, keepsAll := startStory(t, emptyStore(t), time.Minute), startStory(t, emptyStore(t), 0)
		keepsAll.tell("r1", "say 3")
		s.tell("r1", "say 3")
		s.tell("r2", "say 3")
		time.Sleep(40 * time.Second)
		cut := s.tell("r3", "say 3")
		log, life := s.replay(), s.record().Log
		events := decodeLines(t, log)
		time.Sleep(19 * time.Second)
		require.Equal(t, log, s.replay())
		require.Len(t, s.blocks(), 1, "so the cut falls inside a block")

		time.Sleep(10 * time.Second)
		behind := s.resume(protocol.Frame{After: new(cut - 2)}).finish()
		require.Equal(t, []protocol.Reset{{Type: "reset", SessionID: "a", After: cut - 1, Reason: protocol.ResetTrimmed}}, behind.resets)
		require.Equal(t, fromLine(log, cut), behind.events)
		require.Empty(t, s.resume(protocol.Frame{After: new(cut - 1), AfterTime: &events[cut-1].Time}).finish().resets)
		blocks, entries := s.stored(life)
		require.Equal(t, cut, blocks[0].First)
		for _, e := range entries {
			require.GreaterOrEqual(t, e.Seq, cut, e.Name)
		}
		require.True(t, *s.Prompt("r3", "say 3").Duplicate)
		require.False(t, *s.Runtime.History(t.Context(), s.Key, protocol.HistoryQuery{}).HasMore)
		s.tell("r4", "recall")
		require.Regexp(t, `r3-2 [0-9a-f]{32}"kept-r3"$`, runtimetest.Text(decodeLines(t, s.replay())))

		attached := s.resume(protocol.Frame{After: new(s.record().Next - 1)})
		time.Sleep(70 * time.Second)
		require.Equal(t, protocol.ResetDeleted, attached.finish().resets[0].Reason)
		require.Empty(t, sessionIDs(t, s.store))
		blocks, entries = s.stored(life)
		require.Empty(t, blocks)
		require.Empty(t, entries)
		keepsAll.Until(runtimetest.Ended("r1"))
	})
}

func TestATitleLosesThePromptThatRetentionRemovesUnlessAUserSetIt(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		first := startStory(t, emptyStore(t), 0)
		for id, title := range map[string]string{"a": "", "named": "Mine", "the-same": "say 1 secret"} {
			first.named(id).tell("r1", "say 1 secret")
			if title != "" {
				row, refused := first.Runtime.Rename(t.Context(), first.named(id).Key, title)
				require.Nil(t, refused)
				require.Equal(t, title, row.Title)
			}
		}
		moved := emptyStore(t)
		// Format 1 does not say who set a title.
		export := strings.Replace(exportAll(t, first.store), `"Mine","renamed":true`, `"Mine"`, 1)
		importAll(t, moved, export)
		s := startStory(t, moved, time.Minute)
		time.Sleep(20 * time.Second)
		for _, text := range []string{"say 1 second", "say 1 third"} {
			time.Sleep(20 * time.Second)
			for _, id := range sessionIDs(t, moved) {
				s.named(id).tell(strings.ReplaceAll(text, " ", "-"), text)
			}
			time.Sleep(30 * time.Second)
			for id, want := range map[string]string{"a": text, "named": "Mine", "the-same": "say 1 secret"} {
				row, refused := s.Runtime.Session(t.Context(), s.named(id).Key)
				require.Nil(t, refused)
				require.Equal(t, want, row.Title)
			}
		}
	})
}

func TestATitleLosesAnAssistantsMessageThatRetentionRemoves(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		s := startStory(t, emptyStore(t), time.Minute)
		file := protocol.File{URL: "https://example.com/a", MediaType: "image/png", Name: "secret"}
		for id, m := range map[string]protocol.NewMessage{"text": {Text: "secret"}, "file": {Files: []protocol.File{file}}} {
			m.Role = protocol.RoleAssistant
			session, batch := s.named(id), protocol.MessagesCommand{RunID: "in", Messages: []protocol.NewMessage{m}}
			title := func() string {
				row, _ := s.Runtime.Session(t.Context(), session.Key)
				return row.Title
			}
			require.Nil(t, s.Runtime.Do(t.Context(), runtime.Command{Session: session.Key, User: "sam", Body: batch}).Error)
			require.Equal(t, "secret", title())
			time.Sleep(40 * time.Second)
			session.tell("r1", "say 1")
			time.Sleep(30 * time.Second)
			require.Equal(t, "say 1", title(), id)
		}
	})
}

func TestRetentionNeverTouchesAnActiveRunAQueuedPromptOrAnApproval(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		s := startStory(t, emptyStore(t), 10*time.Second)
		active, queued, waiting := s.named("active"), s.named("queued"), s.named("waiting")
		cuts := map[story]int64{}
		for s, text := range map[story]string{active: "hang", queued: "hang", waiting: "ask"} {
			s.tell("old", "say 2")
			cuts[s] = *s.Prompt("r1", text).Seq
		}
		queued.Prompt("r2", "hang")
		queued.Prompt("r3", "say 1")
		queued.Do(protocol.Frame{Type: protocol.Cancel, RunID: "r1"}) // r3 was queued in r1, which must then stay
		time.Sleep(time.Second)
		logs := map[story]string{active: active.replay(), queued: queued.replay(), waiting: waiting.replay()}

		time.Sleep(time.Minute)
		for s, log := range logs {
			require.Equal(t, fromLine(log, cuts[s]), s.replay(), s.Key.ID)
		}
		asked := waiting.Until(runtimetest.Is(protocol.ApprovalRequested))
		waiting.Do(protocol.Frame{Type: protocol.Approve, ApprovalID: asked[len(asked)-1].Data.ApprovalID, Approved: new(true)})
		waiting.Until(runtimetest.Is(protocol.RunCompleted))
		queued.Do(protocol.Frame{Type: protocol.Cancel, RunID: "r2"})
		time.Sleep(5 * time.Second)
		require.Equal(t, "r2", queued.Until(runtimetest.Ended("r3"))[0].Data.RunID, "r1 goes once the queue has moved")

		// Such a log names prompts from before its floor, and still moves.
		moved := emptyStore(t)
		require.EqualValues(t, 3, importAll(t, moved, exportAll(t, s.store)).Sessions)
		require.Equal(t, queued.replay(), startStory(t, moved, 0).named("queued").replay())
	})
}

func TestAReaderInMidReplayGetsTheRightEventsOrAReset(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		s := startStory(t, emptyStore(t), time.Minute)
		s.tell("r1", "noise 800")
		time.Sleep(30 * time.Second)
		cut := s.tell("r2", "noise 800")
		log := s.replay()
		begin := func() *reading {
			r := s.resume(protocol.Frame{After: new(int64(0))})
			r.step() // which may be a reset
			require.True(t, r.step())
			return r
		}
		overtaken, ahead := begin(), s.resume(protocol.Frame{After: &cut})
		require.True(t, ahead.step())
		time.Sleep(40 * time.Second)
		require.Equal(t, fromLine(log, cut), overtaken.finish().events)
		require.Equal(t, protocol.ResetTrimmed, overtaken.resets[0].Reason)
		require.Equal(t, fromLine(log, cut+1), ahead.finish().events)
		require.Empty(t, ahead.resets)

		deleted := begin()
		require.Nil(t, s.Runtime.Delete(t.Context(), s.Key))
		s.tell("r1", "say 100")
		require.Equal(t, s.replay(), deleted.finish().events)
		require.Equal(t, protocol.ResetDeleted, deleted.resets[len(deleted.resets)-1].Reason)
	})
}

// powerCuts is a disk that, while armed, saves what a power cut before each sync would leave.
type powerCuts struct {
	mu     sync.Mutex
	armed  bool
	images []*vfs.MemFS
}

func (p *powerCuts) open(t *testing.T) *embedded.Store {
	disk, chance := vfs.NewCrashableMem(), rand.New(rand.NewPCG(3, 4))
	return storeAt(t, "/store", embedded.Options{FS: errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
			p.mu.Lock()
			defer p.mu.Unlock()
			if p.armed {
				p.images = append(p.images, disk.CrashClone(vfs.CrashCloneCfg{}), disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 70, RNG: chance}))
			}
		}
		return nil
	}))})
}

// during opens each image that was saved while work ran, for check.
func (p *powerCuts) during(t *testing.T, work func(), check func(*embedded.Store)) {
	p.mu.Lock()
	p.armed, p.images = true, nil
	p.mu.Unlock()
	work()
	p.mu.Lock()
	p.armed = false
	p.mu.Unlock()
	for _, image := range p.images {
		store := storeAt(t, "/store", embedded.Options{FS: image})
		check(store)
		require.NoError(t, store.Close())
	}
}

func TestAPowerCutDuringCompactionRetentionOrDeleteLosesNothingThatShouldStay(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		var disk powerCuts
		s := startStory(t, disk.open(t), time.Minute)
		s.named("expired").tell("r1", "say 20")
		s.named("trimmed").tell("r1", "say 20")
		time.Sleep(45 * time.Second)
		cut := s.named("trimmed").tell("r2", "say 20")
		s.named("packed").tell("r1", "say 200")
		s.named("deleted").tell("r1", "say 20")
		allowed := map[string][]string{}
		for _, id := range sessionIDs(t, s.store) {
			log := s.named(id).replay()
			allowed[id] = map[string][]string{"expired": {log, ""}, "trimmed": {log, fromLine(log, cut)}, "packed": {log}, "deleted": {log, ""}}[id]
		}
		seen := map[string]bool{}
		disk.during(t, func() {
			time.Sleep(packedAfter)
			require.Len(t, s.named("packed").blocks(), 1)
			require.Nil(t, s.Runtime.Delete(t.Context(), s.named("deleted").Key))
			time.Sleep(20 * time.Second)
		}, func(store *embedded.Store) {
			export := exportAll(t, store)
			importAll(t, emptyStore(t), export) // which checks that entries and events agree
			for id, logs := range allowed {
				require.Contains(t, logs, eventsIn(export, id), id)
				seen[fmt.Sprint(id, len(eventsIn(export, id)))] = true
			}
		})
		require.Len(t, seen, 7, "each change was cut before and after")
	})
}

func TestAPowerCutDuringAnImportLeavesWholeSessionsAndItCanBeRunAgain(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		s := startStory(t, emptyStore(t), 0)
		s.named("a").tell("r1", "say 5")
		s.named("large").tell("r1", "noise 1700")
		s.named("z").tell("r1", "say 5")
		export := exportAll(t, s.store)
		var disk powerCuts
		target, staged, seen := disk.open(t), 0, map[string]bool{}
		disk.during(t, func() { importAll(t, target, export) }, func(store *embedded.Store) {
			// Many cuts leave the same, which is checked once.
			state := storetest.Dump(t, store)
			if seen[state] {
				return
			}
			seen[state] = true
			left := exportAll(t, store)
			for _, id := range []string{"a", "large", "z"} {
				require.True(t, eventsIn(left, id) == "" || eventsIn(left, id) == eventsIn(export, id), id)
			}
			staged += len(sessionIDs(t, store)) - strings.Count(left, `"holdfast":"session"`)
			require.Empty(t, importAll(t, store, export).Failures)
			require.Equal(t, []string{"a", "large", "z"}, sessionIDs(t, store))
			require.True(t, export == exportAll(t, store))
		})
		require.NotZero(t, staged, "no cut came while a session was staged")
	})
}

func TestASessionThatIsBeingImportedIsInvisibleAndErasedIfItsImportStalls(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		source := startStory(t, emptyStore(t), 0)
		source.tell("r1", "noise 1700")
		export := exportAll(t, source.store)
		source.Runtime.Close()
		require.NoError(t, source.store.Close())
		store := emptyStore(t)
		r, w := io.Pipe()
		imported := make(chan error)
		go func() {
			_, err := runtime.Import(t.Context(), store, r)
			imported <- err
		}()
		const last = 200
		_, _ = io.WriteString(w, export[:len(export)-last])
		time.Sleep(time.Second)
		staged, err := store.All(t.Context(), runtime.Key{}, 10)
		require.NoError(t, err)
		require.Len(t, staged, 1)
		s := startStory(t, store, time.Second)
		time.Sleep(packedAfter)
		require.Empty(t, s.replay())
		require.NotContains(t, exportAll(t, store), `"holdfast":"session"`)
		require.Len(t, sessionIDs(t, store), 1)

		s.Runtime.Close()
		time.Sleep(time.Hour)
		s = startStory(t, store, 0)
		time.Sleep(2 * time.Second)
		blocks, _ := s.stored(staged[0].Record.Log)
		require.Empty(t, blocks)
		_, _ = io.WriteString(w, export[len(export)-last:])
		require.ErrorContains(t, <-imported, "import it again")
		require.Empty(t, sessionIDs(t, store))
	})
}

func TestOnPostgresALargeImportLandsBesideAnInstanceAndRetentionCutsIt(t *testing.T) {
	t.Parallel()
	source, url := startStory(t, emptyStore(t), 0), pgtest.URL(t)
	source.tell("r1", "noise 1700")
	source.named("idle").tell("r1", "say 1")
	s := startStory(t, storeOn(t, url), 0)
	require.EqualValues(t, 2, importAll(t, storeOn(t, url), exportAll(t, source.store)).Sessions)
	require.True(t, source.replay() == s.replay())
	cut := *s.Prompt("r2", "ask").Seq
	s.await("waiting")
	log := s.replay()

	startStory(t, storeOn(t, url), time.Millisecond)
	require.Eventually(t, func() bool {
		return pgtest.Query(t, url, `SELECT min(first)::text FROM holdfast.blocks`) == fmt.Sprint(cut)
	}, time.Minute, 50*time.Millisecond)
	require.Equal(t, fromLine(log, cut), s.replay())
	require.Equal(t, []string{"a"}, sessionIDs(t, s.store))
}
