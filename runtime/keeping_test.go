package runtime_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres"
	"github.com/stretchr/testify/require"
)

// This file holds what the tests of compaction, retention, export and import share.

// packedAfter is how long a session rests until it has surely been compacted.
const packedAfter = 12 * time.Second

// narrate is an agent that does as its prompt says:
//
//	say N    N deltas, each in a commit of its own; it keeps its run's id in private
//	noise N  N KiB that do not compress
//	ask      a question, and then the answer's outcome
//	hang     a delta, and no end
//	recall   its thread and the private data of the conversation, newest first
func narrate(ctx context.Context, turn *runtime.Turn) error {
	var verb string
	var n int
	_, _ = fmt.Sscan(turn.Prompt, &verb, &n)
	switch verb {
	case "say":
		for i := range n {
			turn.Text(fmt.Sprintf("%s-%d ", turn.RunID, i))
			turn.AwaitCommit()
		}
		turn.Keep(protocol.AppendJSON(nil, "kept-"+turn.RunID))
	case "noise":
		noise := make([]byte, n*768)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		turn.Text(base64.StdEncoding.EncodeToString(noise))
	case "ask":
		if turn.Step == 0 {
			turn.Ask(runtime.Question{Prompt: "well?", Private: json.RawMessage(`"asked"`)})
		}
	case "hang":
		turn.Text("and then\x00\u2028<é😀\xff>")
		<-ctx.Done()
	case "recall":
		said := turn.Thread
		for exchange, err := range turn.History(ctx) {
			if err != nil {
				return err
			}
			for _, m := range exchange.Messages {
				said += string(m.Private)
				for _, a := range m.Approvals {
					said += string(a.Private)
				}
			}
		}
		turn.Text(said)
	}
	return nil
}

// inFakeTime runs a test in which sleeping costs nothing.
func inFakeTime(t *testing.T, test func(t *testing.T)) {
	t.Parallel()
	synctest.Test(t, test)
}

