package machine

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Decision is one session's way through [Decide]: what goes in, and what comes out.
type Decision struct {
	*Env
	// Change holds the key and the record, and gets what is to be written.
	store.Change
	State *State
	Held  Held
	// Fresh is the log to use, should the session come to exist.
	Fresh store.LogID
	// Values holds the entries that have been looked up, with nil for those that do not exist.
	Values map[string][]byte

	// Missing names entries that the decision needs. If there are any, the rest is void:
	// look them up and decide again.
	Missing []string
	// Damage, if set, also voids the rest.
	Damage  error
	Events  []byte // a line for each, from seq First on
	First   int64
	Answers []protocol.Answer // one for each action
	Ended   []Ending
	// Applied counts the inputs that were decided on. If that is not all, the next one
	// is an action that needs Work done first. The decision stands as far as it went.
	Applied int
	Work    Work

	editing bool // State is this decision's own copy
	listed  bool // the session moves to the top of the list
	// lacksPlace says that a limit on runs kept the session from advancing.
	lacksPlace bool
}

// Ending is what the operator hears of a run that ended.
type Ending struct {
	Run           Run
	Outcome, Code string
}

// Decide applies inputs to a session. Only an import writes a session without it.
// It is pure: it reads no clock and no store, and changes nothing but d.
func Decide(d *Decision, inputs []*Input) {
	before, was, status := d.Record, d.State, d.State.Status()
	d.First = d.Record.Next
	if d.InCopy {
		d.Record.Time = copyTime(max(d.Record.Time, d.Now))
	}
	d.checkLease()
	for _, in := range inputs {
		if in.Action != nil {
			d.edit()
			answer := in.Action.apply(d)
			if d.Work != nil {
				break
			}
			d.Answers = append(d.Answers, answer)
		} else {
			d.applyOutput(&in.Output)
		}
		d.Applied++
	}
	if d.editing && d.Record.Exists() {
		d.advance()
		d.State.Unlisted = d.State.Unlisted && !d.listed
		d.Record.State = protocol.AppendJSON(nil, d.State)
		d.Record.Times[store.Due] = d.State.due()
		d.Record.Times[store.NeedsCompaction] = d.State.WithUploadsDue(d.Record.Times[store.NeedsCompaction])
		moved := d.listed || status != d.State.Status() || !before.Exists()
		if moved {
			d.Record.Updated = d.Record.Time
		}
		if moved || !d.State.sameRow(was) || (d.State.FileBytes > 0) != (was.FileBytes > 0) {
			d.Write, d.Labels, d.Unlisted = store.WriteAll, d.State.Labels(), d.State.Unlisted
		}
	}
	switch r := &d.Record; {
	case d.Write == store.WriteAll, r.Log != before.Log, r.Times != before.Times, r.Updated != before.Updated,
		len(d.Entries) > 0, d.editing && !bytes.Equal(r.State, before.State):
		d.Write = store.WriteAll
	case len(d.Events) > 0:
		d.Write = store.WriteProgress
	default:
		d.Record = before
	}
}

// edit must come before any change to the state. A delta of an open message needs none.
func (d *Decision) edit() {
	if !d.editing {
		d.editing, d.State = true, d.State.clone()
		d.expire()
	}
}

// Work is what is too slow for a decision, on which all sessions wait. It may read the session's
// entries, and leaves its finding in its action, which is then applied again. An error refuses the action.
type Work func(entries func(store.EntryRange) ([]store.Entry, error)) error

// suspend ends the decision before the action that calls it, which must have changed nothing.
func (d *Decision) suspend(work Work) protocol.Answer {
	d.Work = work
	return protocol.Answer{}
}

// create makes the session exist.
func (d *Decision) create() {
	if !d.Record.Exists() {
		d.Record = store.Record{Log: d.Fresh}
		d.Record.Time = liveTime(d.Now) // retention goes by it, also while there is no event
		d.Record.Times[store.Oldest] = d.Now
		d.State.Thread = ThreadOf(d.Fresh)
	}
}

