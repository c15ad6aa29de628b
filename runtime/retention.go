package runtime

import (
	"context"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
)

const (
	// trimRuns bounds the runs that one commit removes from a session.
	trimRuns = 1000
	// trimEvery spaces the cuts in one session, unless a tenth of the retention is less.
	trimEvery = time.Minute
)

// retain removes what has expired of a session: all of it, or the runs at its front.
func (h *housekeeper) retain(ctx context.Context, s found) {
	cutoff := time.Now().Add(-h.cfg.Retention).UnixMilli()
	if s.state.status() == "idle" && s.record.Time <= cutoff {
		h.add(ctx, s.key, expire{}, int(min(s.next-s.state.Floor, choreBytes)))
		return
	}
	t, err := h.planTrim(ctx, s, cutoff)
	if !h.failed(s.key, err) {
		h.add(ctx, s.key, t, int(min(t.floor-s.state.Floor, choreBytes))+len(t.rest.Data))
	}
}

// planTrim finds the last run.started before which no event is younger than cutoff.
func (h *housekeeper) planTrim(ctx context.Context, s found, cutoff int64) (*trim, error) {
	t := &trim{found: s, floor: s.state.Floor, oldest: s.record.Time}
	if s.state.Run != nil {
		t.oldest = max(t.oldest, time.Now().UnixMilli()) // it has yet to end
	}
	starts, err := s.entries(ctx, EntryRange{From: startName(t.floor + 1), To: startName(s.next), Limit: trimRuns})
	if err != nil {
		return nil, err
	}
	// Time never falls, so halving finds the first run that must stay.
	old, young := 0, len(starts)
	for old < young {
		mid := (old + young) / 2
		before, err := s.timeOf(ctx, starts[mid].Seq-1)
		if err != nil {
			return nil, err
		}
		if before <= cutoff {
			old, t.floor = mid+1, starts[mid].Seq
		} else {
			young, t.oldest = mid, before
		}
	}
	expired := t.floor
	if t.floor, err = s.keepQueued(ctx, expired); err != nil {
		return nil, err
	}
	if t.floor < expired {
		t.oldest = cutoff // the queue may move at any time
	}
	t.more = old == trimRuns && t.floor == expired
	if t.floor > s.state.Floor {
		err = h.cutBlock(ctx, t)
	}
	return t, err
}

// cutBlock reads the block that the new floor may fall in, and keeps only its later part.
func (h *housekeeper) cutBlock(ctx context.Context, t *trim) error {
	var err error
	if t.floorTime, err = t.timeOf(ctx, t.floor-1); err != nil {
		return err
	}
	blocks, err := t.blocks(ctx, Span{From: t.floor, To: t.floor})
	if err != nil || len(blocks) == 0 || blocks[0].First == t.floor {
		return err
	}
	events, err := clip(blocks[0], t.floor, blocks[0].Last+1)
	if err == nil {
		t.rest = h.packer.block(t.floor, events)
	}
	return err
}

// trim raises a session's floor, if it is above the present one, and says when to look again.
type trim struct {
	found
	floor, floorTime int64
	// rest replaces the block that the floor falls in, if there is one.
	rest Block
	// oldest is the session's next time in the index, unless more runs have expired already.
	oldest int64
	more   bool
}

func (t *trim) apply(d *decision) protocol.Answer {
	cutoff := d.now - d.cfg.Retention.Milliseconds() // by the store's clock, which is the one that counts
	if t.rewritten(d) || t.floorTime > cutoff {
		return protocol.Refusal(errOvertaken)
	}
	if st := d.state; t.floor > st.Floor {
		st.Floor, st.FloorTime, st.Packed = t.floor, t.floorTime, max(st.Packed, t.floor)
		d.Write, d.Trim = WriteAll, t.floor
		if t.rest.Data != nil {
			d.Blocks = append(d.Blocks, t.rest)
		}
	}
	if !t.more {
		d.Record.Times[Oldest] = max(min(t.oldest, d.now), cutoff+1+min(trimEvery, d.cfg.Retention/10).Milliseconds())
	}
	return ack()
}

// expire erases a session that has been idle for longer than the retention.
type expire struct{ erase }

func (e expire) apply(d *decision) protocol.Answer {
	if !d.Record.Exists() || d.state.status() != "idle" || d.Record.Time > d.now-d.cfg.Retention.Milliseconds() {
		return protocol.Refusal(errOvertaken)
	}
	return e.erase.apply(d)
}
