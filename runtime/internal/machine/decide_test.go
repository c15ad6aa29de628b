package machine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/types"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// model is one session with a store of maps, and instances that come and go around it.
type model struct {
	env Env
	stored
	log logcheck.Log
	// past holds the store as it was before each commit.
	past []stored

	// What the instance remembers, also of commits that the store has lost.
	held    Held
	seen    *State
	args    map[string]json.RawMessage // by callId
	lives   int
	outputs int64
	// reported holds the arguments of the call that the agent has open, and attempt the lease and the step in which.
	reported json.RawMessage
	attempt  [2]int64
	// cut holds the terms of the executions that have lost an output.
	cut map[int64]bool
}

// stored is all that a failover can take back.
type stored struct {
	record  store.Record
	entries map[string][]byte
	events  []protocol.Event
	// sent holds outputs that were committed, to be sent again later.
	sent []Input
	// acked holds each acknowledged prompt's seq, and starts the term under which each tool was started.
	acked  map[string]int64
	starts map[string]int64
	// spoke is the term of the execution whose outputs the commit after this one stored, if any.
	spoke int64
}

// loseCommits takes back the last n commits, which the instance does not notice.
func (m *model) loseCommits(t *rapid.T, n int) {
	kept := len(m.past) - n
	for _, lost := range m.past[kept:] {
		m.cut[lost.spoke] = true
	}
	m.stored, m.past, m.log = m.past[kept], m.past[:kept], logcheck.Log{}
	m.events, m.sent = slices.Clip(m.events), slices.Clip(m.sent)
	require.NoError(t, m.log.Add(m.events...))
}

func (m *model) state(t *rapid.T) *State {
	st, err := DecodeState(&m.record)
	require.NoError(t, err)
	return st
}

// try decides as the committer does, looking up entries until none is missing.
func (m *model) try(st *State, inputs []Input) *Decision {
	values := map[string][]byte{}
	var each []*Input
	for i := range inputs {
		each = append(each, &inputs[i])
	}
	for {
		d := &Decision{Env: &m.env, Change: store.Change{Key: store.Key{Space: "s", ID: "a"}, Record: m.record}, State: st, Held: m.held, Values: values}
		if !m.record.Exists() {
			d.Fresh = store.LogID{1}
		}
		Decide(d, each)
		if len(d.Missing) == 0 {
			return d
		}
		for _, name := range d.Missing {
			values[name] = m.entries[name]
		}
	}
}

func (m *model) commit(t *rapid.T, inputs ...Input) *Decision {
	m.env.Term++
	st := m.state(t)
	d := m.try(st, inputs)
	require.NoError(t, d.Damage)
	require.Equal(t, m.state(t), st, "decide changed the state that it was given")
	require.Equal(t, string(d.Events), string(m.try(st, inputs).Events), "decide is not a function of its inputs")
	switch d.Write {
	case store.WriteNothing:
		require.Equal(t, m.record, d.Record)
	case store.WriteProgress:
		moved := m.record
		moved.Progress = d.Record.Progress
		require.Equal(t, moved, d.Record)
		require.NotZero(t, d.Record.Times[store.Due])
	}
	before := m.stored
	before.entries, before.acked, before.starts, before.spoke = maps.Clone(m.entries), maps.Clone(m.acked), maps.Clone(m.starts), 0
	if d.Write != store.WriteNothing && slices.ContainsFunc(inputs[:d.Applied], func(in Input) bool { return in.Term == st.Lease.Term && in.N > m.record.Outputs }) {
		before.spoke = st.Lease.Term
	}
	m.past = append(m.past, before)
	if l := d.State.Lease; l.Owner == m.env.Owner {
		require.Contains(t, []int64{m.held.Term, m.env.Term}, l.Term, "an execution would begin under a lease that has had one")
		require.False(t, m.cut[l.Term], "an execution goes on after the loss of its output")
	}
	require.False(t, before.spoke != 0 && m.cut[before.spoke] && d.Record.Streamed > m.record.Streamed, "text was logged behind a hole")
	m.record, m.held, m.seen = d.Record, d.HeldAfter(), d.State
	for _, e := range d.Entries {
		m.entries[e.Name] = e.Value
	}
	for line := range bytes.Lines(d.Events) {
		event, err := protocol.DecodeEvent(line)
		require.NoError(t, err)
		require.NoError(t, m.log.Add(event))
		if event.Data.Replaces != nil {
			m.requireSeen(t, event, inputs)
		}
		m.events = append(m.events, event)
		if data := event.Data; event.Type == protocol.ToolCall {
			m.args[data.CallID] = data.Args
		} else if event.Type == protocol.ToolResult && data.Status == protocol.Completed {
			require.Equal(t, string(m.args[data.CallID]), string(data.Output), "call %s got the result of another", data.CallID)
		}
	}
	require.EqualValues(t, len(m.events), m.record.Next)
	st = m.state(t)
	if st.Run != nil {
		require.Equal(t, st.Run.executing() && !st.Run.Stopped, st.Lease.Term != 0, "a lease is held just during a step or a tool")
		require.True(t, st.due() < store.Never || st.Lease.Until == store.Never, "nobody would look at this run again")
		for _, c := range st.Run.Calls {
			if term, before := m.starts[c.ID]; c.Phase == Started && st.Lease.Term != 0 {
				require.True(t, !before || term == st.Lease.Term, "call %s was started under two leases", c.ID)
				m.starts[c.ID] = st.Lease.Term
			}
		}
	}
	return d
}

