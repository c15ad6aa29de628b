package runtime

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// prompt admits a prompt: it starts a run, queues one, or is found to be a duplicate.
type prompt struct {
	Command
	digest [sha256.Size]byte
	allowance
}

func (p *prompt) apply(d *decision) protocol.Answer {
	f, st := &p.Frame, d.state
	var known runEntry
	if d.get(runName(f.RunID), &known) {
		if !bytes.Equal(known.Digest, p.digest[:]) {
			return refuse(protocol.Conflict, "runId %s was used with other text; choose a new runId", f.RunID)
		}
		return promptAck(f.RunID, known.Seq, true)
	}
	d.startNext()
	busy := st.Run != nil || len(st.Queue) > 0
	interrupts := f.IfBusy == protocol.Interrupt
	waits := d.draining || busy && !interrupts
	var replaced runEntry
	switch {
	case f.Replaces != "" && (!d.get(runName(f.Replaces), &replaced) || replaced.Started == nil):
		return refuse(protocol.NotFound, "replaces names %s, which is no run that started in this session", f.Replaces)
	case f.Replaces != "" && busy:
		return refuse(protocol.Busy, "replaces needs an idle session; cancel its runs first")
	case f.Replaces != "" && waits:
		return refuse(protocol.Unavailable, "the server is restarting; send the prompt again")
	case busy && f.IfBusy == protocol.Reject:
		return refuse(protocol.Busy, "another run is active, and ifBusy is reject")
	case waits && len(st.Queue) >= d.cfg.Limits.QueuedPrompts:
		return refuse(protocol.Busy, "the session's queue is full, with %d prompts", len(st.Queue))
	case !waits && st.Lease.Term == 0 && p.overLimit != nil:
		return protocol.Refusal(p.overLimit)
	}

	d.create()
	d.listed = true
	if d.Record.Next == 0 {
		st.Title = titleOf(f.Text)
	}
	if interrupts && st.Run != nil {
		d.endRun(protocol.RunCancelled, protocol.Data{})
	}
	q := queued{RunID: f.RunID, User: p.User, Seq: d.Record.Next, Steer: f.IfBusy == protocol.Steer}
	entry := runEntry{Seq: q.Seq, Digest: p.digest[:]}
	d.put(promptName(q.RunID), q.Seq, promptEntry{Text: f.Text, Context: f.Context, Trace: p.Trace})
	if waits {
		d.put(runName(q.RunID), d.log(protocol.RunQueued, protocol.Data{RunID: q.RunID, Text: f.Text}), entry)
		at := len(st.Queue)
		if interrupts {
			at = 0
		}
		st.Queue = slices.Insert(st.Queue, at, q)
	} else {
		d.startRun(q, entry, f.Text, replaced.Started)
	}
	return promptAck(q.RunID, q.Seq, false)
}

func promptAck(runID string, seq int64, duplicate bool) protocol.Answer {
	return protocol.Answer{Type: "ack", RunID: runID, Seq: &seq, Duplicate: &duplicate}
}

// titleOf gives the start of a prompt's first line.
func titleOf(text string) string {
	const titleBytes = 120
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return strings.Clone(strings.TrimSpace(line[:wholeCharacters(line[:min(len(line), titleBytes)])]))
}

func (d *decision) startRun(q queued, entry runEntry, text string, replaces *int64) {
	seq := d.log(protocol.RunStarted, protocol.Data{RunID: q.RunID, Replaces: replaces})
	d.log(protocol.MessageUser, protocol.Data{RunID: q.RunID, MessageID: d.nextID("m"), Text: text, By: q.User})
	entry.Started = &seq
	d.put(runName(q.RunID), seq, entry)
	d.put(startName(seq), seq, startEntry{Time: d.Record.Time, Replaces: replaces})
	d.state.Run = &run{ID: q.RunID, User: q.User, Seq: seq, Started: d.Record.Time}
}

// startNext starts the first queued prompt, if its turn has come.
func (d *decision) startNext() {
	if d.state.Run != nil || len(d.state.Queue) == 0 || d.draining {
		return
	}
	q, entry := d.dequeue(0)
	var p promptEntry
	d.get(promptName(q.RunID), &p)
	// The entry moves up with its run, or retention could cut between the two.
	d.put(promptName(q.RunID), d.Record.Next, p)
	d.startRun(q, entry, p.Text, nil)
}

// dequeue takes a prompt off the queue. Its run entry then belongs to the next event.
func (d *decision) dequeue(i int) (queued, runEntry) {
	q := d.state.Queue[i]
	d.state.Queue = slices.Delete(d.state.Queue, i, i+1)
	var entry runEntry
	d.get(runName(q.RunID), &entry)
	d.put(runName(q.RunID), d.Record.Next, entry)
	return q, entry
}

// joinSteering moves the prompts that steer from the queue into the active run.
func (d *decision) joinSteering() {
	for {
		i := slices.IndexFunc(d.state.Queue, func(q queued) bool { return q.Steer })
		if i < 0 {
			return
		}
		q, _ := d.dequeue(i)
		var p promptEntry
		d.get(promptName(q.RunID), &p)
		d.put(promptName(q.RunID), 0, nil)
		d.log(protocol.MessageUser, protocol.Data{RunID: d.state.Run.ID, MessageID: d.nextID("m"), Text: p.Text, By: q.User, Joined: q.RunID})
	}
}

// endQueued ends a prompt that never started.
func (d *decision) endQueued(i int, eventType string, data protocol.Data) {
	q, _ := d.dequeue(i)
	d.put(promptName(q.RunID), 0, nil)
	d.logEnding(run{ID: q.RunID, User: q.User, Started: d.now}, eventType, data)
}

// endAll ends the queued prompts and the active run alike.
func (d *decision) endAll(eventType string, data protocol.Data) {
	if d.state.Run != nil {
		d.endRun(eventType, data)
	}
	for len(d.state.Queue) > 0 {
		d.endQueued(0, eventType, data)
	}
}

// cancel stops one run, or the active one if runID is empty.
type cancel struct{ runID string }

func (c cancel) apply(d *decision) protocol.Answer {
	d.startNext()
	st := d.state
	answer := protocol.Answer{Type: "ack", RunID: c.runID, Cancelled: new(true)}
	if i := slices.IndexFunc(st.Queue, func(q queued) bool { return q.RunID == c.runID }); i >= 0 {
		d.endQueued(i, protocol.RunCancelled, protocol.Data{})
	} else if st.Run != nil && (c.runID == "" || c.runID == st.Run.ID) {
		answer.RunID = st.Run.ID
		d.endRun(protocol.RunCancelled, protocol.Data{})
	} else {
		answer.Cancelled = new(false)
	}
	return answer
}
