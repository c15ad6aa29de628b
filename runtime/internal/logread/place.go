package logread

import (
	"context"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Place gives the seq at which a resume goes on, and the reason if that is not where it asked to.
func (v View) Place(ctx context.Context, q protocol.ResumeQuery) (next int64, reason string, err error) {
	floor := v.State.Floor
	if q.After != nil && *q.After >= 0 {
		reason, err = v.Check(ctx, *q.After, q.AfterTime)
		if reason == "" || err != nil {
			return *q.After + 1, "", err
		}
	}
	next = floor
	if q.Window > 0 {
		if next, err = v.startBefore(ctx, v.Next, q.Window); err == nil {
			next, err = v.KeepQueued(ctx, next)
		}
	}
	switch {
	case reason != "":
	case next > floor:
		reason = protocol.ResetWindow
	case next > 0:
		reason = protocol.ResetTrimmed
	}
	return next, reason, err
}

// Check gives the reason why a reader who has seen up to after cannot go on from there, or "".
func (v View) Check(ctx context.Context, after int64, afterTime *int64) (string, error) {
	switch {
	case after >= v.Next:
		return protocol.ResetDiverged, nil
	case after < v.State.Floor-1:
		return protocol.ResetTrimmed, nil
	case afterTime == nil:
		return "", nil
	}
	logged := v.State.FloorTime
	var err error
	if after >= v.State.Floor {
		logged, err = v.TimeOf(ctx, after)
	}
	if err == nil && logged != *afterTime {
		return protocol.ResetDiverged, nil
	}
	return "", err
}

// startBefore gives the seq of the nth last run.started below before, or the floor if there are fewer.
func (v View) startBefore(ctx context.Context, before int64, n int) (int64, error) {
	if before <= v.State.Floor {
		return v.State.Floor, nil
	}
	starts, err := v.Entries(ctx, store.EntryRange{From: machine.StartName(v.State.Floor), To: machine.StartName(before), Limit: n, Reverse: true})
	if err != nil || len(starts) < n {
		return v.State.Floor, err
	}
	return starts[n-1].Seq, nil
}

// KeepQueued moves a cut back to an earlier run.started, if it must to keep each prompt that is still queued.
func (v View) KeepQueued(ctx context.Context, cut int64) (int64, error) {
	oldest := cut
	for _, q := range v.State.Queue {
		oldest = min(oldest, q.Seq)
	}
	if oldest == cut {
		return cut, nil
	}
	return v.startBefore(ctx, oldest, 1)
}
