package runtime_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/runtimetest"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/stretchr/testify/require"
)

// attempts is a session whose requests to another process the test plays by hand.
type attempts struct {
	runtimetest.Session
	puppet
	t *testing.T
}

// withAttempts runs test on a fake clock, with a prompt "r" already sent.
func withAttempts(t *testing.T, test func(*testing.T, *attempts)) {
	synctest.Test(t, func(t *testing.T) {
		p := &attempts{t: t, puppet: make(puppet)}
		p.Session = runtimetest.Open(t, runtimetest.Start(t, runtime.Config{Agent: p.puppet}), "s")
		p.Prompt("r", "go")
		test(t, p)
	})
}

func (p *attempts) begin(turn *step) runtime.Attempt {
	p.t.Helper()
	attempt, err := turn.BeginAttempt(p.t.Context(), true)
	require.NoError(p.t, err)
	return attempt
}

func (p *attempts) claim(attempt runtime.Attempt, ref, claimID string) string {
	return string(protocol.AppendJSON(nil, p.Runtime.Claim(p.t.Context(), attempt.Ticket, ref, claimID)))
}

// current gives the run as its next request would see it.
func (p *attempts) current(turn *step) runtime.Exchange {
	p.t.Helper()
	require.NoError(p.t, turn.Sync(p.t.Context()))
	for run, err := range turn.History(p.t.Context()) {
		require.NoError(p.t, err)
		return run
	}
	panic("no history")
}

func (p *attempts) statuses(turn *step) (statuses []string) {
	for _, m := range p.current(turn).Messages {
		for _, call := range m.Calls {
			statuses = append(statuses, call.Status)
		}
	}
	return statuses
}

const granted, notGranted = `{"type":"ack","granted":true}`, `{"type":"ack","granted":false}`

var payCall = runtime.CallRequest{Name: "pay"}

func TestAClaimIsGrantedOnceAndOnlyWhileItsAttemptLasts(t *testing.T) {
	withAttempts(t, func(t *testing.T, p *attempts) {
		turn, long := p.next(), strings.Repeat("signed", 1000)
		first := p.begin(turn)
		for _, ref := range []string{"a", "b", long, "unclaimed"} {
			turn.ReportCall(ref, payCall)
		}
		require.Equal(t, granted, p.claim(first, "a", "one"))
		require.Equal(t, granted, p.claim(first, "a", "one"), "its reply may have been lost")
		require.Equal(t, notGranted, p.claim(first, "a", "two"))
		require.Equal(t, granted, p.claim(first, "b", ""))
		require.Equal(t, notGranted, p.claim(first, "b", ""))
		require.Equal(t, granted, p.claim(first, long, ""))
		turn.ReportResult("a", 7, nil)

		turn.Retry()
		require.Equal(t, []string{"completed", "unknown", "unknown", "unknown"}, p.statuses(turn))
		require.Equal(t, notGranted, p.claim(first, "unclaimed", ""))
		second := p.begin(turn)
		require.Equal(t, []bool{false, true}, []bool{first.Repeated, second.Repeated})
		require.Equal(t, `{"type":"ack","granted":false,"result":{"status":"completed","output":7}}`, p.claim(second, "a", "one"))
		require.Contains(t, p.claim(second, "unclaimed", ""), `"granted":false,"result":{"status":"unknown"`)
		turn.ReportCall("c", payCall)
		require.Equal(t, notGranted, p.claim(first, "c", ""))
		require.Equal(t, notGranted, p.claim(first, "a", ""), "an old ticket reads no result")

		p.Do(protocol.Frame{Type: protocol.Cancel})
		require.Equal(t, notGranted, p.claim(second, "c", ""))
		log := string(protocol.AppendJSON(nil, p.Until(runtimetest.Ended("r"))))
		require.NotContains(t, log, second.Ticket)
	})
}

func TestAClaimWaitsTenSecondsForItsCall(t *testing.T) {
	withAttempts(t, func(t *testing.T, p *attempts) {
		turn := p.next()
		attempt := p.begin(turn)
		time.AfterFunc(9*time.Second, func() { turn.ReportCall("late", payCall) })
		require.Equal(t, granted, p.claim(attempt, "late", ""))

		turn.ReportResult("late", "first", nil)
		p.current(turn)
		time.AfterFunc(time.Second/2, func() { turn.ReportCall("late", payCall) })
		require.Equal(t, granted, p.claim(attempt, "late", ""), "a model may use an id again")

		began := time.Now()
		require.Equal(t, notGranted, p.claim(attempt, "never", ""))
		require.InDelta(t, 10, time.Since(began).Seconds(), 0.5)
	})
}

func TestAWrongTicketIsUnauthorized(t *testing.T) {
	withAttempts(t, func(t *testing.T, p *attempts) {
		turn := p.next()
		ticket := p.begin(turn).Ticket
		turn.ReportCall("a", payCall)
		session, _, _ := strings.Cut(ticket, ".")
		for _, wrong := range []string{"", ".", "key", session, session + ".", ticket + "x", "x" + ticket, "bm8vYm9keQ" + ticket[len(session):]} {
			require.Contains(t, p.claim(runtime.Attempt{Ticket: wrong}, "a", ""), `"code":"unauthorized"`, wrong)
		}
	})
}