// send commits inputs, with the work that they need, and checks their answers.
func (m *model) send(t *rapid.T, inputs []Input) {
	d := m.commit(t, inputs...)
	for _, answer := range d.Answers {
		if answer.Seq != nil {
			seq, before := m.acked[answer.RunID]
			require.Equal(t, before, *answer.Duplicate)
			require.True(t, !before || seq == *answer.Seq)
			m.acked[answer.RunID] = *answer.Seq
		}
	}
	if d.Work != nil {
		require.NoError(t, d.Work(m.starting))
		m.send(t, inputs[d.Applied:])
	}
}

// starting reads a range of the entries that mark where runs start.
func (m *model) starting(r store.EntryRange) (found []store.Entry, _ error) {
	for _, e := range m.events {
		if name := StartName(e.Seq); m.entries[name] != nil && r.From <= name && name < r.To {
			found = append(found, store.Entry{Name: name, Seq: e.Seq, Value: m.entries[name]})
		}
	}
	return found, nil
}

// requireSeen checks that a new run replaces only one that is in the conversation, and none that its sender has not seen.
func (m *model) requireSeen(t *rapid.T, started protocol.Event, inputs []Input) {
	var conversation []int64
	var newest string
	for _, e := range m.events {
		if e.Type == protocol.RunStarted {
			conversation = slices.DeleteFunc(conversation, func(seq int64) bool { return e.Data.Replaces != nil && seq >= *e.Data.Replaces })
			conversation, newest = append(conversation, e.Seq), e.Data.RunID
		}
	}
	require.Contains(t, conversation, *started.Data.Replaces)
	require.True(t, slices.ContainsFunc(inputs, func(in Input) bool {
		p, ok := in.Action.(*prompt)
		return ok && p.RunID == started.Data.RunID && (p.LastRunID == "" || p.LastRunID == newest)
	}), "a stale sender has replaced run %s", newest)
}

func (m *model) command(t *rapid.T) Input {
	runID := fmt.Sprint("r", rapid.IntRange(0, 12).Draw(t, "run"))
	in := Input{}
	switch rapid.IntRange(0, 7).Draw(t, "command") {
	case 0:
		in.Action = cancel{rapid.SampledFrom([]string{"", runID}).Draw(t, "target")}
		if rapid.IntRange(0, 3).Draw(t, "all") == 0 {
			in.Action = cancelAll{}
		}
	case 1, 2:
		id := "none"
		for _, e := range m.events {
			if e.Type == protocol.ApprovalRequested && rapid.Bool().Draw(t, "this") {
				id = e.Data.ApprovalID
			}
		}
		in.Action = ActionOf(protocol.ApproveCommand{ApprovalID: id, Approved: rapid.Bool().Draw(t, "yes")}, Sender{User: "u"})
	case 3, 4:
		claim := protocol.ClaimCommand{CallID: "none", ClaimID: rapid.SampledFrom([]string{"tab1", "tab2"}).Draw(t, "tab")}
		for _, e := range m.events {
			if e.Type == protocol.ToolCall && rapid.Bool().Draw(t, "this") {
				claim.CallID = e.Data.CallID
			}
		}
		commands := []protocol.Command{claim, protocol.ResultCommand{ClaimCommand: claim, Output: m.args[claim.CallID]}}
		in.Action = ActionOf(rapid.SampledFrom(commands).Draw(t, "claimOrResult"), Sender{User: "u"})
	default:
		in.Action = ActionOf(protocol.PromptCommand{
			RunID: runID, Text: runID,
			IfBusy:    rapid.SampledFrom([]protocol.IfBusy{"", protocol.Reject, protocol.Interrupt, protocol.Steer}).Draw(t, "ifBusy"),
			Replaces:  rapid.SampledFrom([]string{"", "", "", "r0", "r1"}).Draw(t, "replaces"),
			LastRunID: rapid.SampledFrom([]string{"", "r0", "r1", "r2"}).Draw(t, "lastRunId"),
		}, Sender{User: "u"})
	}
	return in
}

