package runtime_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	. "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

// slowDisk is a disk whose syncs can be held up.
type slowDisk struct {
	gate    sync.RWMutex
	holding atomic.Bool
	held    chan struct{}
}

func (d *slowDisk) open(t *testing.T) runtime.Store {
	d.held = make(chan struct{}, 100)
	return openDisk(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if (op.Kind == errorfs.OpFileSyncData || op.Kind == errorfs.OpFileSync) && d.holding.Load() {
			d.held <- struct{}{}
			d.gate.RLock()
			defer d.gate.RUnlock()
		}
		return nil
	})))
}

func (d *slowDisk) hold() (release func()) {
	d.gate.Lock()
	d.holding.Store(true)
	return sync.OnceFunc(func() {
		d.holding.Store(false)
		d.gate.Unlock()
	})
}

func TestNothingIsVisibleOrAcknowledgedBeforeItsSync(t *testing.T) {
	var disk slowDisk
	_, s := startPuppet(t, runtime.Config{Store: disk.open(t)})
	ctx := t.Context()
	var woken, acked atomic.Bool
	cursor := s.Runtime.Attach(s.Key, func() { woken.Store(true) })
	defer cursor.Close()
	_, refusal := cursor.Resume(ctx, protocol.ResumeQuery{})
	require.Nil(t, refusal)
	_, _ = cursor.Next(ctx, nil)
	woken.Store(false)

	release := disk.hold()
	defer release()
	s.Runtime.Submit(runtime.Command{Session: s.Key, Body: promptFrame("r1", "").Command()}, func(protocol.Answer) { acked.Store(true) })
	<-disk.held
	head, _ := cursor.Resume(ctx, protocol.ResumeQuery{})
	batch, _ := cursor.Next(ctx, nil)
	page, _ := s.Runtime.List(ctx, runtime.ListQuery{Space: s.Key.Space})
	require.EqualValues(t, -1, head)
	require.Empty(t, batch.Events)
	require.Empty(t, page.Sessions)
	require.Empty(t, s.Runtime.History(ctx, s.Key, protocol.HistoryQuery{Before: new(int64(9))}).Events)
	require.False(t, woken.Load() || acked.Load())

	release()
	s.Until(Is(protocol.MessageUser))
	require.True(t, woken.Load() && acked.Load())
}

func TestDeltasThatWaitForTheDiskMergeAndThenMakeTheAgentWait(t *testing.T) {
	var disk slowDisk
	agent, s := startPuppet(t, runtime.Config{Store: disk.open(t)})
	s.Prompt("r1", "go")
	first := agent.next()
	release := disk.hold()
	defer release()
	first.Text("first")
	<-disk.held

	const tokens = 200_000
	var said atomic.Int64
	go func() {
		for range tokens {
			first.Text("0123456789")
			said.Add(1)
		}
		first.say("")
	}()
	require.Eventually(t, func() bool { return said.Load() > 25_000 }, time.Minute, time.Millisecond)
	require.Never(t, func() bool { return said.Load() > 27_000 }, 200*time.Millisecond, 10*time.Millisecond)
	release()
	events := s.Until(Ended("r1"))
	require.True(t, Text(events) == "first"+strings.Repeat("0123456789", tokens))
	require.Greater(t, len(All(events, protocol.MessageDelta)[1].Text), 30_000)
}

func TestACursorThatCannotBeServedGetsAReset(t *testing.T) {
	agent, s := startPuppet(t, runtime.Config{})
	s.Prompt("r1", "go")
	agent.next().say("hi")
	events := s.Until(Ended("r1"))
	head := int64(len(events) - 1)
	for name, c := range map[string]struct {
		frame  protocol.Frame
		resets bool
	}{
		"at the head":          {protocol.Frame{After: &head, AfterTime: &events[head].Time}, false},
		"behind":               {protocol.Frame{After: new(int64(0)), AfterTime: &events[0].Time}, false},
		"past the head":        {protocol.Frame{After: new(head + 1)}, true},
		"of another log":       {protocol.Frame{After: new(int64(2)), AfterTime: new(events[2].Time + 1)}, true},
		"at another log's end": {protocol.Frame{After: &head, AfterTime: new(int64(1))}, true},
	} {
		cursor := s.Runtime.Attach(s.Key, func() {})
		got, _ := cursor.Resume(context.Background(), c.frame.ResumeQuery())
		require.Equal(t, head, got)
		batch, _ := cursor.Next(context.Background(), nil)
		if cursor.Close(); c.resets {
			require.Equal(t, &protocol.Reset{Type: "reset", SessionID: "a", After: -1, Reason: "diverged"}, batch.Reset, name)
		} else {
			require.Nil(t, batch.Reset, name)
			require.EqualValues(t, head-*c.frame.After, strings.Count(string(batch.Events), "\n"), name)
		}
	}
}

// countingStore counts the reads that a resume may cause.
type countingStore struct {
	runtime.Store
	reads atomic.Int64
}

func (s *countingStore) Records(ctx context.Context, keys []runtime.Key) ([]runtime.Record, error) {
	s.reads.Add(1)
	return s.Store.Records(ctx, keys)
}

