package machine

import (
	"fmt"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Tick changes nothing itself. Like any action it lets deadlines pass, and the run advance.
type Tick struct{}

func (Tick) apply(*Decision) protocol.Answer { return ack() }

// Release gives up this instance's lease at a clean shutdown, which counts as no crash.
type Release struct{}

func (Release) apply(d *Decision) protocol.Answer {
	if d.State.Lease.Owner == d.Owner {
		d.giveUpLease()
	}
	return ack()
}

func (d *Decision) giveUpLease() {
	d.edit()
	st := d.State
	st.Run.Stopped, st.Lease = st.Run.executing(), lease{}
}

// Held is what an instance remembers of its lease on a session. A shared store that fails over
// may lose its last commits, and then shows a lease in this instance's name that has since
// ended, or lacks outputs that the execution will not send again.
type Held struct {
	// Term is that of the lease which is being executed, and Outputs how many of them were committed.
	Term, Outputs int64
	// Unsure is the term of a lease whose commit got no reply. Nothing was begun under it.
	Unsure int64
}

// HeldAfter gives what the instance holds once the decision is committed.
func (d *Decision) HeldAfter() Held {
	if d.State.Lease.Owner != d.Owner {
		return Held{}
	}
	return Held{Term: d.State.Lease.Term, Outputs: d.Record.Outputs}
}

// Lost reports whether the stored session has a lease in the owner's name that it cannot go on with.
func (h Held) Lost(owner string, st *State, record *store.Record) bool {
	l := st.Lease
	return l.Owner == owner && l.Term != h.Unsure && (l.Term != h.Term || record.Outputs < h.Outputs)
}

// checkLease has a run recovered whose commits were lost. The run is not to blame, so it counts as no crash.
func (d *Decision) checkLease() {
	if d.Shared && d.Held.Lost(d.Owner, d.State, &d.Record) {
		d.giveUpLease()
	}
}

// advance moves the session on as far as it goes without an agent: it starts the
// next run, recovers a stopped one, and takes, renews or drops the lease.
func (d *Decision) advance() {
	d.lacksPlace = false
	defer d.noteWait()
	for {
		d.startNext()
		if d.State.Run == nil {
			return
		}
		d.advanceRun()
		if d.State.Run != nil {
			return
		}
	}
}

// askPlace gives the limit, if any, that keeps a run of the user's from executing. One with a lease has its place.
func (d *Decision) askPlace(user string) *protocol.Error {
	if st := d.State; d.Admit == nil || st.Lease.Term != 0 && st.Run.User == user {
		return nil
	}
	return d.Admit(d.Key, user)
}

// noteWait records whether the session waits for a place. This instance asks again as soon as it has one.
func (d *Decision) noteWait() {
	if st := d.State; !d.lacksPlace {
		st.WaitsUntil = 0
	} else if st.WaitsUntil <= d.Now {
		st.WaitsUntil = d.takeoverTime()
	}
}

// takeoverTime gives the time at which other instances should step in, if this one has not been heard from.
func (d *Decision) takeoverTime() int64 {
	if !d.Shared {
		return store.Never // only a restart can end the owner of a store that is not shared
	}
	return d.Now + d.LeaseMillis
}

func (d *Decision) advanceRun() {
	st, r := d.State, d.State.Run
	// With other instances to take it over, a draining one hands a run on between steps.
	mayExecute := !d.Stopping && (!d.Draining || !d.Shared)
	if st.Lease.Term != 0 && st.Lease.Owner != d.Owner {
		if !mayExecute || d.Shared && st.Lease.Until > d.Now {
			return
		}
		st.Lease = lease{}
		r.Stopped = true
		r.Crashes++
	}
	if mayExecute && r.runnable() {
		d.lacksPlace = d.askPlace(r.User) != nil
	}
	if mayExecute && !d.lacksPlace {
		if r.Stopped {
			d.recoverRun()
		}
		if st.Run == nil {
			return
		}
		if r.needsStep() && r.Step >= d.MaxSteps {
			d.failRun(codeStepLimit, fmt.Sprintf("the agent did not finish in %d steps", r.Step))
			return
		}
		d.startWork()
	}
	switch {
	case r.Stopped || !r.executing():
		st.Lease = lease{}
		return
	case st.Lease.Term == 0:
		st.Lease = lease{Owner: d.Owner, Term: d.Term}
		d.Record.Outputs = 0
	}
	st.Lease.Until = d.takeoverTime()
}

// startWork marks a step or tools as started. The execution begins them after the commit.
func (d *Decision) startWork() {
	r := d.State.Run
	if r.needsStep() {
		if !r.Answers {
			d.joinSteering()
		}
		r.Stepping = true
	}
	running := r.count(Started)
	for i := range r.Calls {
		if r.Calls[i].Phase == cleared && running < parallelTools {
			r.Calls[i].Phase = Started
			running++
		}
	}
}

// recoverRun deals with what a stopped execution left open, or fails the run.
func (d *Decision) recoverRun() {
	r := d.State.Run
	switch {
	case r.Unrepeatable:
		d.failRun(CodeInterrupted, "the server stopped during a step that is not safe to repeat")
		return
	case r.Crashes >= maxCrashes:
		d.failRun(codeCrashed, fmt.Sprintf("the server crashed %d times during this run", r.Crashes))
		return
	}
	r.Recoveries++
	d.log(protocol.RunRecovered, protocol.Data{RunID: r.ID, Attempt: r.Recoveries + 1})
	if r.Stepping {
		d.takeBackStep()
	}
	for _, c := range slices.Clone(r.Calls) {
		if c.Phase == Started {
			d.abandonCall(c.ID, protocol.Unknown, unknownResult)
		}
	}
	r.Stopped, r.Stepping = false, false
}
