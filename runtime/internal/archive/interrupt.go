package archive

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/internal/transact"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Interrupt ends the unfinished runs of a copy of a store.
func Interrupt(ctx context.Context, db store.Store) (Transfer, error) {
	var done Transfer
	if err := db.DropWebhooks(ctx); err != nil {
		return done, err
	}
	keys, err := db.Scan(ctx, store.Due, store.Never, math.MaxInt32)
	if err != nil {
		return done, err
	}
	for batch := range slices.Chunk(keys, importSessions) {
		var jobs []*transact.Job
		var changes []*store.Change
		for _, key := range batch {
			j := interruption(store.Listed{Key: key})
			jobs, changes = append(jobs, j), append(changes, &j.Change)
		}
		if err := db.Update(ctx, changes, func(tx store.Tx) error { return transact.Decide(ctx, tx, &machine.Env{InCopy: true}, jobs) }); err != nil {
			return done, err
		}
		for _, j := range jobs {
			if j.Err != nil {
				done.leaveOut(j.Key, j.Err)
			} else {
				done.Interrupted += int64(len(j.Ended))
			}
		}
	}
	return done, nil
}

func interruption(l store.Listed) *transact.Job {
	return &transact.Job{Decision: machine.Decision{Change: store.Change{Key: l.Key, Record: l.Record}}, Inputs: []*machine.Input{{Action: machine.Interrupt{}}}}
}

// dryRunTx is a Tx for a decision that is never committed.
type dryRunTx struct{ view logread.View }

func (dryRunTx) Now() int64  { return time.Now().UnixMilli() }
func (dryRunTx) Term() int64 { return 1 }

func (tx dryRunTx) Values(ctx context.Context, keys []store.EntryKey) (values [][]byte, err error) {
	values = make([][]byte, len(keys))
	for i, key := range keys {
		if values[i], err = tx.view.Entry(ctx, key.Name); err != nil {
			return nil, err
		}
	}
	return values, nil
}
