package archive

import (
	"context"
	"errors"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Relabel gives the sessions of format 1 their labels.
func Relabel(ctx context.Context, db store.Store) error {
	for after := (store.Key{}); ; {
		page, err := db.All(ctx, after, importSessions)
		if err != nil || len(page) == 0 {
			return err
		}
		after = page[len(page)-1].Key
		lastRuns, err := readLastRuns(ctx, db, page)
		if err != nil {
			return err
		}
		changes := make([]*store.Change, len(page))
		for i, l := range page {
			changes[i] = &store.Change{Key: l.Key}
		}
		err = db.Update(ctx, changes, func(store.Tx) error {
			for i, c := range changes {
				if c.Err != nil && !errors.Is(c.Err, store.ErrDamaged) {
					return c.Err
				}
				st, err := machine.DecodeState(&c.Record)
				if err != nil || c.Err != nil || !c.Record.Exists() || c.Key.Space == machine.StagingSpace {
					continue
				}
				st.LastRun = lastRuns[i]
				c.Write, c.Record.State, c.Labels = store.WriteAll, protocol.AppendJSON(nil, st), st.Labels()
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
}

// readLastRuns reads all logs backwards together, a block at a time, until each has shown the end of a run.
func readLastRuns(ctx context.Context, db store.Store, page []store.Listed) ([]protocol.LastRun, error) {
	lastRuns := make([]protocol.LastRun, len(page))
	var spans []store.Span
	places := map[store.LogID]int{}
	for i, l := range page {
		spans, places[l.Record.Log] = append(spans, store.Span{Log: l.Record.Log, To: l.Record.Next - 1, Reverse: true}), i
	}
	for len(spans) > 0 {
		lists, errs := logread.Isolate(spans, func(spans []store.Span) ([][]store.Block, error) { return db.Blocks(ctx, spans) })
		var again []store.Span
		for i, span := range spans {
			if errs[i] != nil && !errors.Is(errs[i], store.ErrDamaged) {
				return nil, errs[i]
			}
			if len(lists[i]) == 0 {
				continue
			}
			if last, found := lastRunIn(lists[i][0]); found {
				lastRuns[places[span.Log]] = last
			} else {
				span.To = lists[i][0].First - 1
				again = append(again, span)
			}
		}
		spans = again
	}
	return lastRuns, nil
}

func lastRunIn(b store.Block) (protocol.LastRun, bool) {
	events, _ := eventlog.Unpack(b) // a damaged block has none
	for len(events) > 0 {
		at := eventlog.LastLine(events)
		e, _ := eventlog.Decode(events[at:])
		if e.Type == protocol.RunCompleted || e.Type == protocol.RunCancelled || e.Type == protocol.RunFailed {
			return machine.LastRunOf(e.Type, e.Data), true
		}
		events = events[:at]
	}
	return protocol.LastRun{}, false
}