func (s *countingStore) Blocks(ctx context.Context, spans []runtime.Span) ([][]runtime.Block, error) {
	s.reads.Add(1)
	return s.Store.Blocks(ctx, spans)
}

func TestAReaderWhoWasAwayForAMomentIsServedFromMemoryAndLaterFromTheStore(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		store := &countingStore{Store: emptyStore(t)}
		s := startStory(t, store, 0).remembering()
		s.tell("r1", "say 100")
		time.Sleep(packedAfter)
		log := eventsIn(exportAll(t, store), "a")
		seen := decodeLines(t, log)[10]
		readsOfAResume := func() int64 {
			store.reads.Store(0)
			r := s.resume(protocol.Frame{After: &seen.Seq, AfterTime: &seen.Time}).finish()
			require.Empty(t, r.resets)
			require.Equal(t, fromLine(log, seen.Seq+1), r.events)
			return store.reads.Load()
		}
		require.Zero(t, readsOfAResume())

		time.Sleep(runtime.RecentFor)
		require.Zero(t, s.Runtime.SessionsInMemory())
		require.Positive(t, readsOfAResume())
	})
}

func TestMemoryGivesNoEventThatWasTrimmedOrDeleted(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		const retention = 20 * time.Second
		s := startStory(t, emptyStore(t), retention).remembering()
		s.tell("r1", "say 3")
		time.Sleep(retention / 2)
		floor := s.tell("r2", "say 3")
		log := s.replay()
		time.Sleep(retention * 3 / 4)
		r := s.resume(protocol.Frame{After: new(int64(1))}).finish()
		require.Equal(t, protocol.ResetTrimmed, r.resets[0].Reason)
		require.Equal(t, fromLine(log, floor), r.events)

		require.Nil(t, s.Runtime.Delete(t.Context(), s.Key))
		require.Empty(t, s.replay())
		require.Zero(t, s.Runtime.SessionsInMemory())
		s.tell("r3", "say 30")
		require.Equal(t, eventsIn(exportAll(t, s.store), "a"), s.replay())
	})
}

func TestAResumeTrustsNoMemoryOfADatabaseThatMayHaveFailedOver(t *testing.T) {
	t.Parallel()
	url := pgtest.URL(t)
	eachTable := func(statement, copyName string) {
		var all string
		for _, table := range []string{"sessions", "blocks", "entries"} {
			all += strings.NewReplacer("{table}", "holdfast."+table, "{copy}", copyName+"_"+table).Replace(statement)
		}
		pgtest.Query(t, url, "DO $$ BEGIN "+all+" END $$")
	}
	const save, restore = "CREATE TABLE {copy} AS TABLE {table};", "DELETE FROM {table}; INSERT INTO {table} TABLE {copy};"
	other := startStory(t, storeOn(t, url), 0)
	other.tell("r1", "say 2")
	eachTable(save, "common")
	other.tell("kept", "say 20")
	want := other.replay()
	other.Runtime.Close()
	eachTable(save, "standby")
	eachTable(restore, "common")

	s := startStory(t, storeOn(t, url), 0).remembering()
	s.resume(protocol.Frame{}) // keeps the session in memory
	s.tell("lost", "say 2")
	events := decodeLines(t, s.replay())
	last := events[len(events)-1]
	eachTable(restore, "standby")
	require.Equal(t, want, s.replay())
	r := s.resume(protocol.Frame{After: &last.Seq, AfterTime: &last.Time}).finish()
	require.Len(t, r.resets, 1)
	require.Equal(t, want, r.events)
}

// vanishingStore, while it is on, has lost the events at each read of them, and has them again by the next look.
type vanishingStore struct {
	runtime.Store
	on, missed atomic.Bool
}

func (s *vanishingStore) Blocks(ctx context.Context, spans []runtime.Span) ([][]runtime.Block, error) {
	if s.on.Load() {
		s.missed.Store(true)
		return make([][]runtime.Block, len(spans)), nil
	}
	return s.Store.Blocks(ctx, spans)
}

func (s *vanishingStore) Records(ctx context.Context, keys []runtime.Key) ([]runtime.Record, error) {
	if missed := s.missed.Swap(false); missed {
		return make([]runtime.Record, len(keys)), nil
	}
	return s.Store.Records(ctx, keys)
}

func TestACursorWhoseEventsGoAtEachReadPausesAndIsWokenLater(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		store := &vanishingStore{Store: emptyStore(t)}
		s := startStory(t, store, 0)
		s.tell("r1", "say 3")
		var woken atomic.Bool
		cursor := s.Runtime.Attach(s.Key, func() { woken.Store(true) })
		defer cursor.Close()
		_, _ = cursor.Resume(t.Context(), (&protocol.Frame{After: new(int64(-1))}).ResumeQuery())
		s.forget()
		store.on.Store(true)
		for reads, more := 0, true; more; reads++ {
			require.Less(t, reads, 10)
			batch, err := cursor.Next(t.Context(), nil)
			require.Nil(t, err)
			require.Nil(t, batch.Events)
			more = batch.More
		}
		store.on.Store(false)
		woken.Store(false)
		time.Sleep(5 * time.Second)
		require.True(t, woken.Load())
		batch, _ := cursor.Next(t.Context(), nil)
		require.NotEmpty(t, batch.Events)
	})
}
