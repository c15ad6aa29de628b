//go:build unix

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/cmd/internal/testkit"
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store/postgres/pgtest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFailoversToALaggingReplicaLoseTheTailAndNothingElse(t *testing.T) {
	eachFailover(t, false, func(t *testing.T, l *failoverLoad) {
		lag := l.between(100*time.Millisecond, 1500*time.Millisecond)
		l.Replication.Delay(t, lag)
		time.Sleep(l.between(lag, lag+500*time.Millisecond))
		l.Replication.Cut()
		l.awaitEvents(t, l.users[:1]) // so that something is surely lost
		l.finish(t)
		require.Positive(t, l.users[0].resets)
		require.Empty(t, l.repeated("look"), "its start is stored with its call, so it cannot be lost alone")
	})
}

func TestFailoversToASynchronousStandbyLoseNothingAndRunNoToolTwice(t *testing.T) {
	eachFailover(t, true, func(t *testing.T, l *failoverLoad) {
		l.Replication.Delay(t, l.between(0, 20*time.Millisecond))
		time.Sleep(l.between(0, time.Second))
		l.Replication.Cut()
		// Each of these makes commits visible that the standby lacks.
		switch l.seed % 10 {
		case 0:
			time.Sleep(6 * time.Second) // the instances give up on them
		case 1, 4, 7:
			time.Sleep(100 * time.Millisecond)
			l.Primary.Crash(t)
			l.Primary.Resume(t)
		default:
			for range 1 + l.random.IntN(8) {
				require.Eventually(t, func() bool { return l.CancelWaits(t) }, testkit.Patience, 20*time.Millisecond)
			}
		}
		time.Sleep(l.between(0, 600*time.Millisecond))
		l.finish(t)
		for _, u := range l.users {
			require.Zero(t, u.resets, "session %s lost events that were shown", u.session)
			for runID, seq := range u.admitted {
				require.Equal(t, runID, u.events[seq].Data.RunID, "session %s lost a prompt that was acknowledged", u.session)
			}
		}
		require.Empty(t, append(l.repeated("pay"), l.repeated("look")...))
	})
}

func TestAFailoverAfterThirteenSecondsWithoutTheStandbyPaysOnce(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, pgtest.NewTemplate(t).Pair(t, true))
	sockets := []*testkit.Socket{pgAttach(w.servers[0]), pgAttach(w.servers[1])}
	sockets[0].Do(pgPrompt("r1", "2 pay"))
	request := pgLast(sockets[0].Until(runtimetest.Is(protocol.ApprovalRequested)))
	yes := protocol.Frame{Type: protocol.Approve, SessionID: "s", ApprovalID: request.Data.ApprovalID, Approved: new(true)}

	w.Replication.Cut()
	over := time.After(13 * time.Second)
	require.Equal(t, "error", sockets[0].Ask(yes).Type)
	assert.Equal(t, "error", w.servers[1].Dial().Ask(protocol.Frame{Type: protocol.Resume, SessionID: "s"}).Type)
	<-over
	w.FailOver(t)
	for _, link := range w.links {
		link.Redirect(t, w.Standby)
	}
	pgRetry(t, sockets[1], yes)
	for _, socket := range sockets {
		w.check(t, pgEnded(t, socket, "r1"))
	}
	require.Equal(t, map[string]int{"pay 0": 1}, w.ran)
}

// failoverLoad is sessions that are always busy, each with a user on either instance.
type failoverLoad struct {
	*failoverWorld
	seed   uint64
	random *rand.Rand
	users  []*failoverUser
	stop   func()
}

// eachFailover calls test for each seed, with a load that is under way. The seed is in the test's name.
func eachFailover(t *testing.T, synchronous bool, test func(*testing.T, *failoverLoad)) {
	t.Parallel()
	seeds, template := uint64(2), pgtest.NewTemplate(t)
	if os.Getenv("HOLDFAST_TEST_LONG") == "1" {
		seeds = 50
	}
	for seed := uint64(1); seed <= seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			world := newFailoverWorld(t, template.Pair(t, synchronous), "--lease", "2s")
			l := &failoverLoad{failoverWorld: world, seed: seed, random: rand.New(rand.NewPCG(seed, 0))}
			l.start(t)
			test(t, l)
		})
	}
}

func (l *failoverLoad) between(least, most time.Duration) time.Duration {
	return least + time.Duration(l.random.Int64N(int64(most-least)))
}

func (l *failoverLoad) start(t *testing.T) {
	const sessions = 10
	ctx, cancel := context.WithCancel(t.Context())
	var following sync.WaitGroup
	l.stop = func() {
		cancel()
		following.Wait()
	}
	t.Cleanup(l.stop)
	for n := range sessions {
		for i, server := range l.servers {
			u := &failoverUser{
				session: fmt.Sprint("s", n), admitted: map[string]int64{},
				random: rand.New(rand.NewPCG(l.random.Uint64(), 0)), author: n%2 == i, restless: l.random.IntN(3) == 0,
			}
			l.users = append(l.users, u)
			following.Go(func() { assert.NoError(t, u.follow(ctx, server.URL)) })
		}
	}
	l.awaitEvents(t, l.users)
}

// awaitEvents waits until each of the users has seen a new event.
func (l *failoverLoad) awaitEvents(t *testing.T, users []*failoverUser) {
	t.Helper()
	now := time.Now()
	for _, u := range users {
		require.Eventually(t, func() bool { return u.sawSince(now) }, testkit.Patience, 10*time.Millisecond, "nothing moves for %s", u)
	}
}

// finish promotes the standby, and leads the instances there, one later than the other. Once each session
// has gone on and its runs have ended, its log must be right, and the same as both of its users have.
func (l *failoverLoad) finish(t *testing.T) {
	l.FailOver(t)
	for _, i := range l.random.Perm(len(l.links)) {
		time.Sleep(l.between(0, 1200*time.Millisecond) * time.Duration(l.random.IntN(2)))
		l.links[i].Redirect(t, l.Standby)
	}
	l.awaitEvents(t, l.users)
	for _, u := range l.users {
		require.Eventually(t, u.rest, testkit.Patience, time.Millisecond)
	}
	var logs map[string][]protocol.Event
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var page protocol.SessionPage
		_, body := l.servers[0].Do(http.MethodGet, "/api/sessions", "")
		require.NoError(c, json.Unmarshal([]byte(body), &page))
		require.NotEmpty(c, page.Sessions, body)
		for _, s := range page.Sessions {
			require.Equal(c, "idle", s.Status, "a run of session %s has no end", s.SessionID)
		}
		logs = l.export(t)
		for _, u := range l.users {
			require.True(c, assert.ObjectsAreEqual(logs[u.session], u.seen()), "a user of session %s has other events than the store", u.session)
		}
	}, testkit.Patience, 100*time.Millisecond)
	l.stop()
	for _, events := range logs {
		l.check(t, events)
	}
}

// export reads the logs with a process that has no memory of the old primary.
func (l *failoverLoad) export(t *testing.T) map[string][]protocol.Event {
	stdout, _, _ := testkit.Run(t, []string{"HOLDFAST_STORE=" + l.Standby.URL()}, "export", "-")
	logs := map[string][]protocol.Event{}
	for line := range strings.Lines(stdout) {
		if e, err := protocol.DecodeEvent([]byte(line)); err == nil {
			logs[e.SessionID] = append(logs[e.SessionID], e)
		}
	}
	return logs
}
