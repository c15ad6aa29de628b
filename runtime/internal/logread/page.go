package logread

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
)

// Page answers a history query.
func (v View) Page(ctx context.Context, q protocol.HistoryQuery) (protocol.Answer, error) {
	to := v.Next
	if q.Before != nil {
		to = min(to, *q.Before)
	}
	from, err := v.startBefore(ctx, to, cmp.Or(q.Limit, protocol.HistoryRuns))
	if err != nil {
		return protocol.Answer{}, err
	}
	events := []json.RawMessage{} // newest first
	size, full := 0, false
	for to > from && !full {
		var lines []byte
		if to, lines, err = v.readBack(ctx, from, to); err != nil {
			return protocol.Answer{}, err
		}
		if q.Compact {
			lines = eventlog.AppendRanges(nil, lines)
		}
		for len(lines) > 0 {
			at := eventlog.LastLine(lines)
			size += len(lines) - at
			full = size > eventlog.FrameBytes && len(events) > 0
			if full {
				break
			}
			// A copy, or the page would keep alive all that was read with it.
			events, lines = append(events, bytes.Clone(lines[at:len(lines)-1])), lines[:at]
		}
	}
	slices.Reverse(events)
	return protocol.Answer{Type: "ack", Events: events, HasMore: new(full || from > v.State.Floor)}, nil
}
