package runtime_test

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

func TestAfterCompactionAnyOldCursorGetsTheSameBytes(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		s := startStory(t, emptyStore(t), 0)
		s.tell("r1", "say 2000")
		s.tell("r2", "noise 300")
		s.tell("r3", "say 1 "+strings.Repeat("a prompt larger than a block ", 20_000))
		s.tell("r4", "say 5")
		log := s.replay()
		events := decodeLines(t, log)
		midway := s.resume(protocol.Frame{})
		require.True(t, midway.step())
		require.Greater(t, len(s.blocks()), 2000)

		time.Sleep(packedAfter)
		blocks := s.blocks()
		require.Less(t, len(blocks), 12)
		require.Zero(t, s.record().Times[store.NeedsCompaction])
		require.Equal(t, log, midway.finish().events)
		for _, b := range blocks {
			for _, after := range []int64{b.First, (b.First + b.Last) / 2, b.Last} {
				r := s.resume(protocol.Frame{After: &after, AfterTime: &events[after].Time}).finish()
				require.Empty(t, r.resets)
				require.Equal(t, fromLine(log, after+1), r.events)
			}
		}
	})
}

func TestRunsThatComeOneByOneEndUpInFewBlocks(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		s := startStory(t, emptyStore(t), 0)
		var first runtime.Block
		for i := range 24 {
			s.tell(fmt.Sprint("r", i), "say 1 "+strings.Repeat("word ", 2000))
			if time.Sleep(packedAfter); i == 12 {
				first = s.blocks()[0]
			}
		}
		require.Len(t, s.blocks(), 3)
		require.Equal(t, first, s.blocks()[0], "a block that is large enough is not packed again")
		s.Until(runtimetest.Ended("r23"))
	})
}

func TestCompactionKeepsUpWithManyShortSessions(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		s := startStory(t, emptyStore(t), 0)
		for i := range 500 {
			s.named(strconv.Itoa(i)).Prompt("r", "say 1")
		}
		time.Sleep(packedAfter)
		for i := range 500 {
			require.Len(t, s.named(strconv.Itoa(i)).blocks(), 1)
		}
		time.Sleep(runtime.RecentFor)
		require.Zero(t, s.Runtime.SessionsInMemory())
	})
}

func TestInstancesThatCompactOneSessionAtOnceLoseNothing(t *testing.T) {
	t.Parallel()
	url := pgtest.URL(t)
	s, other := startStory(t, storeOn(t, url), 0), startStory(t, storeOn(t, url), 0)
	s.tell("r1", "say 3")
	s.Runtime.PlanCompaction(t.Context())()
	s.tell("r2", "say 3")
	stale := other.Runtime.PlanCompaction(t.Context())
	s.tell("r3", "say 3")
	log := s.replay()
	s.Runtime.PlanCompaction(t.Context())()
	stale()
	require.Len(t, s.blocks(), 1)
	require.Equal(t, log, other.replay())

	s.tell("r4", "say 3")
	stale = other.Runtime.PlanCompaction(t.Context())
	require.Nil(t, s.Runtime.Delete(t.Context(), s.Key))
	s.tell("new", "say 40")
	log = s.replay()
	stale()
	require.Equal(t, log, other.replay())
}

func TestADamagedBlockGivesAnErrorThatNamesItsSessionAndOthersGoOn(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		store := emptyStore(t)
		s := startStory(t, store, 0).named("broken")
		s.tell("r1", "say 20")
		s.named("sound").tell("r1", "say 20")
		log, sound, bad := s.replay(), s.named("sound").replay(), s.blocks()[10]
		s.damage(bad)

		time.Sleep(packedAfter)
		require.Len(t, s.blocks(), 3, "the blocks on both sides are packed")
		r := s.resume(protocol.Frame{}).finish()
		require.Equal(t, protocol.Internal, r.refused.Code)
		require.Contains(t, r.refused.Message, "session broken")
		require.Equal(t, log, r.events+fromLine(log, bad.First), "all before the damage, and no more")
		require.Equal(t, fromLine(log, bad.Last+1), s.resume(protocol.Frame{After: &bad.Last}).finish().events)
		require.Equal(t, protocol.Internal, s.Runtime.History(t.Context(), s.Key, protocol.HistoryQuery{}).Code)
		require.Equal(t, sound, s.named("sound").replay())

		var out strings.Builder
		done, err := runtime.Export(t.Context(), store, &out, runtime.Key{})
		require.NoError(t, err)
		require.Len(t, done.Failures, 1)
		require.ErrorContains(t, done.Failures[0], `session "broken"`)
		copied := emptyStore(t)
		require.ErrorContains(t, importAll(t, copied, out.String()).Failures[0], `session "broken"`)
		require.Equal(t, []string{"sound"}, sessionIDs(t, copied))
		require.Nil(t, s.Runtime.Delete(t.Context(), s.Key))
	})
}

// unsynced is the real disk, without the wait for each commit.
type unsynced struct{ vfs.FS }

type unsyncedFile struct{ vfs.File }

func (u unsynced) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := u.FS.Create(name, category)
	return unsyncedFile{f}, err
}

func (unsyncedFile) SyncData() error { return nil }

// Newton's Opticks, which comes with Go, is told word by word in answers of 400
// words, with the uneven pace of a model. The short ids make the JSON small, and
// so the ratio low. HOLDFAST_TEST_WORDS sets the number of words.
func TestCompactedProseTakesATenthOfItsJSONOnDisk(t *testing.T) {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	require.NoError(t, err)
	book, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(goroot)), "src", "testdata", "Isaac.Newton-Opticks.txt"))
	require.NoError(t, err)
	count, err := strconv.Atoi(os.Getenv("HOLDFAST_TEST_WORDS"))
	if err != nil {
		count = 8000
	}
	words := regexp.MustCompile(`\s*\S+`).FindAllString(string(book), count)
	inFakeTime(t, func(t *testing.T) {
		dir, pace := t.TempDir(), rand.New(rand.NewPCG(1, 2))
		store := storeAt(t, dir, embedded.Options{FS: unsynced{vfs.Default}})
		rt := runtimetest.Start(t, runtime.Config{Store: store, Agent: runtime.AgentFunc(func(_ context.Context, turn *runtime.Turn) error {
			answer := words[:min(400, len(words))]
			words = words[len(answer):]
			for _, word := range answer {
				time.Sleep(time.Duration(5+pace.IntN(31)) * time.Millisecond)
				turn.Text(word)
			}
			return nil
		})})
		s := story{runtimetest.Open(t, rt, "a"), t, store, true}
		total := len(words)
		for len(words) > 0 {
			s.Prompt("", "Tell me more of light and its colours.")
			time.Sleep(30 * time.Second)
			s.await("idle")
		}
		log := s.replay()
		require.Equal(t, total, strings.Count(log, protocol.MessageDelta))
		measure := func(when string) {
			var size int
			require.NoError(t, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, _ error) error {
				if info, err := entry.Info(); err == nil && !info.IsDir() {
					size += int(info.Size())
				}
				return nil
			}))
			t.Logf("%s: %d words, %d bytes of JSON, %d on disk, %.1f times smaller", when, total, len(log), size, float64(len(log))/float64(size))
			require.LessOrEqual(t, size, len(log)/10)
		}
		measure("running")
		rt.Close()
		require.NoError(t, store.Close())
		measure("stopped")
	})
}
