package maintenance

import (
	"context"
	"time"

	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/files"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// trimRuns bounds the runs that one commit removes from a session.
const trimRuns = 1000

// retain removes what has expired of a session: all of it, or the runs at its front.
func (h *Housekeeper) retain(ctx context.Context, s logread.Snapshot) {
	cutoff := time.Now().Add(-h.opts.Retention).UnixMilli()
	if s.State.Unused() && s.Record.Time <= cutoff {
		h.add(ctx, s.Key, machine.Expire{}, int(min(s.Next-s.State.Floor, choreBytes)))
		return
	}
	t, err := h.planTrim(ctx, s, cutoff)
	if err != nil {
		h.setAside(s.Key, err)
	} else {
		h.add(ctx, s.Key, t, int(min(t.NewFloor-s.State.Floor, choreBytes))+len(t.Rest.Data))
	}
}

// planTrim finds the last run.started before which no event is younger than cutoff.
func (h *Housekeeper) planTrim(ctx context.Context, s logread.Snapshot, cutoff int64) (*machine.Trim, error) {
	t := &machine.Trim{Basis: basisOf(s), NewFloor: s.State.Floor, Oldest: s.Record.Time}
	if s.State.Run != nil {
		t.Oldest = max(t.Oldest, time.Now().UnixMilli()) // it has yet to end
	}
	starts, err := s.Entries(ctx, store.EntryRange{From: machine.StartName(t.NewFloor + 1), To: machine.StartName(s.Next), Limit: trimRuns})
	if err != nil {
		return nil, err
	}
	// Time never falls, so halving finds the first run that must stay.
	old, young := 0, len(starts)
	for old < young {
		mid := (old + young) / 2
		before, err := s.TimeOf(ctx, starts[mid].Seq-1)
		if err != nil {
			return nil, err
		}
		if before <= cutoff {
			old, t.NewFloor = mid+1, starts[mid].Seq
		} else {
			young, t.Oldest = mid, before
		}
	}
	expired := t.NewFloor
	if t.NewFloor, err = s.KeepQueued(ctx, expired); err != nil {
		return nil, err
	}
	if t.NewFloor < expired {
		t.Oldest = cutoff // the queue may move at any time
	}
	t.More = old == trimRuns && t.NewFloor == expired
	if t.NewFloor == s.State.Floor {
		return t, nil
	}
	if t.OldTitle, err = s.TitleAt(ctx, s.State.Floor); err != nil {
		return nil, err
	}
	if t.NewTitle, err = s.TitleAt(ctx, t.NewFloor); err != nil {
		return nil, err
	}
	for f, err := range files.All(ctx, s.View) {
		if err != nil {
			return nil, err
		}
		if f.Seq != nil && *f.Seq < t.NewFloor {
			t.Files = append(t.Files, f.FileID)
		}
	}
	return t, h.cutBlock(ctx, s, t)
}

// cutBlock reads the block that the new floor may fall in, and keeps only its later part.
func (h *Housekeeper) cutBlock(ctx context.Context, s logread.Snapshot, t *machine.Trim) error {
	var err error
	if t.FloorTime, err = s.TimeOf(ctx, t.NewFloor-1); err != nil {
		return err
	}
	blocks, err := s.Blocks(ctx, store.Span{From: t.NewFloor, To: t.NewFloor})
	if err != nil || len(blocks) == 0 || blocks[0].First == t.NewFloor {
		return err
	}
	events, err := eventlog.Clip(blocks[0], t.NewFloor, blocks[0].Last+1)
	if err == nil {
		t.Rest = h.packer.Block(t.NewFloor, events)
	}
	return err
}
