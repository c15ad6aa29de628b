package machine

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/types"
)

// prompt admits a prompt: it starts a run, queues one, or is found to be a duplicate.
type prompt struct {
	protocol.PromptCommand
	Sender
	Hook   types.HookAnswer
	digest []byte
	// bytes is the size of what it stores, as JSON.
	bytes int
	// later is read while the decision is suspended, if the prompt replaces a run.
	later laterRuns
}

// Prompt gives the action that admits a prompt with its RunID, as the hook has changed it.
func Prompt(c protocol.PromptCommand, from Sender, hook types.HookAnswer) Action {
	p := &prompt{PromptCommand: c, Sender: from, Hook: hook, digest: digestOf(c)}
	p.Text = cmp.Or(hook.Text, c.Text)
	p.bytes = EscapedLen(p.Text) + len(p.Metadata) + len(p.Context) + len(p.Claims) + hookBytes(hook)
	for _, file := range p.Files {
		p.bytes += len(file.URL) + protocol.FileNameBytes
	}
	for _, tool := range p.Tools {
		p.bytes += len(tool.Name) + EscapedLen(tool.Description) + len(tool.Schema)
	}
	return p
}

// All but the context is stored twice at most: in an event and in an entry, or in two entries.
func (p *prompt) traits() Traits { return Traits{Bytes: 2*p.bytes - len(p.Context)} }

func (p *prompt) apply(d *Decision) protocol.Answer {
	st := d.State
	var known RunEntry
	if d.get(RunName(p.RunID), &known) {
		return known.repeated(p.RunID, p.digest)
	}
	agent, setup, unknown := p.assignment(d)
	if unknown != nil {
		return protocol.Refusal(unknown)
	}
	files, missing := d.describeFiles(p.Files)
	if missing != nil {
		return protocol.Refusal(missing)
	}
	d.startNext()
	busy := st.Run != nil || len(st.Queue) > 0
	interrupts := p.IfBusy == protocol.Interrupt
	waits := d.Draining || busy && !interrupts
	var replaced *int64
	if p.Replaces != "" {
		var answer protocol.Answer
		if replaced, answer = p.replaced(d); replaced == nil {
			return answer
		}
	}
	switch {
	case p.Replaces != "" && busy && !interrupts:
		return refuse(protocol.Busy, "replaces needs an idle session, or ifBusy interrupt")
	case p.Replaces != "" && waits:
		return refuse(protocol.Unavailable, "the server is restarting; send the prompt again")
	case busy && p.IfBusy == protocol.Reject:
		return refuse(protocol.Busy, "another run is active, and ifBusy is reject")
	case waits && len(st.Queue) >= d.QueuedPrompts:
		return refuse(protocol.Busy, "the session's queue is full, with %d prompts", len(st.Queue))
	case !waits && !p.Hook.NoAgent:
		if overLimit := d.askPlace(p.User); overLimit != nil {
			return protocol.Refusal(overLimit)
		}
	}

	d.create()
	d.listed = true
	if d.Record.Next == 0 && !st.Renamed {
		st.Title = TitleOfMessage(p.Text, files)
	}
	if interrupts && st.Run != nil {
		d.endRun(protocol.RunCancelled, protocol.Data{})
	}
	q := queued{
		RunID: p.RunID, User: p.User, Seq: d.Record.Next, Steer: p.IfBusy == protocol.Steer, Bytes: p.bytes,
		Agent: agent, Setup: setup, NoAgent: p.Hook.NoAgent,
	}
	entry := RunEntry{Seq: q.Seq, Digest: p.digest}
	stored := PromptEntry{
		Text: p.Text, Files: files, Context: p.Context, Trace: p.Trace, Claims: p.Claims, Metadata: p.Metadata,
		Briefing: Briefing{System: p.Hook.System, Note: p.Hook.Note}, Tools: p.Hook.Tools, ClientTools: p.Tools,
	}
	d.put(PromptName(q.RunID), q.Seq, stored)
	if waits {
		d.put(RunName(q.RunID), d.log(protocol.RunQueued, protocol.Data{RunID: q.RunID, Text: p.Text, Files: files, Metadata: p.Metadata}), entry)
		at := len(st.Queue)
		if interrupts {
			at = 0
		}
		st.Queue = slices.Insert(st.Queue, at, q)
	} else {
		d.startRun(q, entry, stored, replaced)
	}
	ack := promptAck(q.RunID, q.Seq, false)
	ack.Queued = waits
	return ack
}

func promptAck(runID string, seq int64, duplicate bool) protocol.Answer {
	return protocol.Answer{Type: "ack", RunID: runID, Seq: &seq, Duplicate: &duplicate}
}

// TitleOf gives the start of a prompt's first line.
func TitleOf(text string) string {
	const titleBytes = 120
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return strings.Clone(strings.TrimSpace(line[:WholeCharacters(line[:min(len(line), titleBytes)])]))
}

func (d *Decision) startRun(q queued, entry RunEntry, p PromptEntry, replaces *int64) {
	d.beginRun(&Run{ID: q.RunID, User: q.User, Agent: q.Agent, Setup: q.Setup}, entry, replaces)
	d.logPrompt(p, protocol.Data{RunID: q.RunID, By: q.User})
	if q.NoAgent {
		d.endRun(protocol.RunCompleted, protocol.Data{})
	}
}

