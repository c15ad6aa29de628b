package runtime

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/logcheck"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// machine is one session with a store of maps, and instances that come and go around it.
type machine struct {
	world   situation
	record  Record
	entries map[string][]byte
	log     logcheck.Log
	events  []protocol.Event

	lives   int
	outputs int64
	// sent holds outputs that were committed, to be sent again later.
	sent []input
	// acked holds each acknowledged prompt's seq, and starts the term under which each tool was started.
	acked  map[string]int64
	starts map[string]int64
}

func (m *machine) state(t *rapid.T) *state {
	st, err := decodeState(&m.record)
	require.NoError(t, err)
	return st
}

// try decides as the committer does, looking up entries until none is missing.
func (m *machine) try(st *state, inputs []input) *decision {
	values := map[string][]byte{}
	for {
		d := &decision{situation: &m.world, Change: Change{Key: Key{"s", "a"}, Record: m.record}, state: st, values: values}
		if !m.record.Exists() {
			d.fresh = LogID{1}
		}
		if decide(d, inputs); len(d.missing) == 0 {
			return d
		}
		for _, name := range d.missing {
			values[name] = m.entries[name]
		}
	}
}

func (m *machine) commit(t *rapid.T, inputs ...input) *decision {
	m.world.term++
	st := m.state(t)
	d := m.try(st, inputs)
	require.NoError(t, d.damage)
	require.Equal(t, m.state(t), st, "decide changed the state that it was given")
	require.Equal(t, string(d.events), string(m.try(st, inputs).events), "decide is not a function of its inputs")
	switch d.Write {
	case WriteNothing:
		require.Equal(t, m.record, d.Record)
	case WriteProgress:
		moved := m.record
		moved.Progress = d.Record.Progress
		require.Equal(t, moved, d.Record)
		require.NotZero(t, d.Record.Times[Due])
	}
	m.record = d.Record
	for _, e := range d.Entries {
		m.entries[e.Name] = e.Value
	}
	for line := range bytes.Lines(d.events) {
		event, err := protocol.DecodeEvent(line)
		require.NoError(t, err)
		require.NoError(t, m.log.Add(event))
		m.events = append(m.events, event)
	}
	require.EqualValues(t, len(m.events), m.record.Next)
	if st = m.state(t); st.Run != nil {
		require.Equal(t, st.Run.executing() && !st.Run.Stopped, st.Lease.Term != 0, "a lease is held just during a step or a tool")
		require.True(t, st.due() < Never || st.Lease.Until == Never, "nobody would look at this run again")
		for _, c := range st.Run.Calls {
			if term, before := m.starts[c.ID]; c.Phase == started && st.Lease.Term != 0 {
				require.True(t, !before || term == st.Lease.Term, "call %s was started under two leases", c.ID)
				m.starts[c.ID] = st.Lease.Term
			}
		}
	}
	return d
}

func (m *machine) command(t *rapid.T) input {
	runID := fmt.Sprint("r", rapid.IntRange(0, 12).Draw(t, "run"))
	in := input{done: func(protocol.Answer) {}}
	switch rapid.IntRange(0, 5).Draw(t, "command") {
	case 0:
		in.action = cancel{rapid.SampledFrom([]string{"", runID}).Draw(t, "target")}
	case 1, 2:
		id := "none"
		for _, e := range m.events {
			if e.Type == protocol.ApprovalRequested && rapid.Bool().Draw(t, "this") {
				id = e.Data.ApprovalID
			}
		}
		in.action = &approve{Command: Command{User: "u", Frame: protocol.Frame{ApprovalID: id, Approved: new(rapid.Bool().Draw(t, "yes"))}}}
	default:
		in.action = &prompt{digest: sha256.Sum256([]byte(runID)), Command: Command{User: "u", Frame: protocol.Frame{
			RunID: runID, Text: runID,
			IfBusy:   rapid.SampledFrom([]protocol.IfBusy{"", protocol.Reject, protocol.Interrupt, protocol.Steer}).Draw(t, "ifBusy"),
			Replaces: rapid.SampledFrom([]string{"", "", "", "r0", "r1"}).Draw(t, "replaces"),
		}}}
	}
	return in
}

func (m *machine) output(st *state, out output) input {
	m.outputs++
	out.term, out.n = st.Lease.Term, m.outputs
	return input{output: out}
}