func (m *model) output(st *State, out Output) Input {
	m.outputs++
	out.Term, out.N = st.Lease.Term, m.outputs
	return Input{Output: out}
}

// request gives a call whose arguments no other has. Each tool returns its arguments.
func (m *model) request(i int) types.CallRequest {
	return types.CallRequest{Name: "t", Args: fmt.Appendf(nil, `{"output":%d,"call":%d}`, m.outputs, i)}
}

// report draws the next move of an agent that runs tools itself, and uses one ref in each attempt at a step.
func (m *model) report(t *rapid.T, st *State) any {
	if attempt := [2]int64{st.Lease.Term, int64(st.Run.Step)}; attempt != m.attempt {
		m.attempt, m.reported = attempt, nil
	}
	ref, open := fmt.Sprint("step", st.Run.Step), m.reported
	m.reported = nil
	switch {
	case rapid.IntRange(0, 3).Draw(t, "retries") == 0:
		return RetryStep{}
	case open != nil:
		return CallResult{Ref: ref, Status: protocol.Completed, Output: open}
	}
	req := m.request(0)
	m.reported = req.Args
	return ReportCall{ref, req}
}

// work draws what the lease's execution might send next.
func (m *model) work(t *rapid.T, st *State) (inputs []Input) {
	if st.Lease.Owner != m.env.Owner {
		return nil
	}
	for _, c := range st.Run.Calls {
		if c.Phase == Started && rapid.Bool().Draw(t, "finishes") {
			inputs = append(inputs, m.output(st, Output{Op: CallResult{ID: c.ID, Status: protocol.Completed, Output: m.args[c.ID]}}))
		}
	}
	if !st.Run.Stepping {
		return inputs
	}
	ops := []any{
		nil, nil, nil, StartMessage{}, EndMessage{}, ForbidRepeat{}, StartSubagent{"sub"}, StartUsage{}, EndUsage{},
		Note{EventType: protocol.Custom, Data: protocol.Data{Name: "n", Value: JSONString("v")}},
		ReportCall{"x", types.CallRequest{Name: "t", Args: json.RawMessage("{}")}}, CallResult{Ref: "x", Status: protocol.Completed, Output: json.RawMessage("{}")},
	}
	for range rapid.IntRange(0, 3).Draw(t, "outputs") {
		out := Output{Scope: rapid.SampledFrom([]int{0, 0, 1}).Draw(t, "scope"), Op: rapid.SampledFrom(ops).Draw(t, "op")}
		if out.Op == nil {
			out.EventType, out.Text = protocol.MessageDelta, []byte("x")
		}
		inputs = append(inputs, m.output(st, out))
	}
	for range rapid.IntRange(0, 3).Draw(t, "reports") {
		inputs = append(inputs, m.output(st, Output{Op: m.report(t, st)}))
	}
	if rapid.Bool().Draw(t, "ends") {
		end := EndStep{KeepOpen: rapid.Bool().Draw(t, "keepOpen")}
		end.Calls = rapid.SliceOfN(rapid.SampledFrom([]PlannedCall{{}, {NeedsApproval: true}, {Client: true}, {Refusal: "no"}}), 0, 3).Draw(t, "calls")
		for i := range end.Calls {
			end.Calls[i].CallRequest = m.request(i)
		}
		end.Delegated = rapid.SampledFrom([][]string{nil, {"x"}}).Draw(t, "delegated")
		end.Questions = rapid.SliceOfN(rapid.SampledFrom([]types.Question{{Prompt: "?"}, {Schema: json.RawMessage("true")}}), 0, 1).Draw(t, "questions")
		end.Failure = rapid.SampledFrom([]*types.RunError{nil, nil, nil, {Code: "x", Message: "y"}}).Draw(t, "failure")
		inputs = append(inputs, m.output(st, Output{Op: end}))
	}
	return inputs
}

