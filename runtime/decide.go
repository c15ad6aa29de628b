package runtime

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// input is one thing to decide on: an action, or else an output of the run's execution.
type input struct {
	output
	action action
	// done gets the answer after the commit. It runs under the session's mutex, and must not block.
	done func(protocol.Answer)
	// tries counts the commits that held it and failed.
	tries int
}

// action is a command, or a piece of housekeeping.
type action interface {
	apply(d *decision) protocol.Answer
}

// situation is all that decide knows of the world outside the session.
type situation struct {
	cfg   *Config
	now   int64
	term  int64
	owner string // this instance
	// shared says that other instances may hold leases, and can take runs over.
	shared bool
	// draining starts no run, and stopping not even a step or a tool.
	draining, stopping bool
}

// decision is one session's way through decide: what goes in, and what comes out.
type decision struct {
	*situation
	// Change holds the key and the record, and gets what is to be written.
	Change
	state *state
	// fresh is the log to use, should the session come to exist.
	fresh LogID
	// values holds the entries that have been looked up, with nil for those that do not exist.
	values map[string][]byte

	// missing names entries that decide needs. If there are any, the rest is void:
	// look them up and decide again.
	missing []string
	// damage, if set, also voids the rest.
	damage  error
	events  []byte // a line for each, from seq first on
	first   int64
	answers []protocol.Answer // one for each input that has a done
	ended   []ending

	editing bool // state is this decision's own copy
	listed  bool // the session moves to the top of the list
}

// ending is what the operator hears of a run that ended.
type ending struct {
	run           run
	outcome, code string
}

// decide applies inputs to a session. Every change to any session is made here.
// It is pure: it reads no clock and no store, and changes nothing but d.
func decide(d *decision, inputs []input) {
	before, status := d.Record, d.state.status()
	d.first = d.Record.Next
	for i := range inputs {
		in := &inputs[i]
		var answer protocol.Answer
		if in.action != nil {
			if _, copied := in.action.(interrupt); copied {
				d.Record.Time = copyTime(max(d.Record.Time, d.now))
			}
			d.edit()
			answer = in.action.apply(d)
		} else {
			d.applyOutput(&in.output)
		}
		if in.done != nil {
			d.answers = append(d.answers, answer)
		}
	}
	if d.editing && d.Record.Exists() {
		d.advance()
		d.Record.State = protocol.AppendJSON(nil, d.state)
		d.Record.Times[Due] = d.state.due()
		if d.listed || status != d.state.status() {
			d.Record.Updated = d.Record.Time
		}
	}
	switch r := &d.Record; {
	case d.Write == WriteAll, r.Log != before.Log, r.Times != before.Times, r.Updated != before.Updated,
		len(d.Entries) > 0, d.editing && !bytes.Equal(r.State, before.State):
		d.Write = WriteAll
	case len(d.events) > 0:
		d.Write = WriteProgress
	default:
		d.Record = before
	}
}

// edit must come before any change to the state. A delta of an open message needs none.
func (d *decision) edit() {
	if !d.editing {
		d.editing, d.state = true, d.state.clone()
		d.expireApprovals()
	}
}

// create makes the session exist.
func (d *decision) create() {
	if !d.Record.Exists() {
		d.Record = Record{Log: d.fresh}
		d.Record.Times[Oldest] = d.now
		thread := sha256.Sum256(d.fresh[:])
		d.state.Thread = hex.EncodeToString(thread[:16])
	}
}

// number gives the next event its seq and its time.
func (d *decision) number() (seq, time int64) {
	r := &d.Record
	r.Next++
	r.Time = max(r.Time, liveTime(d.now))
	return r.Next - 1, r.Time
}

// log appends an event, and returns its seq.
func (d *decision) log(eventType string, data protocol.Data) int64 {
	seq, time := d.number()
	event := protocol.Event{SessionID: d.Key.ID, Seq: seq, Time: time, Type: eventType, Data: data}
	d.events = append(protocol.AppendJSON(d.events, &event), '\n')
	return seq
}

// nextID names what the next event opens, uniquely in the session.
func (d *decision) nextID(prefix string) string {
	return prefix + strconv.FormatInt(d.Record.Next, 10)
}

// get reads an entry into v, and reports whether it exists.
func (d *decision) get(name string, v any) bool {
	value, known := d.values[name]
	if i := d.entryIndex(name); i >= 0 {
		value = d.Entries[i].Value
	} else if !known && d.Record.Exists() && d.Record.Log != d.fresh {
		d.missing = append(d.missing, name)
	}
	if value == nil {
		return false
	}
	if err := json.Unmarshal(value, v); err != nil {
		d.damage = fmt.Errorf("%w: entry %s: %w", ErrDamaged, name, err)
	}
	return true
}

// put sets an entry to v as JSON, or removes it if v is nil.
func (d *decision) put(name string, seq int64, v any) {
	entry := Entry{Name: name, Seq: seq}
	if v != nil {
		entry.Value = protocol.AppendJSON(nil, v)
	}
	if i := d.entryIndex(name); i >= 0 {
		d.Entries[i] = entry
	} else {
		d.Entries = append(d.Entries, entry)
	}
}

func (d *decision) putPrivate(name string, seq int64, private json.RawMessage) {
	if private != nil {
		d.put(name, seq, private)
	}
}

func (d *decision) entryIndex(name string) int {
	return slices.IndexFunc(d.Entries, func(e Entry) bool { return e.Name == name })
}

func ack() protocol.Answer { return protocol.Answer{Type: "ack"} }

func refuse(code protocol.Code, format string, args ...any) protocol.Answer {
	return protocol.Refusal(protocol.Errorf(code, format, args...))
}
