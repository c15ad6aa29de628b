package runtime_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	. "github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/require"
)

// rewind lets a test say exactly what a failover loses. The tests in cmd/e2e use a real replica.
type rewind struct {
	t   *testing.T
	url string
}

func (r rewind) eachTable(statement string) {
	all := "LOCK holdfast.sessions;"
	for _, table := range []string{"sessions", "blocks", "entries"} {
		all += strings.ReplaceAll(statement, "{table}", table)
	}
	pgtest.Query(r.t, r.url, all)
}

// mark is how far the replica has got, and failOver goes back there.
func (r rewind) mark() { r.eachTable("CREATE TABLE replica_{table} AS TABLE holdfast.{table};") }
func (r rewind) failOver() {
	r.eachTable("DELETE FROM holdfast.{table}; INSERT INTO holdfast.{table} TABLE replica_{table};")
}

// instance starts one that hears nothing of others, and so learns of the failover only when it asks.
func (r rewind) instance() story {
	return startStory(r.t, handingOver{storeOn(r.t, r.url)}, 0).remembering()
}

func (r rewind) puppet(tools ...runtime.Tool) (puppet, Session) {
	agent := make(puppet)
	return agent, Open(r.t, Start(r.t, runtime.Config{Store: storeOn(r.t, r.url), Agent: agent, Tools: tools}), "a")
}

// soon is like next, but fails the test if no step comes.
func (p puppet) soon(t *testing.T) *step {
	t.Helper()
	select {
	case s := <-p:
		return s
	case <-time.After(30 * time.Second):
		require.FailNow(t, "no step was begun")
		return nil
	}
}

// write commits text.
func (s *step) write(text string) {
	s.Text(text)
	s.AwaitCommit()
}

