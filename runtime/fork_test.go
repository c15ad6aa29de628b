package runtime_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

func forkOf(s runtimetest.Session, id string, at protocol.ForkPoint) (runtimetest.Session, *protocol.Error) {
	err := s.Runtime.Fork(s.T.Context(), s.Key, id, at)
	s.Key.ID = id
	return s, err
}

func mustFork(s runtimetest.Session, id, runID string) runtimetest.Session {
	s.T.Helper()
	fork, err := forkOf(s, id, protocol.ForkPoint{RunID: runID})
	require.Nil(s.T, err)
	return fork
}

// playRun plays a run of two steps, with private data in each place that has it, and gives what its first step heard.
func playRun(t *testing.T, agent puppet, s runtimetest.Session, frame protocol.Frame, meanwhile ...protocol.Frame) (heard []runtime.Message, thread string) {
	s.Do(frame)
	private := protocol.AppendJSON(nil, "private of "+frame.RunID)
	first := agent.next()
	heard = first.history(t)
	first.Text("let me see")
	first.ReportCall("ref", runtime.CallRequest{Name: "own", Private: private})
	first.ReportResult("ref", 1, nil)
	first.Text(", and then")
	first.Keep(private)
	first.Usage(protocol.Usage{Model: "m", InputTokens: 5})
	for _, f := range meanwhile {
		s.Do(f)
	}
	first.call("missing")
	second := agent.next()
	second.Text("answer to " + frame.RunID)
	second.EndMessage()
	second.Keep(private)
	second.Usage(protocol.Usage{Model: "m", InputTokens: 7}) // the step's private data is stored with this event
	second.result <- nil
	s.Until(runtimetest.Ended(frame.RunID))
	return heard, first.Thread
}

func bothStores() map[string]func(*testing.T) runtime.Store {
	return map[string]func(*testing.T) runtime.Store{
		"embedded":   func(t *testing.T) runtime.Store { return emptyStore(t) },
		"PostgreSQL": func(t *testing.T) runtime.Store { return storeOn(t, pgtest.URL(t)) },
	}
}

func TestAForkHearsWhatTheOriginalHeardAtThatRun(t *testing.T) {
	for name, open := range bothStores() {
		t.Run(name, func(t *testing.T) {
			agent, s := startPuppet(t, runtime.Config{Store: open(t)})
			playRun(t, agent, s, promptFrame("r1", ""), promptFrame("steers", protocol.Steer), promptFrame("withdrawn", ""), cancelFrame("withdrawn"))
			playRun(t, agent, s, promptFrame("r2", ""))
			afterR2, thread := playRun(t, agent, s, promptFrame("r3", ""))
			playRun(t, agent, s, replacement("edit", "r2", ""))
			afterEdit, _ := playRun(t, agent, s, promptFrame("r4", ""))

			replaced, edited := mustFork(s, "replaced", "r2"), mustFork(s, "edited", "edit")
			again := mustFork(edited, "again", "")
			require.Nil(t, s.Runtime.Delete(t.Context(), s.Key))
			for fork, want := range map[runtimetest.Session][]runtime.Message{replaced: afterR2, edited: afterEdit, again: afterEdit} {
				heard, ownThread := playRun(t, agent, fork, promptFrame("next", ""))
				require.Equal(t, want[:len(want)-1], heard[:len(heard)-1])
				require.NotEqual(t, thread, ownThread)
				events := fork.Until(runtimetest.Ended("next")) // which also finds an id that is used twice
				require.Len(t, runtimetest.All(events, protocol.RunUsage), 2, "only its own run is billed")
				require.True(t, *fork.Do(promptFrame("r1", "")).Duplicate)
				heard, _ = playRun(t, agent, fork, replacement("over", "r1", "next"))
				require.Len(t, heard, 1)
			}
		})
	}
}