// number gives the next event its seq and its time.
func (d *Decision) number() (seq, time int64) {
	r := &d.Record
	r.Next++
	r.Time = max(r.Time, liveTime(d.Now))
	return r.Next - 1, r.Time
}

// log appends an event, and returns its seq.
func (d *Decision) log(eventType string, data protocol.Data) int64 {
	seq, time := d.number()
	event := protocol.Event{SessionID: d.Key.ID, Seq: seq, Time: time, Type: eventType, Data: data}
	d.Events = append(protocol.AppendJSON(d.Events, &event), '\n')
	d.keepFiles(data.FileIDs(), seq)
	return seq
}

// nextID names what the next event opens, uniquely in the session.
func (d *Decision) nextID(prefix string) string {
	return prefix + strconv.FormatInt(d.State.IDBase+d.Record.Next, 10)
}

// get reads an entry into v, and reports whether it exists.
func (d *Decision) get(name string, v any) bool {
	value, known := d.Values[name]
	if i := d.EntryIndex(name); i >= 0 {
		value = d.Entries[i].Value
	} else if !known && d.Record.Exists() && d.Record.Log != d.Fresh {
		d.Missing = append(d.Missing, name)
	}
	if value == nil {
		return false
	}
	if err := DecodeEntry(name, value, v); err != nil {
		d.Damage = err
	}
	return true
}

// put sets an entry to v as JSON, or removes it if v is nil.
func (d *Decision) put(name string, seq int64, v any) {
	entry := store.Entry{Name: name, Seq: seq}
	if v != nil {
		entry.Value = protocol.AppendJSON(nil, v)
	}
	if i := d.EntryIndex(name); i >= 0 {
		d.Entries[i] = entry
	} else {
		d.Entries = append(d.Entries, entry)
	}
}

func (d *Decision) putPrivate(name string, seq int64, private json.RawMessage) {
	if private != nil {
		d.put(name, seq, private)
	}
}

// EntryIndex gives the place in Entries of the change to an entry, or -1.
func (d *Decision) EntryIndex(name string) int {
	return slices.IndexFunc(d.Entries, func(e store.Entry) bool { return e.Name == name })
}

func ack() protocol.Answer { return protocol.Answer{Type: "ack"} }

func refuse(code protocol.Code, format string, args ...any) protocol.Answer {
	return protocol.Refusal(protocol.Errorf(code, format, args...))
}

// Rules are the operator's settings that a decision depends on.
type Rules struct {
	Agents Agents

	// SendsWebhooks says that commits leave webhooks in the store.
	SendsWebhooks bool

	QueuedPrompts, MaxSteps                      int
	RunTextBytes, RunDataBytes                   int
	ApprovalMillis, LeaseMillis, RetentionMillis int64
	// ToolMillis is how long a client has for a call that it has claimed.
	ToolMillis int64
}

// Env is all that [Decide] knows of the world outside the session.
type Env struct {
	Rules
	// Now is the store's clock, in Unix milliseconds.
	Now int64
	// Term is that of the transaction, and becomes that of each lease which it grants.
	Term int64
	// Owner is this instance.
	Owner string
	// Shared says that other instances may hold leases, and can take runs over.
	Shared bool
	// Draining starts no run, and Stopping not even a step or a tool.
	Draining, Stopping bool
	// InCopy says that the session is a copy, whose original may go on elsewhere.
	InCopy bool
	// Admit, if set, is asked for a place among the runs that execute here, and gives the
	// limit that stands in the way. A place that it grants is kept through the transaction.
	Admit func(session store.Key, user string) *protocol.Error

	// dequeued holds the large queued prompts that this transaction takes up, and dequeuedBytes their size.
	dequeued      map[queuedIn]bool
	dequeuedBytes int
}

// Bounds that no user has reason to move.
const (
	// parallelTools bounds the tools of one run that execute at once.
	parallelTools = 16
	// maxCrashes ends a run that may itself be what kills the process.
	maxCrashes = 3
	// packAfterMillis is how long after a run's end its session is compacted.
	packAfterMillis = 10_000
)