func TestAfterAFailover(t *testing.T) {
	t.Parallel()
	server := pgtest.Open(t)
	for name, test := range map[string]func(*testing.T, rewind){
		"a message that lost its middle is superseded": func(t *testing.T, db rewind) {
			agent, s := db.puppet()
			s.Prompt("r1", "go")
			first := agent.next()
			first.write("1 ")
			db.mark()
			first.write("2 ")
			db.failOver()
			first.say("3")
			require.Equal(t, protocol.Superseded, lastData(s.Until(Is(protocol.MessageCompleted))).Status)
			agent.soon(t).say("again")
			require.Equal(t, "1 again", Text(s.Until(Ended("r1"))))
		},
		"a step whose end was lost is not woven into its old message": func(t *testing.T, db rewind) {
			agent, s := db.puppet()
			s.Prompt("r1", "go")
			first := agent.next()
			first.write("first ")
			db.mark()
			first.say("call")
			s.Until(Ended("r1"))
			db.failOver()
			s.Do(cancelFrame("another"))
			again := agent.soon(t)
			again.write("second ")
			again.say("call")
			events := s.Until(Ended("r1"))
			require.Equal(t, []string{"superseded", "completed"}, statuses(events, protocol.MessageCompleted))
			require.Equal(t, "first second call", Text(events))
		},
		"a tool whose result was lost is unknown, and does not run again": func(t *testing.T, db rewind) {
			var runs counter
			agent, s := db.puppet(runtime.Tool{Name: "pay", Run: func(context.Context, runtime.Invocation) (any, error) {
				runs.Add(1)
				db.mark()
				return "paid", nil
			}})
			s.Prompt("r1", "go")
			agent.next().call("pay")
			agent.next()
			db.failOver()
			s.Do(cancelFrame("another"))
			agent.soon(t).say("done")
			require.Equal(t, []string{"unknown"}, statuses(s.Until(Ended("r1")), protocol.ToolResult))
			require.EqualValues(t, 1, runs.Load())
		},
		"a call whose approval was lost waits again, and takes no result": func(t *testing.T, db rewind) {
			entered, finish := make(chan bool, 3), make(chan bool)
			agent, s := db.puppet(
				runtime.Tool{Name: "slow", Run: func(ctx context.Context, _ runtime.Invocation) (any, error) { <-ctx.Done(); return nil, ctx.Err() }},
				runtime.Tool{Name: "pay", NeedsApproval: true, Run: func(context.Context, runtime.Invocation) (any, error) { entered <- true; return <-finish, nil }},
			)
			s.Prompt("r1", "go")
			agent.next().call("slow", "pay")
			id := awaitApproval(s)
			db.mark()
			s.Do(approveFrame(id, true))
			<-entered
			db.failOver()
			close(finish)
			require.Equal(t, protocol.Unknown, lastData(s.Until(Is(protocol.ToolResult))).Status)
			require.Equal(t, protocol.Denied, s.Do(approveFrame(id, false)).Outcome)
			agent.soon(t).say("done")
			require.Equal(t, []string{"unknown", "denied"}, statuses(s.Until(Ended("r1")), protocol.ToolResult))
		},
		"a run that lost nothing goes on": func(t *testing.T, db rewind) {
			agent, s := db.puppet()
			s.Prompt("r1", "go")
			first := agent.next()
			first.write("1 ")
			db.mark()
			s.Prompt("lost", "go")
			db.failOver()
			first.say("2")
			require.Equal(t, []string{"completed"}, statuses(s.Until(Ended("r1")), protocol.MessageCompleted))
		},
		"a reader is reset whose instance first reads a longer log": func(t *testing.T, db rewind) {
			readerIsReset(t, db, "say 20", func(s story) { s.replay() })
		},
		"a reader is reset whose instance first commits to a longer log": func(t *testing.T, db rewind) {
			readerIsReset(t, db, "say 20", func(s story) { s.Do(cancelFrame("another")) })
		},
		"a reader is reset whose instance finds a log of the same length": func(t *testing.T, db rewind) {
			readerIsReset(t, db, "say 5", func(s story) { s.replay() })
		},
		"a reader in mid-replay is reset where the log ends too soon": func(t *testing.T, db rewind) { replayIsReset(t, db, "") },
		"a reader in mid-replay is reset where the log goes on":       func(t *testing.T, db rewind) { replayIsReset(t, db, "noise 1200") },
		"compaction does not bring lost events back": func(t *testing.T, db rewind) {
			s := db.instance()
			s.tell("r1", "say 2")
			db.mark()
			s.tell("lost", "say 2")
			commit := s.Runtime.PlanCompaction(t.Context())
			db.failOver()
			s.tell("kept", "say 5")
			want := s.replay()
			commit()
			require.Equal(t, want, db.instance().replay())
		},
		"an import that lost a part of a large session leaves none of it": func(t *testing.T, db rewind) {
			s := startStory(t, emptyStore(t), 0)
			s.tell("r1", "noise 3500")
			store, afterCommits := storeOn(t, db.url), []func(){db.mark, db.failOver}
			_, err := runtime.Import(t.Context(), hooked{store, func(commit func() error) error {
				err := commit()
				if len(afterCommits) > 0 {
					afterCommits[0]()
					afterCommits = afterCommits[1:]
				}
				return err
			}}, strings.NewReader(exportAll(t, s.store)))
			require.ErrorContains(t, err, "import it again")
			require.Empty(t, sessionIDs(t, store))
		},
		"compaction still packs a session that streams": func(t *testing.T, db rewind) {
			s := db.instance()
			s.tell("r1", "say 20")
			s.Prompt("r2", "hang")
			commit := s.Runtime.PlanCompaction(t.Context())
			s.Prompt("r3", "hang")
			commit()
			require.Less(t, len(s.blocks()), 10)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, rewind{t, server.Database(t)})
		})
	}
}

// readerIsReset has a reader see a run that is lost. Another takes its place before the reader's instance arrives.
func readerIsReset(t *testing.T, db rewind, other string, arrive func(story)) {
	owner, s := db.instance(), db.instance()
	owner.tell("r1", "say 2")
	db.mark()
	owner.tell("lost", "say 5")
	r := s.resume(protocol.Frame{})
	for r.step() {
		require.Empty(t, r.resets)
	}
	require.Contains(t, r.events, "lost")
	db.failOver()
	owner.tell("kept", other)
	arrive(s)
	r.requireReset(t, owner)
}

func replayIsReset(t *testing.T, db rewind, other string) {
	owner := db.instance()
	owner.tell("r1", "say 2")
	db.mark()
	owner.tell("lost", "noise 800")
	r := db.instance().resume(protocol.Frame{})
	for !strings.Contains(r.events, "lost") {
		require.True(t, r.step())
	}
	db.failOver()
	if other != "" {
		owner.tell("kept", other)
	}
	r.requireReset(t, owner)
}

func (r *reading) requireReset(t *testing.T, s story) {
	t.Helper()
	require.Nil(t, r.finish().refused)
	require.Len(t, r.resets, 1)
	require.Equal(t, protocol.ResetDiverged, r.resets[0].Reason)
	require.True(t, s.replay() == r.events, "the reader has other events than the store")
}
