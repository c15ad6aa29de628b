package logread

import (
	"context"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
)

// Stretch is the events from seq From, a run.started, on and below To.
type Stretch struct{ From, To int64 }

// Path gives the kept runs of the conversation as it was when one run had ended, oldest first. Events
// of queued prompts may lie among them. If there is no such run, the error is a [*protocol.Error].
func (v View) Path(ctx context.Context, at protocol.ForkPoint) ([]Stretch, error) {
	before, err := v.startsBelow(ctx, at)
	if err != nil {
		return nil, err
	}
	var path []Stretch
	newest := int64(-1)
	for entry, err := range v.EachEntry(ctx, machine.StartName(v.State.Floor), machine.StartName(v.Next)) {
		if err != nil {
			return nil, err
		}
		if n := len(path); n > 0 {
			path[n-1].To = entry.Seq
		}
		if entry.Seq >= before {
			break
		}
		var start machine.StartEntry
		if err := machine.DecodeEntry(entry.Name, entry.Value, &start); err != nil {
			return nil, err
		}
		for start.Replaces != nil && len(path) > 0 && path[len(path)-1].From >= *start.Replaces {
			path = path[:len(path)-1]
		}
		path, newest = append(path, Stretch{entry.Seq, v.Next}), entry.Seq
	}
	switch r := v.State.Run; {
	case len(path) == 0:
		return nil, protocol.Errorf(protocol.NotFound, "session %s keeps no run to fork at", v.Key.ID)
	case r != nil && r.Seq == newest:
		return nil, errUnfinished(r.ID)
	}
	return joined(path), nil
}

func errUnfinished(runID string) error {
	return protocol.Errorf(protocol.Busy, "run %s has not ended; fork at an earlier one, or once it has", runID)
}

// startsBelow gives a seq below which the run that at names is the last to start.
func (v View) startsBelow(ctx context.Context, at protocol.ForkPoint) (int64, error) {
	switch {
	case v.Next == 0:
		return 0, protocol.Errorf(protocol.NotFound, "there is no session %s with a run to fork at", v.Key.ID)
	case at.Before > 0:
		return at.Before, nil
	case at.RunID == "":
		return v.Next, nil
	}
	value, err := v.Entry(ctx, machine.RunName(at.RunID))
	var run machine.RunEntry
	if value != nil {
		err = machine.DecodeEntry(machine.RunName(at.RunID), value, &run)
	}
	switch {
	case err != nil:
		return 0, err
	case v.State.Queued(at.RunID) || run.Started != nil && *run.Started >= v.Next: // an entry may be newer than the view
		return 0, errUnfinished(at.RunID)
	case run.Started == nil:
		return 0, protocol.Errorf(protocol.NotFound, "runId names %s, which is no run that started in this session", at.RunID)
	}
	return *run.Started + 1, nil
}

// joined makes one of stretches that touch, so that many short runs take few reads.
func joined(path []Stretch) []Stretch {
	whole := slices.Clone(path[:1])
	for _, s := range path[1:] {
		if last := &whole[len(whole)-1]; last.To == s.From {
			last.To = s.To
		} else {
			whole = append(whole, s)
		}
	}
	return whole
}
