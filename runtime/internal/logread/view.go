package logread

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/tidwall/gjson"
)

const (
	// ReadBytes bounds one read of stored blocks or entries.
	ReadBytes = 64 << 10
	// StoreTimeout turns a shared store's silence into "unavailable".
	StoreTimeout = 5 * time.Second
	// RetryAfter is the pause before the store is asked again.
	RetryAfter = 200 * time.Millisecond
)

// ErrGone says that events were trimmed, deleted or lost in a failover after a view of them was taken.
var ErrGone = errors.New("the events are no longer kept")

// View reads one session's stored log, as far as it went at one commit.
type View struct {
	Reader store.Reader
	Key    store.Key
	Log    store.LogID
	Next   int64
	State  *machine.State
	// Time is that of the last event. With Verify, each read of blocks checks that the store still has that event.
	Time   int64
	Verify bool
	// Tail is what Recent has of the log. Without it, all comes from the store.
	Recent *eventlog.Recent
	Tail   eventlog.Tail
	// Retry makes each read wait for a store that is away, for as long as the context lasts.
	Retry bool
}

// ask makes one call to the store.
func ask[T any](ctx context.Context, v View, call func(context.Context) (T, error)) (T, error) {
	for {
		limited, cancel := context.WithTimeout(ctx, StoreTimeout)
		result, err := call(limited)
		cancel()
		if err == nil || !v.Retry || errors.Is(err, store.ErrDamaged) {
			return result, err
		}
		select {
		case <-ctx.Done():
			return result, ctx.Err()
		case <-time.After(RetryAfter):
		}
	}
}

// Blocks reads a span of the view's log.
func (v View) Blocks(ctx context.Context, span store.Span) ([]store.Block, error) {
	span.Log = v.Log
	spans := []store.Span{span}
	if v.Verify {
		spans = append(spans, store.Span{Log: v.Log, From: v.Next - 1, To: v.Next - 1})
	}
	lists, err := ask(ctx, v, func(ctx context.Context) ([][]store.Block, error) { return v.Reader.Blocks(ctx, spans) })
	if err != nil {
		return nil, err
	}
	if v.Verify && !v.Head().In(lists[1]) {
		record, err := v.record(ctx)
		if err != nil {
			return nil, err
		}
		if HeadOf(&record) != v.Head() { // else the block is damaged, which matters only to those who read it
			return nil, ErrGone
		}
	}
	return lists[0], nil
}

func (v View) record(ctx context.Context) (store.Record, error) {
	records, err := ask(ctx, v, func(ctx context.Context) ([]store.Record, error) { return v.Reader.Records(ctx, []store.Key{v.Key}) })
	if err != nil {
		return store.Record{}, err
	}
	return records[0], nil
}

// ReadRecent is like Read, but gives nil if the first of those events is not in memory, or has more than most bytes.
func (v View) ReadRecent(buf []byte, from, to int64, most int) []byte {
	if v.Recent == nil {
		return nil
	}
	return v.Recent.Read(buf, v.Tail, from, to, most)
}

// Read appends the events from seq from on and below to: at least one, and about a frame's worth at most.
func (v View) Read(ctx context.Context, buf []byte, from, to int64) ([]byte, error) {
	if events := v.ReadRecent(buf, from, to, math.MaxInt); events != nil {
		return events, nil
	}
	blocks, err := v.Blocks(ctx, store.Span{From: from, To: to - 1, MaxBytes: ReadBytes})
	if err != nil {
		return nil, err
	}
	events, err := eventlog.JoinBlocks(buf, blocks, from, to)
	if err == nil && len(events) == len(buf) {
		err = v.explainHole(ctx, from)
	}
	return events, err
}

// readBack is like Read, but gives the newest of those events, and the seq of the first that it gives.
func (v View) readBack(ctx context.Context, from, to int64) (int64, []byte, error) {
	blocks, err := v.Blocks(ctx, store.Span{From: from, To: to - 1, MaxBytes: ReadBytes, Reverse: true})
	if err != nil {
		return 0, nil, err
	}
	var parts [][]byte
	size := 0
	for _, b := range blocks {
		if b.Last < to-1 || b.First >= to || size >= ReadBytes {
			break
		}
		part, err := eventlog.Clip(b, from, to)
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

// Event reads the event at seq.
func (v View) Event(ctx context.Context, seq int64) (protocol.Event, error) {
	line, err := v.Read(ctx, nil, seq, seq+1)
	if err != nil {
		return protocol.Event{}, err
	}
	return eventlog.Decode(line)
}

// TimeOf reads the time of the event at seq.
func (v View) TimeOf(ctx context.Context, seq int64) (int64, error) {
	line, err := v.Read(ctx, nil, seq, seq+1)
	return gjson.GetBytes(line, "time").Int(), err
}

// TitleAt gives the title that a log would have if it began at seq, where a prompt is queued or starts.
func (v View) TitleAt(ctx context.Context, seq int64) (string, error) {
	event, err := v.Event(ctx, seq)
	if err == nil && event.Type == protocol.RunStarted {
		event, err = v.Event(ctx, seq+1)
	}
	if err == nil && event.Type == protocol.MessageStarted { // written in, with no prompt
		event, err = v.Event(ctx, seq+2)
	}
	if event.Type == protocol.FileEvent {
		event.Data.Files = []protocol.File{event.Data.File()}
	}
	return machine.TitleOfMessage(event.Data.Text, event.Data.Files), err
}

// explainHole tells why the store has no event at seq: ErrGone, or damage.
func (v View) explainHole(ctx context.Context, seq int64) error {
	record, err := v.record(ctx)
	if err != nil {
		return err
	}
	st, err := machine.DecodeState(&record)
	if err != nil {
		return err
	}
	if record.Log != v.Log || seq < st.Floor {
		return ErrGone
	}
	return fmt.Errorf("%w: seq %d is missing", store.ErrDamaged, seq)
}
