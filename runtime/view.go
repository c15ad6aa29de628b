package runtime

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/tidwall/gjson"
)

// errGone says that events were trimmed or deleted after a view of them was taken.
var errGone = errors.New("the events are no longer kept")

// logView reads one session's stored log, as far as it went at one commit.
type logView struct {
	reader Reader
	key    Key
	log    LogID
	next   int64
	state  *state
	// tail is what recent has of the log. Without it, all comes from the store.
	recent *recent
	tail   tail
	// patient waits for a store that is away, for as long as the context lasts.
	patient bool
}

// ask makes one call to the store.
func ask[T any](ctx context.Context, v logView, call func(context.Context) (T, error)) (T, error) {
	for {
		limited, cancel := context.WithTimeout(ctx, storeTimeout)
		result, err := call(limited)
		cancel()
		if err == nil || !v.patient || errors.Is(err, ErrDamaged) {
			return result, err
		}
		select {
		case <-ctx.Done():
			return result, ctx.Err()
		case <-time.After(retryAfter):
		}
	}
}

func (v logView) blocks(ctx context.Context, span Span) ([]Block, error) {
	span.Log = v.log
	lists, err := ask(ctx, v, func(ctx context.Context) ([][]Block, error) { return v.reader.Blocks(ctx, []Span{span}) })
	if err != nil {
		return nil, err
	}
	return lists[0], nil
}

func (v logView) entries(ctx context.Context, r EntryRange) ([]Entry, error) {
	r.Log = v.log
	return ask(ctx, v, func(ctx context.Context) ([]Entry, error) { return v.reader.Entries(ctx, r) })
}

// read appends the events from seq from on and below to: at least one, and about a frame's worth at most.
func (v logView) read(ctx context.Context, buf []byte, from, to int64) ([]byte, error) {
	if v.recent != nil {
		if events := v.recent.read(buf, v.tail, from, to); events != nil {
			return events, nil
		}
	}
	blocks, err := v.blocks(ctx, Span{From: from, To: to - 1, MaxBytes: readBytes})
	if err != nil {
		return nil, err
	}
	events, err := joinBlocks(buf, blocks, from, to)
	if err == nil && len(events) == len(buf) {
		err = v.explainHole(ctx, from)
	}
	return events, err
}

// joinBlocks appends what blocks hold of the events from seq from on and below to,
// up to a hole or damage. Damage is an error only if nothing comes before it.
func joinBlocks(buf []byte, blocks []Block, from, to int64) ([]byte, error) {
	start := len(buf)
	for _, b := range blocks {
		if b.First > from || b.Last < from || len(buf)-start >= blockBytes/2 {
			break
		}
		part, err := clip(b, from, to)
		if err != nil && len(buf) == start {
			return nil, err
		} else if err != nil {
			break
		}
		buf, from = append(buf, part...), b.Last+1
	}
	return buf, nil
}

// readBack is like read, but gives the newest of those events, and the seq of the first that it gives.
func (v logView) readBack(ctx context.Context, from, to int64) (int64, []byte, error) {
	blocks, err := v.blocks(ctx, Span{From: from, To: to - 1, MaxBytes: readBytes, Reverse: true})
	if err != nil {
		return 0, nil, err
	}
	var parts [][]byte
	size := 0
	for _, b := range blocks {
		if b.Last < to-1 || b.First >= to || size >= readBytes {
			break
		}
		part, err := clip(b, from, to)
		if err != nil && parts == nil {
			return 0, nil, err
		} else if err != nil {
			break
		}
		parts, size, to = append(parts, part), size+len(part), max(b.First, from)
	}
	if parts == nil {
		return 0, nil, v.explainHole(ctx, to-1)
	}
	slices.Reverse(parts)
	return to, bytes.Join(parts, nil), nil
}

// clip gives a block's events from seq from on and below to.
func clip(b Block, from, to int64) ([]byte, error) {
	events, err := unpack(b)
	if err != nil {
		return nil, err
	}
	return clipLines(events, b.First, b.Last+1, from, to), nil
}

// event reads the event at seq.
func (v logView) event(ctx context.Context, seq int64) (protocol.Event, error) {
	line, err := v.read(ctx, nil, seq, seq+1)
	if err != nil {
		return protocol.Event{}, err
	}
	return decodeStored(line)
}

// timeOf reads the time of the event at seq.
func (v logView) timeOf(ctx context.Context, seq int64) (int64, error) {
	line, err := v.read(ctx, nil, seq, seq+1)
	return gjson.GetBytes(line, "time").Int(), err
}

func decodeStored(line []byte) (protocol.Event, error) {
	event, err := protocol.DecodeEvent(line)
	if err != nil {
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return event, err
}

// explainHole tells why the store has no event at seq: errGone, or damage.
func (v logView) explainHole(ctx context.Context, seq int64) error {
	records, err := ask(ctx, v, func(ctx context.Context) ([]Record, error) { return v.reader.Records(ctx, []Key{v.key}) })
	if err != nil {
		return err
	}
	st, err := decodeState(&records[0])
	if err != nil {
		return err
	}
	if records[0].Log != v.log || seq < st.Floor {
		return errGone
	}
	return fmt.Errorf("%w: seq %d is missing", ErrDamaged, seq)
}

// startBefore gives the seq of the nth last run.started below before, or the floor if there are fewer.
func (v logView) startBefore(ctx context.Context, before int64, n int) (int64, error) {
	if before <= v.state.Floor {
		return v.state.Floor, nil
	}
	starts, err := v.entries(ctx, EntryRange{From: startName(v.state.Floor), To: startName(before), Limit: n, Reverse: true})
	if err != nil || len(starts) < n {
		return v.state.Floor, err
	}
	return starts[n-1].Seq, nil
}

// keepQueued moves a cut back to an earlier run.started, if it must to keep each prompt that is still queued.
func (v logView) keepQueued(ctx context.Context, cut int64) (int64, error) {
	oldest := cut
	for _, q := range v.state.Queue {
		oldest = min(oldest, q.Seq)
	}
	if oldest == cut {
		return cut, nil
	}
	return v.startBefore(ctx, oldest, 1)
}
