package runtime

import (
	"fmt"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// tick changes nothing itself. Like any action it lets deadlines pass, and the run advance.
type tick struct{}

func (tick) apply(*decision) protocol.Answer { return ack() }

// release gives up this instance's lease at a clean shutdown, which counts as no crash.
type release struct{}

func (release) apply(d *decision) protocol.Answer {
	if st := d.state; st.Lease.Owner == d.owner {
		st.Run.Stopped, st.Lease = st.Run.executing(), lease{}
	}
	return ack()
}

// advance moves the session on as far as it goes without an agent: it starts the
// next run, recovers a stopped one, and takes, renews or drops the lease.
func (d *decision) advance() {
	for {
		d.startNext()
		if d.state.Run == nil {
			return
		}
		if d.advanceRun(); d.state.Run != nil {
			return
		}
	}
}

func (d *decision) advanceRun() {
	st, r := d.state, d.state.Run
	// With other instances to take it over, a draining one hands a run on between steps.
	mayExecute := !d.stopping && (!d.draining || !d.shared)
	if st.Lease.Term != 0 && st.Lease.Owner != d.owner {
		if !mayExecute || d.shared && st.Lease.Until > d.now {
			return
		}
		st.Lease = lease{}
		r.Stopped = true
		r.Crashes++
	}
	if mayExecute {
		if r.Stopped && !d.recoverRun() {
			return
		}
		if r.needsStep() && r.Step >= d.cfg.MaxSteps {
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
		st.Lease = lease{Owner: d.owner, Term: d.term}
		d.Record.Outputs = 0
	}
	st.Lease.Until = Never // a store that is not shared outlives no owner unnoticed
	if d.shared {
		st.Lease.Until = d.now + d.cfg.Lease.Milliseconds()
	}
}

// startWork marks a step or tools as started. The execution begins them after the commit.
func (d *decision) startWork() {
	r := d.state.Run
	if r.needsStep() {
		d.joinSteering()
		r.Stepping = true
	}
	running := r.count(started)
	for i := range r.Calls {
		if r.Calls[i].Phase == cleared && running < parallelTools {
			r.Calls[i].Phase = started
			running++
		}
	}
}

// recoverRun deals with what a stopped execution left open, and reports whether the run goes on.
func (d *decision) recoverRun() bool {
	r := d.state.Run
	switch {
	case r.Unrepeatable:
		d.failRun(codeInterrupted, "the server stopped during a step that is not safe to repeat")
		return false
	case r.Crashes >= maxCrashes:
		d.failRun(codeCrashed, fmt.Sprintf("the server crashed %d times during this run", r.Crashes))
		return false
	}
	r.Recoveries++
	d.log(protocol.RunRecovered, protocol.Data{RunID: r.ID, Attempt: r.Recoveries + 1})
	if r.Stepping {
		d.closeStep(protocol.Superseded, false)
	}
	for _, c := range slices.Clone(r.Calls) {
		if c.Phase == started {
			d.abandonCall(c.ID, protocol.Unknown, unknownResult)
		}
	}
	r.Stopped, r.Stepping = false, false
	return true
}