func TestAForkIsRefusedWithItsCauseAndIsSafeToRepeat(t *testing.T) {
	t.Parallel()
	s := startStory(t, emptyStore(t), 0)
	code := func(from runtimetest.Session, id string, at protocol.ForkPoint) protocol.Code {
		_, err := forkOf(from, id, at)
		if err == nil {
			return ""
		}
		return err.Code
	}
	require.Equal(t, protocol.NotFound, code(s.Session, "b", protocol.ForkPoint{}))
	s.tell("r1", "say 2")
	require.Nil(t, s.Runtime.Edit(t.Context(), s.Key, protocol.SessionEdit{Metadata: map[string]*string{"pin": new("1"), "admin.paid": new("1")}}, false))
	edit := *s.Do(replacement("r2", "r1", "")).Seq
	s.Prompt("r3", "say 1")
	for at, want := range map[protocol.ForkPoint]protocol.Code{{}: protocol.Busy, {RunID: "r2"}: protocol.Busy, {RunID: "r3"}: protocol.Busy, {RunID: "no"}: protocol.NotFound} {
		require.Equal(t, want, code(s.Session, "b", at), at)
	}
	require.Equal(t, []string{"a"}, sessionIDs(t, s.store))

	s.named("b").resume(protocol.Frame{}).finish() // so that the runtime knows it as a session that does not exist
	at := protocol.ForkPoint{Before: edit}
	require.Empty(t, code(s.Session, "b", at))
	require.Equal(t, "r1-0 r1-1 ", runtimetest.Text(decodeLines(t, s.named("b").replay())))
	row, _ := s.Runtime.Session(t.Context(), s.named("b").Key)
	require.Equal(t, []any{"say 2", "idle", "r1", map[string]string{"pin": "1"}}, []any{row.Title, row.Status, row.LastRun.RunID, row.Metadata})
	require.Equal(t, protocol.Conflict, code(s.Session, "b", protocol.ForkPoint{RunID: "r2"}))
	require.Equal(t, protocol.Conflict, code(s.Session, "a", at))

	require.Nil(t, s.Runtime.Delete(t.Context(), s.Key))
	require.Empty(t, code(s.Session, "b", at))
	moved := emptyStore(t)
	importAll(t, moved, exportAll(t, s.store))
	imported := startStory(t, moved, 0)
	require.Empty(t, code(imported.Session, "b", at))
	require.Equal(t, s.named("b").record().State, imported.named("b").record().State)
}

// meddling calls before ahead of each commit that stages a part of a copy, or ends its staging.
type meddling struct {
	runtime.Store
	before func() error
}

func (m meddling) Update(ctx context.Context, changes []*store.Change, decide func(store.Tx) error) error {
	if changes[0].Key.Space == "" {
		if err := m.before(); err != nil {
			return err
		}
	}
	return m.Store.Update(ctx, changes, decide)
}

func TestALargeForkAppearsWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	for name, open := range bothStores() {
		t.Run(name, func(t *testing.T) { forkThroughFailures(t, open(t)) })
	}
}

// forkThroughFailures fails each commit of a fork in turn.
func forkThroughFailures(t *testing.T, db runtime.Store) {
	var commits, failAt atomic.Int64
	s := startStory(t, asShared(meddling{db, func() error {
		if commits.Add(1) == failAt.Load() {
			return errors.New("the store is away")
		}
		return nil
	}}, db), 0)
	s.tell("r1", "noise 3000")
	for n := int64(1); ; n++ {
		commits.Store(0)
		failAt.Store(n)
		fork, err := forkOf(s.Session, "b", protocol.ForkPoint{})
		if err == nil {
			require.Greater(t, n, int64(2), "it took one commit")
			require.Equal(t, runtimetest.Text(s.Until(runtimetest.Ended("r1"))), runtimetest.Text(fork.Until(runtimetest.Ended("r1"))))
			return
		}
		require.Equal(t, protocol.Unavailable, err.Code)
		require.Equal(t, []string{"a"}, sessionIDs(t, db))
	}
}

// deleting deletes a session when the private entries of a log are read.
type deleting struct {
	runtime.Store
	erase *func()
}

func (d deleting) Entries(ctx context.Context, r store.EntryRange) ([]store.Entry, error) {
	if r.From == "private/" {
		(*d.erase)()
	}
	return d.Store.Entries(ctx, r)
}