func TestAnswersAreSentAtMostOnce(t *testing.T) {
	withAttempts(t, func(t *testing.T, p *attempts) {
		turn := p.next()
		attempt := p.begin(turn)
		for _, ref := range []string{"yes", "no"} {
			turn.ReportCall(ref, payCall)
			turn.Ask(runtime.Question{Ref: ref})
		}
		p.current(turn)
		require.Equal(t, notGranted, p.claim(attempt, "yes", ""), "it waits for approval")
		turn.result <- nil
		synctest.Wait()
		asked := 0
		events := p.Until(func(e protocol.Event) bool {
			if e.Type == protocol.ApprovalRequested {
				asked++
			}
			return asked == 2
		})
		p.Do(protocol.Frame{Type: protocol.Prompt, RunID: "steer", Text: "also", IfBusy: protocol.Steer})
		for i, approval := range runtimetest.All(events, protocol.ApprovalRequested) {
			p.Do(protocol.Frame{Type: protocol.Approve, ApprovalID: approval.ApprovalID, Approved: new(i == 0)})
		}

		turn = p.next()
		p.begin(turn)
		turn.Unsent()
		turn.Retry()
		attempt = p.begin(turn)
		require.False(t, attempt.Repeated, "the first request got no connection")
		require.Equal(t, []string{"", ""}, p.statuses(turn))
		messages := p.current(turn).Messages
		require.False(t, messages[len(messages)-1].FromUser, "a prompt would hide the answers from the agent")
		require.Equal(t, granted, p.claim(attempt, "yes", ""))
		require.Equal(t, notGranted, p.claim(attempt, "no", ""))

		turn.Retry()
		require.True(t, p.begin(turn).Repeated)
		require.Equal(t, []string{"unknown", "denied"}, p.statuses(turn))
	})
}

func TestARetryLeavesAResultToTheCallThatWasMadeAgain(t *testing.T) {
	withAttempts(t, func(t *testing.T, p *attempts) {
		turn := p.next()
		turn.ReportCall("x", payCall)
		turn.Retry()
		turn.ReportCall("x", payCall)
		turn.ReportResult("x", 1, nil)
		require.Equal(t, []string{"unknown", "completed"}, p.statuses(turn))
	})
}

func TestWhatIsTakenBackLeavesTheHistory(t *testing.T) {
	withAttempts(t, func(t *testing.T, p *attempts) {
		turn := p.next()
		for _, text := range []string{"secret", "kept"} {
			turn.Text(text)
			turn.Source(runtime.Source{URL: "https://example.com/" + text, Part: json.RawMessage(`{}`)})
			turn.Show(runtime.Custom{Name: "state", ID: "1", Value: text})
			turn.EndMessageWith(runtime.MessageEnd{
				Private: protocol.AppendJSON(nil, text), Calls: []runtime.ReportedCall{{Ref: text, CallRequest: payCall}},
			})
		}
		messages := p.current(turn).Messages
		turn.Retract(messages[0].ID) // The prompt is not the agent's to take back.
		turn.Retract(messages[1].MessageID)
		turn.Text("draft")
		turn.Supersede()

		run := p.current(turn)
		require.NotRegexp(t, "secret|draft", string(protocol.AppendJSON(nil, run)))
		require.Len(t, run.Messages[1].Calls, 1)
		kept := run.Messages[2]
		require.Equal(t, []any{"kept", `"kept"`, 4}, []any{kept.Text, string(kept.EndPrivate), kept.Marks[0].Text})
		require.Len(t, run.Customs, 1)

		turn.result <- runtime.ErrCancelled
		events := p.Until(runtimetest.Is(protocol.RunCancelled))
		require.Len(t, runtimetest.All(events, protocol.MessageRetracted), 1)
	})
}

// syncsSlowly takes a second for each commit.
type syncsSlowly struct{ runtime.Store }

func (s syncsSlowly) Update(ctx context.Context, changes []*store.Change, decide func(store.Tx) error) error {
	time.Sleep(time.Second)
	return s.Store.Update(ctx, changes, decide)
}

func TestAClaimIsGrantedByTheCommitOfItsCallAndNoSooner(t *testing.T) {
	for name, callAfter := range map[string]time.Duration{"the call comes first": 0, "the claim comes first": 990 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				memory, err := embedded.OpenMemory()
				require.NoError(t, err)
				t.Cleanup(func() { _ = memory.Close() })
				p := &attempts{t: t, puppet: make(puppet)}
				p.Session = runtimetest.Open(t, runtimetest.Start(t, runtime.Config{Agent: p.puppet, Store: syncsSlowly{memory}}), "s")
				p.Prompt("r", "go")
				turn := p.next()
				attempt := p.begin(turn)

				began := time.Now()
				turn.Custom("busy", 1) // The call must wait for this commit.
				synctest.Wait()
				time.AfterFunc(callAfter, func() { turn.ReportCall("a", payCall) })
				time.Sleep(time.Millisecond)
				require.Equal(t, granted, p.claim(attempt, "a", ""))
				require.Equal(t, 2*time.Second, time.Since(began))
			})
		})
	}
}