// beginRun logs a run's start, and makes it the active one.
func (d *Decision) beginRun(r *Run, entry RunEntry, replaces *int64) {
	r.Seq = d.log(protocol.RunStarted, protocol.Data{RunID: r.ID, Replaces: replaces, Agent: r.Agent})
	r.Started, r.TextEnd = d.Record.Time, d.Record.Streamed+int64(d.RunTextBytes)
	entry.Started = &r.Seq
	d.put(RunName(r.ID), r.Seq, entry)
	d.put(StartName(r.Seq), r.Seq, StartEntry{Time: d.Record.Time, Replaces: replaces})
	d.State.Run = r
}

// logPrompt logs a user's message, with the hook's briefing as its private entry.
func (d *Decision) logPrompt(p PromptEntry, data protocol.Data) {
	data.MessageID, data.Text, data.Metadata = d.nextID("m"), p.Text, p.Metadata
	data.Files = p.Files
	seq := d.log(protocol.MessageUser, data)
	if p.Briefing != (Briefing{}) {
		d.put(PrivateName(seq), seq, p.Briefing)
	}
}

// startNext starts the first queued prompt, if no run is active and there is a place for it.
func (d *Decision) startNext() {
	if d.State.Run != nil || len(d.State.Queue) == 0 || d.Draining {
		return
	}
	if overLimit := d.askPlace(d.State.Queue[0].User); overLimit != nil {
		d.lacksPlace = true
		return
	}
	if fits := d.takeUp(d.State.Queue[0]); !fits {
		d.lacksPlace = true // until the next commit
		return
	}
	q, entry := d.dequeue(0)
	var p PromptEntry
	d.get(PromptName(q.RunID), &p)
	// The entry moves up with its run, or retention could cut between the two.
	d.put(PromptName(q.RunID), d.Record.Next, p)
	d.startRun(q, entry, p, nil)
	d.startNext() // if no agent was to answer that one
}

// dequeue takes a prompt off the queue. Its run entry then belongs to the next event.
func (d *Decision) dequeue(i int) (queued, RunEntry) {
	q := d.State.Queue[i]
	d.State.Queue = slices.Delete(d.State.Queue, i, i+1)
	var entry RunEntry
	d.get(RunName(q.RunID), &entry)
	d.put(RunName(q.RunID), d.Record.Next, entry)
	return q, entry
}

// joinSteering moves the prompts that steer from the queue into the active run, as far as they fit in the commit.
func (d *Decision) joinSteering() {
	for {
		i := slices.IndexFunc(d.State.Queue, d.steers)
		if i < 0 {
			return
		}
		if fits := d.takeUp(d.State.Queue[i]); !fits {
			return
		}
		q, _ := d.dequeue(i)
		var p PromptEntry
		d.get(PromptName(q.RunID), &p)
		d.put(PromptName(q.RunID), 0, nil)
		d.logPrompt(p, protocol.Data{RunID: d.State.Run.ID, By: q.User, Joined: q.RunID})
	}
}

// endQueued ends a prompt that never started.
func (d *Decision) endQueued(i int, eventType string, data protocol.Data) {
	q, _ := d.dequeue(i)
	d.put(PromptName(q.RunID), 0, nil)
	d.logEnding(Run{ID: q.RunID, User: q.User, Agent: q.Agent, Started: d.Now}, eventType, data)
}

// endAll ends the queued prompts and the active run alike.
func (d *Decision) endAll(eventType string, data protocol.Data) {
	if d.State.Run != nil {
		d.endRun(eventType, data)
	}
	for len(d.State.Queue) > 0 {
		d.endQueued(0, eventType, data)
	}
}

// cancel stops one run, or the active one if runID is empty.
type cancel struct{ runID string }

func (c cancel) apply(d *Decision) protocol.Answer {
	d.startNext()
	st := d.State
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

// cancelAll stops the active run and each queued prompt.
type cancelAll struct{}

func (cancelAll) apply(d *Decision) protocol.Answer {
	busy := d.State.Run != nil || len(d.State.Queue) > 0
	d.endAll(protocol.RunCancelled, protocol.Data{})
	return protocol.Answer{Type: "ack", Cancelled: &busy}
}

// digestOf sums up what a client sent. Text alone gives its SHA-256, as in format 1.
// Each further field follows a byte that UTF-8 never holds.
func digestOf(c protocol.PromptCommand) []byte {
	digest := sha256.New()
	digest.Write([]byte(c.Text))
	if c.Agent != "" {
		digest.Write(protocol.AppendJSON([]byte("\xffagent"), c.Agent))
	}
	if c.Metadata != nil {
		digest.Write(protocol.AppendJSON([]byte("\xffmetadata"), c.Metadata))
	}
	if len(c.Tools) > 0 {
		digest.Write(protocol.AppendJSON([]byte("\xfftools"), c.Tools))
	}
	if len(c.Files) > 0 {
		digest.Write(protocol.AppendJSON([]byte("\xfffiles"), c.Files))
	}
	return digest.Sum(nil)
}

// repeated answers a prompt whose runId has this entry.
func (known RunEntry) repeated(runID string, digest []byte) protocol.Answer {
	if !bytes.Equal(known.Digest, digest) {
		return refuse(protocol.Conflict, "runId %s was used with other text or fields; choose a new runId", runID)
	}
	ack := promptAck(runID, known.Seq, true)
	ack.Queued = known.Started == nil
	return ack
}

// Repeated gives the answer that [Decide] would give a prompt whose runId the session has, or else nil.
func Repeated(c protocol.PromptCommand, entry func(name string) ([]byte, error)) (*protocol.Answer, error) {
	value, err := entry(RunName(c.RunID))
	if value == nil {
		return nil, err
	}
	var known RunEntry
	if err := DecodeEntry(RunName(c.RunID), value, &known); err != nil {
		return nil, err
	}
	return new(known.repeated(c.RunID, digestOf(c))), nil
}