func TestASessionThatIsDeletedWhileItIsForkedLeavesNoFork(t *testing.T) {
	t.Parallel()
	db := deleting{emptyStore(t), new(func())}
	s := startStory(t, db, 0)
	s.tell("r1", "say 2")
	*db.erase = func() { _ = s.Runtime.Delete(t.Context(), s.Key) }
	_, err := forkOf(s.Session, "b", protocol.ForkPoint{})
	require.NotNil(t, err)
	require.Equal(t, protocol.NotFound, err.Code)
	require.Empty(t, sessionIDs(t, db))
}

// overhearing tells of reads of entries by their first name, and hides those for which it gets false. It tells of each count of a space's files as "total".
type overhearing struct {
	runtime.Store
	hear *atomic.Pointer[func(name string) bool]
}

func (o overhearing) tell(name string) bool {
	hear := o.hear.Load()
	return hear == nil || (*hear)(name)
}

func (o overhearing) Entries(ctx context.Context, r store.EntryRange) ([]store.Entry, error) {
	if shown := o.tell(r.From); !shown {
		return nil, nil
	}
	return o.Store.Entries(ctx, r)
}

func (o overhearing) Find(ctx context.Context, search store.Search) ([]store.Listed, error) {
	o.tell("total")
	return o.Store.Find(ctx, search)
}

// withAFile gives a session whose one run names a file of 100 bytes, in a space that has room for 250, and what sets the store's listener.
func withAFile(t *testing.T) (story, func(func(name string) bool)) {
	t.Parallel()
	db := overhearing{emptyStore(t), new(atomic.Pointer[func(string) bool])}
	rt := runtimetest.Start(t, runtime.Config{Store: db, Agent: runtime.AgentFunc(narrate), MaxSpaceFileBytes: 250})
	s := story{Session: runtimetest.Open(t, rt, "a"), t: t, store: db}
	upload(s.Session, "f", noise(100))
	s.attach("r1", "f")
	return s, func(hear func(string) bool) { db.hear.Store(&hear) }
}

// forkInTime makes the fork "b", and fails the test if that is refused, or never ends.
func forkInTime(s story) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 30*time.Second)
	defer cancel()
	require.Nil(s.t, s.Runtime.Fork(ctx, s.Key, "b", protocol.ForkPoint{}))
}

func TestAForkCountsTowardItsSpacesFilesWhileItCopiesThem(t *testing.T) {
	s, listen := withAFile(t)
	var tried atomic.Bool
	var second *protocol.Error
	var uploaded protocol.Code
	listen(func(name string) bool {
		if strings.HasPrefix(name, store.BulkPrefix) && !tried.Swap(true) {
			_, second = forkOf(s.Session, "c", protocol.ForkPoint{})
			uploaded = putFile(s.named("d").Session, "g", 100, bytes.NewReader(noise(100)))
		}
		return true
	})
	forkInTime(s)
	require.NotNil(t, second)
	require.Equal(t, []protocol.Code{protocol.TooLarge, protocol.TooLarge}, []protocol.Code{second.Code, uploaded})
	upload(s.Session, "rest", noise(50))
}

func TestAForkCountsOnOtherInstancesWhileItCopiesItsFiles(t *testing.T) {
	t.Parallel()
	url, hear := pgtest.URL(t), new(atomic.Pointer[func(string) bool])
	instance := func(db runtime.Store) story {
		rt := runtimetest.Start(t, runtime.Config{Store: db, Agent: runtime.AgentFunc(narrate), MaxSpaceFileBytes: 250})
		return story{Session: runtimetest.Open(t, rt, "a"), t: t, store: db}
	}
	db := storeOn(t, url)
	here, there := instance(asShared(overhearing{db, hear}, db)), instance(storeOn(t, url))
	upload(here.Session, "f", noise(100))
	here.attach("r1", "f")
	var second *protocol.Error
	var uploaded protocol.Code
	hear.Store(new(func(name string) bool {
		if strings.HasPrefix(name, store.BulkPrefix) {
			_, second = forkOf(there.Session, "c", protocol.ForkPoint{})
			uploaded = putFile(there.named("d").Session, "g", 100, bytes.NewReader(noise(100)))
		}
		return true
	}))
	forkInTime(here)
	require.NotNil(t, second)
	require.Equal(t, []protocol.Code{protocol.TooLarge, protocol.TooLarge}, []protocol.Code{second.Code, uploaded})
	upload(there.Session, "rest", noise(50))
}