func (m *model) restart() {
	m.lives++
	m.held, m.seen = Held{}, NoState
	m.env.Owner, m.env.Draining, m.env.Stopping = fmt.Sprint("life", m.lives), false, false
}

func TestDecideKeepsItsInvariantsUnderAnyInputsAndCrashes(t *testing.T) {
	rules := Rules{MaxSteps: 6, ApprovalMillis: 60_000, ToolMillis: 20_000, LeaseMillis: 8_000, QueuedPrompts: 3, RunTextBytes: 1 << 20, RunDataBytes: 1 << 20}
	rapid.Check(t, func(t *rapid.T) {
		m := &model{args: map[string]json.RawMessage{}, cut: map[int64]bool{}}
		m.stored = stored{entries: map[string][]byte{}, acked: map[string]int64{}, starts: map[string]int64{}}
		m.env = Env{Rules: rules, Now: 1_000_000, Shared: rapid.Bool().Draw(t, "shared")}
		m.restart()
		batch := func(t *rapid.T) {
			work := m.work(t, m.seen)
			inputs := slices.Clone(work)
			for range rapid.IntRange(0, 2).Draw(t, "commands") {
				inputs = slices.Insert(inputs, rapid.IntRange(0, len(inputs)).Draw(t, "at"), m.command(t))
			}
			m.send(t, inputs)
			if len(work) > 0 && m.record.Outputs == m.outputs {
				m.sent = append(m.sent, work...)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"batch": batch, "batch again": batch, "and again": batch,
			"old output comes again": func(t *rapid.T) {
				m.commit(t) // which notices a failover
				require.Equal(t, store.WriteNothing, m.commit(t, m.sent...).Write)
			},
			"the clock moves, either way": func(t *rapid.T) {
				m.env.Now += rapid.Int64Range(-5_000, 40_000).Draw(t, "ms")
				m.commit(t, Input{Action: Tick{}})
			},
			"another instance takes a command": func(t *rapid.T) {
				if !m.env.Shared {
					t.Skip()
				}
				owner, held, seen := m.env.Owner, m.held, m.seen
				m.restart()
				m.send(t, []Input{m.command(t)})
				m.env.Owner, m.held, m.seen = owner, held, seen
			},
			"a failover loses commits": func(t *rapid.T) {
				if !m.env.Shared || len(m.past) == 0 {
					t.Skip()
				}
				m.loseCommits(t, rapid.IntRange(1, min(len(m.past), 6)).Draw(t, "lost"))
			},
			"crash": func(*rapid.T) { m.restart() },
			"drain": func(*rapid.T) { m.env.Draining = true },
			"clean stop": func(t *rapid.T) {
				m.env.Draining, m.env.Stopping = true, true
				m.commit(t, Input{Action: Release{}})
				m.restart()
			},
		})

		// Left alone with an agent that finishes, each acknowledged prompt ends.
		m.restart()
		for range 100 {
			m.env.Now += time.Hour.Milliseconds()
			m.commit(t, Input{Action: Tick{}})
			if st := m.state(t); st.Run != nil && st.Run.Stepping {
				m.commit(t, m.output(st, Output{Op: EndStep{}}))
			} else if st.Run != nil {
				m.restart()
			}
		}
		require.NoError(t, m.log.Finished())
		require.Zero(t, m.record.Times[store.Due])
		for runID, seq := range m.acked {
			require.Equal(t, runID, m.events[seq].Data.RunID)
		}
		for name := range m.entries {
			require.False(t, m.entries[name] != nil && name[:6] == "prompt", "%s outlived its run", name)
		}
	})
}
