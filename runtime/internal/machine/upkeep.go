package machine

import (
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Basis is a log as it was when housekeeping read it.
type Basis struct {
	Log                 store.LogID
	Floor, Packed, Next int64
	// The work rests on the events up to the one with this seq and time: the last, or the active run's first.
	Seq, Time int64
}

// rewritten reports whether the blocks that were read may have changed. Each
// rewrite raises Floor or Packed; appending does neither. A shared store may also have
// failed over, so there the event that the work rests on must be found again.
func (b Basis) rewritten(d *Decision) bool {
	if d.Record.Log != b.Log || d.State.Floor != b.Floor || d.State.Packed != b.Packed {
		return true
	}
	if !d.Shared || d.Record.Next-1 == b.Seq && d.Record.Time == b.Time {
		return false
	}
	var start StartEntry
	return !d.get(StartName(b.Seq), &start) || start.Time != b.Time
}

// errOvertaken answers housekeeping whose session is no longer as it was read.
var errOvertaken = protocol.Errorf(protocol.Conflict, "the session has changed")

// Pack replaces blocks with others that hold the same bytes.
type Pack struct {
	Basis
	Remove []int64
	Blocks []store.Block
	// Watermark is the first seq that compaction has then yet to look at.
	Watermark int64
}

func (p *Pack) apply(d *Decision) protocol.Answer {
	if p.rewritten(d) {
		return protocol.Refusal(errOvertaken)
	}
	d.Write, d.Remove, d.Blocks = store.WriteAll, append(d.Remove, p.Remove...), append(d.Blocks, p.Blocks...)
	d.State.Packed = p.Watermark
	switch compactAt := &d.Record.Times[store.NeedsCompaction]; {
	case p.Watermark < p.Next:
		*compactAt = d.Now // behind the others that wait
	case p.Watermark < d.Record.Next && d.State.Run == nil:
		*compactAt = d.Now + packAfterMillis
	default:
		*compactAt = 0 // until the end of a run
	}
	return ack()
}

// trimEveryMillis spaces the cuts in one session, unless a tenth of the retention is less.
const trimEveryMillis = 60_000

// Trim raises a session's floor, if it is above the present one, and says when to look again.
type Trim struct {
	Basis
	NewFloor, FloorTime int64
	// OldTitle is that of the first prompt that is kept now, and NewTitle that of the first that will be.
	OldTitle, NewTitle string
	// Files holds the ids of those that no event from NewFloor on named.
	Files []string
	// Rest replaces the block that the floor falls in, if there is one.
	Rest store.Block
	// Oldest is the session's next time in the index, unless more runs have expired already.
	Oldest int64
	More   bool
}

func (t *Trim) apply(d *Decision) protocol.Answer {
	cutoff := d.Now - d.RetentionMillis // by the store's clock, which is the one that counts
	if t.rewritten(d) || t.FloorTime > cutoff {
		return protocol.Refusal(errOvertaken)
	}
	if st := d.State; t.NewFloor > st.Floor {
		st.Floor, st.FloorTime, st.Packed = t.NewFloor, t.FloorTime, max(st.Packed, t.NewFloor)
		d.Write, d.Trim = store.WriteAll, t.NewFloor
		d.trimFiles(t.Files)
		// Format 1 has no Renamed. There, a title that differs from the prompt's is a user's.
		if !st.Renamed && st.Title == t.OldTitle {
			st.Title = t.NewTitle
		}
		if t.Rest.Data != nil {
			d.Blocks = append(d.Blocks, t.Rest)
		}
	}
	if !t.More {
		d.Record.Times[store.Oldest] = max(min(t.Oldest, d.Now), cutoff+1+min(trimEveryMillis, d.RetentionMillis/10))
	}
	return ack()
}

// Unused reports whether a session has no unfinished run, and no upload that a prompt may yet name.
func (st *State) Unused() bool { return st.Status() == "idle" && len(st.Uploads) == 0 }

// Expire erases a session that is unused, and whose last event is older than the retention.
type Expire struct{}

func (Expire) traits() Traits { return Traits{Alone: true} }

func (Expire) apply(d *Decision) protocol.Answer {
	if !d.Record.Exists() || !d.State.Unused() || d.Record.Time > d.Now-d.RetentionMillis {
		return protocol.Refusal(errOvertaken)
	}
	return Erase{}.apply(d)
}

// StagingSpace belongs to no user. An import keeps a large session there until it is whole.
const StagingSpace = ""

// DropStaged erases a staged session whose import has stopped.
type DropStaged struct{}

func (DropStaged) traits() Traits { return Traits{Alone: true} }

func (DropStaged) apply(d *Decision) protocol.Answer {
	if !d.Record.Exists() || d.Record.Times[store.NeedsCompaction] > d.Now {
		return protocol.Refusal(errOvertaken)
	}
	return Erase{}.apply(d)
}
