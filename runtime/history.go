package runtime

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
)

// History answers a history frame: the events below Before, back through Limit
// runs, or the newest of them that fit in a frame.
func (rt *Runtime) History(ctx context.Context, key Key, f *protocol.Frame) protocol.Answer {
	var answer protocol.Answer
	if refused := rt.withView(ctx, key, func(view logView) (err error) {
		answer, err = view.page(ctx, f)
		return err
	}); refused != nil {
		return protocol.Refusal(refused)
	}
	return answer
}

func (v logView) page(ctx context.Context, f *protocol.Frame) (protocol.Answer, error) {
	to := v.next
	if f.Before != nil {
		to = min(to, *f.Before)
	}
	from, err := v.startBefore(ctx, to, cmp.Or(f.Limit, protocol.HistoryRuns))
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
		if f.Compact {
			lines = protocol.AppendRanges(nil, lines)
		}
		for len(lines) > 0 {
			at := lastLine(lines)
			size += len(lines) - at
			if full = size > frameBytes && len(events) > 0; full {
				break
			}
			events, lines = append(events, bytes.TrimSuffix(lines[at:], newline)), lines[:at]
		}
	}
	slices.Reverse(events)
	return protocol.Answer{Type: "ack", Events: events, HasMore: new(full || from > v.state.Floor)}, nil
}
