package transact

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// LockedRetryAfter is the pause before a session that another instance holds is tried again.
const LockedRetryAfter = 5 * time.Millisecond

// Job is one session's part in a transaction. Its buffers serve one commit after another.
type Job struct {
	machine.Decision
	Inputs []*machine.Input
	// Stored and StoredState are the session as the store handed it over. A caller who has
	// them from an earlier commit sets them, which saves decoding a state that has not changed.
	Stored      store.Record
	StoredState *machine.State
	blockData   []byte
}

// Decide decides for each job, looks up in one call the entries that the decisions asked
// for, and decides again for those jobs. It takes env's Now and Term from tx.
func Decide(ctx context.Context, tx store.Tx, env *machine.Env, jobs []*Job) error {
	env.Now, env.Term = tx.Now(), tx.Term()
	for _, j := range jobs {
		j.load(env.Now)
	}
	for {
		var again []*Job
		for _, j := range jobs {
			if j.Err != nil {
				continue
			}
			j.decide(env)
			if len(j.Missing) > 0 {
				again = append(again, j)
			}
		}
		if len(again) == 0 {
			return nil
		}
		if err := lookUp(ctx, tx, again); err != nil {
			return err
		}
		jobs = again
	}
}

// load takes in the record that the store filled in.
func (j *Job) load(now int64) {
	if j.Err == nil && (j.StoredState == nil || !bytes.Equal(j.Record.State, j.Stored.State)) {
		j.StoredState, j.Err = machine.DecodeState(&j.Record)
	}
	if errors.Is(j.Err, store.ErrDamaged) && j.Record.Exists() && j.Inputs[0].Traits().IgnoresState {
		j.StoredState, j.Err = machine.NoState, nil
	}
	j.Stored = j.Record
	if !j.Stored.Exists() {
		j.Fresh = NewLogID(now)
	}
}

func (j *Job) decide(env *machine.Env) {
	j.Decision = machine.Decision{
		Env: env, State: j.StoredState, Held: j.Held, Fresh: j.Fresh, Values: j.Values,
		Change: store.Change{Key: j.Key, Record: j.Stored, Blocks: j.Blocks[:0]},
		Events: j.Events[:0],
	}
	machine.Decide(&j.Decision, j.Inputs)
	if j.Damage != nil {
		j.Change, j.Missing = store.Change{Key: j.Key, Record: j.Stored, Err: j.Damage}, nil
	} else if len(j.Missing) == 0 {
		j.Blocks, j.blockData = eventlog.AppendPlainBlocks(j.Blocks, j.blockData[:0], j.First, j.Events)
		for i := range j.Webhooks {
			j.Webhooks[i].ID = "msg_" + rand.Text()
		}
	}
}

// lookUp reads the entries that jobs miss. Damage fails only the job whose entry it is.
func lookUp(ctx context.Context, tx store.Tx, jobs []*Job) error {
	var keys []store.EntryKey
	for _, j := range jobs {
		for _, name := range j.Missing {
			keys = append(keys, store.EntryKey{Log: j.Stored.Log, Name: name})
		}
	}
	values, errs := logread.Isolate(keys, func(keys []store.EntryKey) ([][]byte, error) { return tx.Values(ctx, keys) })
	for _, j := range jobs {
		if j.Values == nil {
			j.Values = map[string][]byte{}
		}
		for i, name := range j.Missing {
			if errors.Is(errs[i], store.ErrDamaged) {
				j.Err, j.Damage = errs[i], errs[i]
			} else if errs[i] != nil {
				return errs[i]
			}
			j.Values[name] = values[i]
		}
		values, errs = values[len(j.Missing):], errs[len(j.Missing):]
	}
	return nil
}

// Reset lets go of all but the job's small buffers.
func (j *Job) Reset() {
	const keepBytes, keepInputs = 4 << 10, 16
	clear(j.Blocks)
	clear(j.Inputs)
	kept := Job{Decision: machine.Decision{Change: store.Change{Blocks: j.Blocks[:0]}}}
	if cap(j.Events) <= keepBytes && cap(j.blockData) <= keepBytes {
		kept.Events, kept.blockData = j.Events[:0], j.blockData[:0]
	}
	if cap(j.Inputs) <= keepInputs {
		kept.Inputs = j.Inputs[:0]
	}
	*j = kept
}

// NewLogID starts with the time, so that the logs being written lie together in a store.
func NewLogID(now int64) (id store.LogID) {
	binary.BigEndian.PutUint64(id[:], uint64(now)<<16)
	_, _ = rand.Read(id[6:]) // never fails
	return id
}