func storeAt(t *testing.T, dir string, opts embedded.Options) *embedded.Store {
	store, err := embedded.Open(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func emptyStore(t *testing.T) *embedded.Store {
	store, err := embedded.OpenMemory()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func storeOn(t *testing.T, postgresURL string) runtime.Store {
	store, err := postgres.Open(t.Context(), postgresURL, postgres.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

// story is a session of a runtime whose agent is narrate.
type story struct {
	runtimetest.Session
	t     *testing.T
	store runtime.Store
	// forgetful makes each read test what is stored.
	forgetful bool
}

func startStory(t *testing.T, store runtime.Store, retention time.Duration) story {
	rt := runtimetest.Start(t, runtime.Config{Store: store, Agent: runtime.AgentFunc(narrate), Retention: retention})
	return story{runtimetest.Open(t, rt, "a"), t, store, true}
}

// remembering lets reads come from memory.
func (s story) remembering() story {
	s.forgetful = false
	return s
}

func (s story) forget() {
	if s.forgetful {
		s.Runtime.ForgetRecent()
	}
}

func (s story) named(id string) story {
	s.Key.ID = id
	return s
}

// tell runs a prompt to its end, and gives its first seq.
func (s story) tell(runID, text string) int64 {
	s.t.Helper()
	seq := *s.Prompt(runID, text).Seq
	s.await("idle")
	return seq
}

func (s story) await(status string) {
	s.t.Helper()
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		row, err := s.Runtime.Session(s.t.Context(), s.Key)
		if require.Nil(s.t, err); row.Status == status {
			return
		}
		require.Less(s.t, time.Since(began), time.Minute, "the session is still %s", row.Status)
	}
}

// reading is a cursor with all that it has read since its last reset.
type reading struct {
	*runtime.Cursor
	events  string
	resets  []protocol.Reset
	refused *protocol.Error
	forget  func()
}

func (s story) resume(f protocol.Frame) *reading {
	s.forget()
	r := &reading{Cursor: s.Runtime.Attach(s.Key, func() {}), forget: s.forget}
	s.t.Cleanup(r.Close)
	_, r.refused = r.Resume(s.t.Context(), f.ResumeQuery())
	return r
}

// step reads one frame, and reports whether there are more.
func (r *reading) step() bool {
	if r.refused != nil {
		return false
	}
	r.forget()
	var batch runtime.Batch
	if batch, r.refused = r.Next(context.Background(), nil); batch.Reset != nil {
		r.events, r.resets = "", append(r.resets, *batch.Reset)
	}
	r.events += string(batch.Events)
	return batch.More
}

func (r *reading) finish() *reading {
	for more := true; more; {
		more = r.step()
	}
	r.Close()
	return r
}

// replay gives every event that is kept, as a reader gets it.
func (s story) replay() string {
	s.t.Helper()
	r := s.resume(protocol.Frame{}).finish()
	require.Nil(s.t, r.refused)
	return r.events
}

func (s story) record() runtime.Record {
	records, err := s.store.Records(s.t.Context(), []runtime.Key{s.Key})
	require.NoError(s.t, err)
	return records[0]
}

// stored gives the blocks and the entries of a log.
func (s story) stored(log runtime.LogID) ([]runtime.Block, []runtime.Entry) {
	lists, err := s.store.Blocks(s.t.Context(), []runtime.Span{{Log: log, To: 1 << 53, MaxBytes: math.MaxInt32}})
	require.NoError(s.t, err)
	entries, err := s.store.Entries(s.t.Context(), runtime.EntryRange{Log: log, To: "~", Limit: math.MaxInt32})
	require.NoError(s.t, err)
	return lists[0], entries
}

// blocks gives the session's blocks, which must have no hole and no overlap.
func (s story) blocks() []runtime.Block {
	s.t.Helper()
	blocks, _ := s.stored(s.record().Log)
	for i := 1; i < len(blocks); i++ {
		require.Equal(s.t, blocks[i-1].Last+1, blocks[i].First)
	}
	return blocks
}

// damage flips a bit in one of the session's blocks.
func (s story) damage(b runtime.Block) {
	b.Data[len(b.Data)/2] ^= 1
	c := &runtime.Change{Key: s.Key}
	require.NoError(s.t, s.store.Update(s.t.Context(), []*runtime.Change{c}, func(runtime.Tx) error {
		c.Write, c.Blocks = runtime.WriteAll, []runtime.Block{b}
		return nil
	}))
}

// fromLine drops the first n lines of text.
func fromLine(text string, n int64) string {
	return strings.Join(strings.SplitAfter(text, "\n")[n:], "")
}

func decodeLines(t *testing.T, lines string) (events []protocol.Event) {
	for line := range strings.Lines(lines) {
		event, err := protocol.DecodeEvent([]byte(line))
		require.NoError(t, err)
		events = append(events, event)
	}
	return events
}

func exportAll(t *testing.T, store runtime.Store) string {
	t.Helper()
	var out bytes.Buffer
	done, err := runtime.Export(t.Context(), store, &out, runtime.Key{})
	require.NoError(t, err)
	require.Empty(t, done.Failures)
	return out.String()
}

// eventsIn gives the lines of one session's events in an export.
func eventsIn(export, id string) string {
	var events strings.Builder
	for line := range strings.Lines(export) {
		if strings.HasPrefix(line, `{"sessionId":"`+id+`"`) {
			events.WriteString(line)
		}
	}
	return events.String()
}

func importAll(t *testing.T, store runtime.Store, export string) runtime.Transfer {
	t.Helper()
	done, err := runtime.Import(t.Context(), store, strings.NewReader(export))
	require.NoError(t, err)
	return done
}

// sessionIDs names every record of a store, staged ones too.
func sessionIDs(t *testing.T, store runtime.Store) (ids []string) {
	all, err := store.All(t.Context(), runtime.Key{}, math.MaxInt32)
	require.NoError(t, err)
	for _, l := range all {
		ids = append(ids, l.Key.ID)
	}
	return ids
}
