package logread

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"math"
	goruntime "runtime"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/budget"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/types"
	"github.com/tidwall/gjson"
)

// Exchanges reads the log backwards, and gives each run as soon as it has reached its start.
// Each run waits for a hold from reserve, and counts against it until the caller is done with it.
func (v View) Exchanges(ctx context.Context, reserve func(context.Context) (*budget.Hold, error)) iter.Seq2[types.Exchange, error] {
	return func(yield func(types.Exchange, error) bool) {
		r := &backReader{View: v, to: v.Next, private: map[string]json.RawMessage{}, privateTo: machine.PrivateName(v.Next)}
		var hold *budget.Hold
		defer func() { hold.Release() }()
		for goOn := true; goOn && r.to > v.State.Floor; {
			hold.Release()
			var exchange types.Exchange
			var err error
			newest := r.to == v.Next
			hold, err = reserve(ctx)
			if err == nil {
				exchange, err = r.previousRun(ctx, hold)
			}
			// Retention may take the older runs meanwhile, but a conversation without its newest is none.
			goOn = (newest || !errors.Is(err, ErrGone)) && yield(exchange, err) && err == nil
		}
	}
}

// eventBytes is about what a decoded event takes beside its contents.
const eventBytes = 512

// backReader reads a log from its end, and holds little more than the run that it is in.
type backReader struct {
	View
	// to is the seq below which it goes on. lines holds events that have been read, up to there or beyond.
	to    int64
	lines []byte
	// private holds the unused private entries from the name privateTo on.
	private   map[string]json.RawMessage
	privateTo string
}

// previousRun gives ErrGone if the kept log holds no further start of a run.
func (r *backReader) previousRun(ctx context.Context, hold *budget.Hold) (types.Exchange, error) {
	events, size, err := r.eventsOfRun(ctx, hold)
	if err != nil {
		return types.Exchange{}, err
	}
	start := events[0]
	if err := r.readPrivate(ctx, start.Seq); err != nil {
		return types.Exchange{}, err
	}
	exchange, first := exchangeOf(events, r.private), machine.PrivateName(start.Seq)
	for _, value := range r.private {
		size += len(value)
	}
	hold.Resize(size)
	if replaced := start.Data.Replaces; replaced != nil {
		r.to, err = r.forgottenFrom(ctx, *replaced, start.Seq)
		first = machine.PrivateName(r.to)
		r.privateTo = min(r.privateTo, first)
	}
	maps.DeleteFunc(r.private, func(name string, _ json.RawMessage) bool { return name >= first })
	if cap(r.lines) > 2*eventlog.FrameBytes {
		r.lines = nil // too much to keep with no hold, so it is read again
	}
	return exchange, err
}

// eventsOfRun reads back to a run.started. It gives the events from there that a model may need, and their size.
func (r *backReader) eventsOfRun(ctx context.Context, hold *budget.Hold) (events []protocol.Event, size int, err error) {
	nodes := map[[2]string]bool{}
	events = make([]protocol.Event, 0, 8) // enough for a run with no call
	for skipping := false; len(events) == 0 || events[len(events)-1].Type != protocol.RunStarted; {
		if len(r.lines) == 0 {
			hold.Resize(budget.ReadBytes + size)
			if err := r.readLines(ctx); err != nil {
				return nil, 0, err
			}
		}
		at := eventlog.LastLine(r.lines)
		line := r.lines[at:]
		r.lines = r.lines[:at]
		event := protocol.Event{Seq: gjson.GetBytes(line, "seq").Int()}
		if event.Seq >= r.to {
			continue
		}
		r.to = event.Seq
		unneeded := !modelsNeed(line, nodes)
		if !unneeded {
			if event, err = eventlog.Decode(line); err != nil {
				return nil, 0, err
			}
			if event.From != nil {
				r.to = *event.From
			}
			size += len(line)
		}
		// Of unneeded events in a row the last keeps its seq, under which a step's private data may be stored.
		if !unneeded || !skipping {
			events, size = append(events, event), size+eventBytes
		}
		skipping = unneeded
	}
	slices.Reverse(events)
	return events, size, nil
}

// modelsNeed is false for the events that can be large and are no part of a conversation.
// nodes holds the name and id of each custom event that came later in the run.
func modelsNeed(line []byte, nodes map[[2]string]bool) bool {
	eventType := gjson.GetBytes(line, "type").Str
	if eventType != protocol.Custom {
		return eventType != protocol.RunQueued && eventType != protocol.PlanUpdated
	}
	node := [2]string{gjson.GetBytes(line, "data.name").Str, gjson.GetBytes(line, "data.id").Str}
	latest := node[1] != "" && !nodes[node]
	nodes[node] = true
	return latest || gjson.GetBytes(line, "data.part").Exists()
}

func (r *backReader) readLines(ctx context.Context) error {
	if r.to <= r.State.Floor {
		return ErrGone
	}
	if err := ctx.Err(); err != nil {
		return err // a local store does not look
	}
	goruntime.Gosched() // on one core, the committer may be waiting
	_, lines, err := r.readBack(ctx, r.State.Floor, r.to)
	r.lines = eventlog.AppendRanges(nil, lines)
	return err
}

// readPrivate reads the private entries from seq from on, and those before it that come in the same read.
func (r *backReader) readPrivate(ctx context.Context, from int64) error {
	for r.privateTo > machine.PrivateName(from) {
		page, rest, err := r.entryPage(ctx, store.EntryRange{From: machine.PrivateName(r.State.Floor), To: r.privateTo, Reverse: true})
		if err != nil {
			return err
		}
		for _, e := range page {
			r.private[e.Name] = e.Value
		}
		r.privateTo = rest.To
	}
	return nil
}

// forgottenFrom gives the first seq that is forgotten with the events from seq from
// up to to. It is lower than from if a run among them had itself replaced earlier ones.
func (v View) forgottenFrom(ctx context.Context, from, to int64) (int64, error) {
	for from < to {
		starts, err := v.Entries(ctx, store.EntryRange{From: machine.StartName(from), To: machine.StartName(to), Limit: math.MaxInt32})
		if err != nil {
			return 0, err
		}
		to = from
		for _, e := range starts {
			if replaces := gjson.GetBytes(e.Value, "replaces"); replaces.Type == gjson.Number {
				from = min(from, replaces.Int())
			}
		}
	}
	return from, nil
}
