package runtime

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/internal/ticket"
)

const (
	// claimWait is how long a claim waits for the stream to name its call.
	claimWait = 10 * time.Second
	// reuseWait is that for an id whose call has ended. Some models use one id for call after call.
	reuseWait = time.Second
	// claimPoll is the longest pause before a claim looks for its call again, as it must on another instance.
	claimPoll = 200 * time.Millisecond
)

var errTicket = &protocol.Error{Code: protocol.Unauthorized, Message: "the Bearer token must be the Holdfast-Ticket header of the agent's request"}

// Attempt is one request of a step to an agent in another process.
type Attempt struct {
	// Ticket lets that agent claim this attempt's calls with [Runtime.Claim]. Never log or show it.
	Ticket string
	// Repeated says that an earlier attempt of this step may have reached the agent. This
	// one must not carry the answers to questions, and each call in the history has its result.
	Repeated bool
}

// BeginAttempt must come before each request to an agent that runs tools itself. It returns
// once the attempt is durable, and [Turn.History] shows all that earlier attempts logged.
// The attempt ends with [Turn.Retry], with the step, or with a crash. Unless it is repeatable,
// a crash fails the run as after [Turn.Unrepeatable]. After an error, do nothing and return it.
func (t *Turn) BeginAttempt(ctx context.Context, repeatable bool) (Attempt, error) {
	tkt := ticket.New(t.Session, t.Thread)
	t.emit(machine.BeginAttempt{Ticket: tkt.Hash(), Repeatable: repeatable})
	view, err := t.sync(ctx)
	if err != nil {
		return Attempt{}, err
	}
	if !view.State.Attempting(tkt.Hash()) {
		return Attempt{}, context.Canceled
	}
	return Attempt{Ticket: string(tkt), Repeated: view.State.Run.Attempts > 1}, nil
}

// Unsent ends an attempt whose request got no connection or was refused unread, as if it had never begun.
func (t *Turn) Unsent() { t.emit(machine.UndoAttempt{}) }

// ThreadNumber counts the session's calls of [Turn.NextThread]. With [RunInfo.Thread] it names
// the conversation to an upstream that has a memory of its own.
func (t *Turn) ThreadNumber() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.view.State.ThreadNumber
}

// NextThread leaves behind a thread whose memory may differ from the log. It returns once the new number is durable.
func (t *Turn) NextThread(ctx context.Context) error {
	t.emit(machine.NextThread{})
	return t.Sync(ctx)
}

// Claim answers an agent that is about to run the call which it reported under ref. The claim
// is granted once, when the call and the grant are durable, and only while the ticket's attempt
// lasts. It is granted again to the same claimID, unless that is empty. The refusal of a call
// that has ended holds its result. Any instance may be asked.
func (rt *Runtime) Claim(ctx context.Context, given, ref, claimID string) protocol.Answer {
	tkt := ticket.Ticket(given)
	key, ok := tkt.Session()
	if !ok {
		return protocol.Refusal(errTicket)
	}
	began, ref := time.Now(), shortRef(ref)
	claim := machine.Claim{Ticket: tkt.Hash(), Ref: ref, ID: cmp.Or(claimID, rand.Text())}
	for pause := time.Millisecond; ; pause = min(2*pause, claimPoll) {
		reported, nextCall := rt.findCall(key, claim)
		if reported {
			// The claim is decided after its call, in the same commit if it can be. A refusal is looked into below.
			answer := rt.do(ctx, key, claim)
			if answer.Error != nil || *answer.Granted {
				return answer
			}
		}
		var st *machine.State
		var result *protocol.CallResult
		refused := rt.withView(ctx, key, func(view logread.View, _ int) (err error) {
			st = view.State
			if st.Attempting(claim.Ticket) && time.Since(began) >= reuseWait {
				result, err = loggedResult(ctx, view, ref)
			}
			return err
		})
		switch {
		case refused != nil:
			return protocol.Refusal(refused)
		case !tkt.SignedWith(st.Thread):
			return protocol.Refusal(errTicket)
		case !st.Attempting(claim.Ticket):
			return machine.Verdict(false)
		case st.Run.ReportedIndex(ref) >= 0:
			return rt.do(ctx, key, claim)
		case result != nil || time.Since(began) >= claimWait:
			answer := machine.Verdict(false)
			answer.Result = result
			return answer
		}
		select {
		case <-nextCall:
		case <-time.After(pause):
		case <-ctx.Done():
			return protocol.Refusal(protocol.Errorf(protocol.Unavailable, "the request ended before its answer"))
		}
	}
}

// findCall looks for a claim's call, if its attempt executes here. reported says that the call
// is open or on its way to the log, and nextCall is closed when another is reported.
func (rt *Runtime) findCall(key Key, claim machine.Claim) (reported bool, nextCall <-chan struct{}) {
	s := rt.lock(key)
	defer rt.unlock(s)
	e := s.exec
	if e == nil || !s.state.Attempting(claim.Ticket) {
		return false, nil
	}
	if e.nextCall == nil {
		e.nextCall = make(chan struct{})
	}
	return e.reports[claim.Ref] > s.record.Outputs || s.state.Run.ReportedIndex(claim.Ref) >= 0, e.nextCall
}

// noteCallsLocked lets claims find the calls that an output reports, before it is committed.
func (e *execution) noteCallsLocked(out machine.Output) {
	var calls []machine.ReportCall
	switch op := out.Op.(type) {
	case machine.ReportCall:
		calls = append(calls, op)
	case machine.EndMessage:
		calls = op.Calls
	}
	if len(calls) == 0 {
		return
	}
	if e.lastReport <= e.session.record.Outputs {
		e.reports = map[string]int64{}
	}
	for _, call := range calls {
		e.reports[call.Ref], e.lastReport = out.N, out.N
	}
	if e.nextCall != nil {
		close(e.nextCall)
		e.nextCall = nil
	}
}

// loggedResult gives the result of the active run's latest call with that ref, or nil.
func loggedResult(ctx context.Context, view logread.View, ref string) (*protocol.CallResult, error) {
	value, err := view.Entry(ctx, view.State.Run.ResultName(ref))
	var seq int64
	// An entry may be newer than the view.
	if err != nil || json.Unmarshal(value, &seq) != nil || seq >= view.Next {
		return nil, err
	}
	event, err := view.Event(ctx, seq)
	return &protocol.CallResult{Status: event.Data.Status, Output: event.Data.Output}, err
}