func TestAnUploadToASessionThatIsBeingForkedWaitsForTheFork(t *testing.T) {
	s, listen := withAFile(t)
	counted, uploaded := make(chan struct{}), make(chan protocol.Code, 1)
	count := sync.OnceFunc(func() { close(counted) })
	listen(func(name string) bool {
		switch name {
		case "total":
			count()
		case "approval/": // the fork has copied its events, and has yet to ask for room
			go func() { uploaded <- putFile(s.named("b").Session, "g", 9, bytes.NewReader(noise(9))) }()
			<-counted
		}
		return true
	})
	forkInTime(s)
	require.Empty(t, <-uploaded)
	require.Equal(t, noise(100), download(s.named("b").Session, "f"))
	require.Equal(t, noise(9), download(s.named("b").Session, "g"))
}

func TestASessionThatHasLostAFileCanBeForked(t *testing.T) {
	s, listen := withAFile(t)
	listen(func(name string) bool { return name != "file/f" }) // as after a failover between an agent's upload and its event
	forkInTime(s)
	s.named("b").Until(runtimetest.Ended("r1"))
}

func TestAForkIsNotNamedAfterAPromptThatItLacks(t *testing.T) {
	t.Parallel()
	s := startStory(t, emptyStore(t), 0)
	s.tell("r1", "say 1 secret")
	s.Do(protocol.Frame{Type: protocol.Prompt, RunID: "r2", Text: "say 2", Replaces: "r1"})
	s.Until(runtimetest.Ended("r2"))
	titleOfFork := func(id, runID string) string {
		row, _ := s.Runtime.Session(t.Context(), mustFork(s.Session, id, runID).Key)
		return row.Title
	}
	require.Equal(t, "say 1 secret", titleOfFork("b", "r1"))
	require.Equal(t, "say 2", titleOfFork("c", "r2"), "retention would never take the other")
	require.Nil(t, s.Runtime.Edit(t.Context(), s.Key, protocol.SessionEdit{Title: new("mine")}, false))
	require.Equal(t, "mine", titleOfFork("d", "r2"))
}

// BenchmarkFork forks 100,000 events on a real disk, and reports the slowest command of another session meanwhile.
func BenchmarkFork(b *testing.B) {
	const runs, deltas = 100, 995
	db, err := embedded.Open(b.TempDir(), embedded.Options{})
	require.NoError(b, err)
	b.Cleanup(func() { _ = db.Close() })
	rt := runtimetest.Start(b, runtime.Config{Store: db, Agent: runtime.AgentFunc(func(_ context.Context, turn *runtime.Turn) error {
		for i := range deltas { // deltas of two types do not merge
			[]func(string){turn.Text, turn.Reasoning}[i%2](fmt.Sprint("word", i, " "))
		}
		turn.Keep(json.RawMessage(`"` + strings.Repeat("x", 1000) + `"`))
		return nil
	})})
	s, other := runtimetest.Open(b, rt, "a"), runtimetest.Open(b, rt, "other")
	for i := range runs {
		s.Prompt(fmt.Sprint("r", i), "go")
		require.Eventually(b, func() bool {
			row, _ := rt.Session(b.Context(), s.Key)
			return row.Status == "idle"
		}, time.Minute, time.Millisecond)
	}
	stop, slowest := make(chan struct{}), make(chan time.Duration)
	go func() {
		var worst time.Duration
		for i := 0; ; i++ {
			select {
			case <-stop:
				slowest <- worst
				return
			case <-time.After(time.Millisecond):
			}
			began := time.Now()
			_ = rt.Edit(b.Context(), other.Key, protocol.SessionEdit{Title: new(fmt.Sprint(i))}, true)
			worst = max(worst, time.Since(began))
		}
	}()
	var fork runtimetest.Session
	for i := 0; b.Loop(); i++ {
		fork = mustFork(s, fmt.Sprint("fork", i), "")
	}
	close(stop)
	b.ReportMetric(float64((<-slowest).Microseconds())/1000, "slowest-other-ms")
	events := fork.Until(runtimetest.Ended(fmt.Sprint("r", runs-1)))
	require.NoError(b, logcheck.Check(events))
	b.ReportMetric(float64(len(events)), "events")
}