// work draws what the lease's execution might send next.
func (m *machine) work(t *rapid.T, st *state) (inputs []input) {
	if st.Lease.Owner != m.world.owner {
		return nil
	}
	for _, c := range st.Run.Calls {
		if c.Phase == started && rapid.Bool().Draw(t, "finishes") {
			inputs = append(inputs, m.output(st, output{op: callResult{id: c.ID, status: protocol.Completed, output: jsonString("ok")}}))
		}
	}
	if !st.Run.Stepping {
		return inputs
	}
	ops := []any{
		nil, nil, nil, startMessage{}, endMessage{}, retryStep{}, forbidRepeat{}, startSubagent{"sub"}, startUsage{}, endUsage{},
		note{protocol.Custom, protocol.Data{Name: "n", Value: jsonString("v")}},
		reportCall{"x", CallRequest{Name: "t", Args: json.RawMessage("{}")}}, callResult{ref: "x", status: protocol.Completed, output: jsonString("ok")},
	}
	for range rapid.IntRange(0, 3).Draw(t, "outputs") {
		out := output{scope: rapid.SampledFrom([]int{0, 0, 1}).Draw(t, "scope"), op: rapid.SampledFrom(ops).Draw(t, "op")}
		if out.op == nil {
			out.eventType, out.text = protocol.MessageDelta, []byte("x")
		}
		inputs = append(inputs, m.output(st, out))
	}
	if rapid.Bool().Draw(t, "ends") {
		end := endStep{keepOpen: rapid.Bool().Draw(t, "keepOpen")}
		req := CallRequest{Name: "t", Args: json.RawMessage("{}")}
		end.calls = rapid.SliceOfN(rapid.SampledFrom([]plannedCall{{req, false, ""}, {req, true, ""}, {req, false, "no"}}), 0, 3).Draw(t, "calls")
		end.questions = rapid.SliceOfN(rapid.Just(Question{Prompt: "?"}), 0, 1).Draw(t, "questions")
		end.failure = rapid.SampledFrom([]*RunError{nil, nil, nil, {Code: "x", Message: "y"}}).Draw(t, "failure")
		inputs = append(inputs, m.output(st, output{op: end}))
	}
	return inputs
}

func (m *machine) restart() {
	m.lives++
	m.world.owner, m.world.draining, m.world.stopping = fmt.Sprint("life", m.lives), false, false
}

func TestDecideKeepsItsInvariantsUnderAnyInputsAndCrashes(t *testing.T) {
	cfg := Config{MaxSteps: 6, ApprovalTimeout: time.Minute, Limits: protocol.Limits{QueuedPrompts: 3}}.WithDefaults()
	rapid.Check(t, func(t *rapid.T) {
		m := &machine{entries: map[string][]byte{}, acked: map[string]int64{}, starts: map[string]int64{}}
		m.world = situation{cfg: &cfg, now: 1_000_000, shared: rapid.Bool().Draw(t, "shared")}
		m.restart()
		batch := func(t *rapid.T) {
			work := m.work(t, m.state(t))
			inputs := slices.Clone(work)
			for range rapid.IntRange(0, 2).Draw(t, "commands") {
				inputs = slices.Insert(inputs, rapid.IntRange(0, len(inputs)).Draw(t, "at"), m.command(t))
			}
			for _, answer := range m.commit(t, inputs...).answers {
				if answer.Seq != nil {
					seq, before := m.acked[answer.RunID]
					require.Equal(t, before, *answer.Duplicate)
					require.True(t, !before || seq == *answer.Seq)
					m.acked[answer.RunID] = *answer.Seq
				}
			}
			if len(work) > 0 && m.record.Outputs == m.outputs {
				m.sent = append(m.sent, work...)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"batch": batch, "batch again": batch, "and again": batch,
			"old output comes again": func(t *rapid.T) {
				require.Equal(t, WriteNothing, m.commit(t, m.sent...).Write)
			},
			"the clock moves, either way": func(t *rapid.T) {
				m.world.now += rapid.Int64Range(-5_000, 40_000).Draw(t, "ms")
				m.commit(t, input{action: tick{}})
			},
			"crash": func(*rapid.T) { m.restart() },
			"drain": func(*rapid.T) { m.world.draining = true },
			"clean stop": func(t *rapid.T) {
				m.world.draining, m.world.stopping = true, true
				m.commit(t, input{action: release{}})
				m.restart()
			},
		})

		// Left alone with an agent that finishes, each acknowledged prompt ends.
		m.restart()
		for range 100 {
			m.world.now += time.Hour.Milliseconds()
			m.commit(t, input{action: tick{}})
			if st := m.state(t); st.Run != nil && st.Run.Stepping {
				m.commit(t, m.output(st, output{op: endStep{}}))
			} else if st.Run != nil {
				m.restart()
			}
		}
		require.NoError(t, m.log.Finished())
		require.Zero(t, m.record.Times[Due])
		for runID, seq := range m.acked {
			require.Equal(t, runID, m.events[seq].Data.RunID)
		}
		for name := range m.entries {
			require.False(t, m.entries[name] != nil && name[:6] == "prompt", "%s outlived its run", name)
		}
	})
}
