package runtime

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// Interrupt ends each unfinished run of a store with run.failed and the code
// "interrupted". It is for a copy, whose runs may go on in the original, and which
// no runtime has open. It executes no agent and no tool.
func Interrupt(ctx context.Context, store Store) (Transfer, error) {
	var done Transfer
	keys, err := store.Scan(ctx, Due, Never, math.MaxInt32)
	if err != nil {
		return done, err
	}
	for batch := range slices.Chunk(keys, importSessions) {
		var jobs []*job
		var changes []*Change
		for _, key := range batch {
			j := interruption(Listed{Key: key})
			jobs, changes = append(jobs, j), append(changes, &j.Change)
		}
		if err := store.Update(ctx, changes, func(tx Tx) error { return decideApart(ctx, tx, jobs) }); err != nil {
			return done, err
		}
		for _, j := range jobs {
			if j.Err != nil {
				done.leaveOut(j.Key, j.Err)
			} else {
				done.Interrupted += int64(len(j.ended))
			}
		}
	}
	return done, nil
}

// A copy's endings take seqs that the original gives to other events, and only their
// time tells a reader's cursor in one log from the same cursor in the other. So
// the last millisecond of each second is kept for them, and a runtime steps over it.
const copyEvery = 1000

func isCopyTime(t int64) bool { return t%copyEvery == copyEvery-1 }

// copyTime gives the first such millisecond after t.
func copyTime(t int64) int64 { return (t+1)/copyEvery*copyEvery + copyEvery - 1 }

// liveTime gives the first other millisecond from t on.
func liveTime(t int64) int64 {
	if isCopyTime(t) {
		return t + 1
	}
	return t
}

type interrupt struct{}

func (interrupt) apply(d *decision) protocol.Answer {
	d.endAll(protocol.RunFailed, protocol.Data{Code: codeInterrupted, Message: "this copy of the session was made before the run ended"})
	return ack()
}

func interruption(l Listed) *job {
	return &job{decision: decision{Change: Change{Key: l.Key, Record: l.Record}}, inputs: []input{{action: interrupt{}}}}
}

// decideApart decides as a runtime would, but with nothing that acts on the outcome.
func decideApart(ctx context.Context, tx Tx, jobs []*job) error {
	return (&committer{Runtime: &Runtime{cfg: Config{}.WithDefaults()}}).decideAll(ctx, tx, jobs)
}

// rehearsal is a Tx for a decision that is never committed.
type rehearsal struct{ logView }

func (rehearsal) Now() int64  { return time.Now().UnixMilli() }
func (rehearsal) Term() int64 { return 1 }

func (r rehearsal) Values(ctx context.Context, keys []EntryKey) ([][]byte, error) {
	values := make([][]byte, len(keys))
	for i, key := range keys {
		entries, err := r.entries(ctx, EntryRange{From: key.Name, To: key.Name + " ", Limit: 1})
		if err != nil {
			return nil, err
		}
		if len(entries) > 0 {
			values[i] = entries[0].Value
		}
	}
	return values, nil
}
