package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	goruntime "runtime"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/tidwall/gjson"
)

// Fork writes the runs that lead up to one as the session newID, unless that exists. It is for
// the runtime, which must hold back that session's commits meanwhile.
//
// The fork's events are numbered afresh, and keep their ids. Usage is left out, since it was
// billed, and so is all that concerns the queue or runs that were replaced.
// takeRoom may refuse the files that those runs name, before any is copied.
func Fork(ctx context.Context, db store.Store, from logread.View, newID string, at protocol.ForkPoint, takeRoom func(ctx context.Context, fileBytes int64) error) error {
	from.Recent = nil // only the store can tell that the original was not deleted halfway
	path, err := from.Path(ctx, at)
	if err != nil {
		return err
	}
	title, err := forkTitle(ctx, from, path[0].From)
	if err != nil {
		return err
	}
	metadata := maps.Clone(from.State.Metadata)
	maps.DeleteFunc(metadata, func(key, _ string) bool { return strings.HasPrefix(key, protocol.AdminPrefix) })
	session := newImportedSession(store.Key{Space: from.Key.Space, ID: newID}, machine.State{
		Title: title, Renamed: from.State.Renamed, Metadata: metadata,
		Origin: machine.Origin{SessionID: from.Key.ID, ForkPoint: at},
	})
	session.state.Thread = machine.ThreadOf(session.record.Log)
	f := forker{from: from, writer: importWriter{store: db}, named: map[string]int64{}, takeRoom: takeRoom}
	f.to = &sessionParser{importedSession: session, packer: &eventlog.Packer{}, queued: map[string]bool{}}
	if err = f.copy(ctx, path); err != nil {
		f.writer.discard(context.WithoutCancel(ctx), session)
	}
	return err
}

// forkTitle gives the title of a fork that begins at seq. Unless a user has set it, it is that of the
// fork's own first prompt, since only then does retention remove it with that text.
func forkTitle(ctx context.Context, from logread.View, seq int64) (string, error) {
	st := from.State
	if st.Renamed {
		return st.Title, nil
	}
	// Format 1 has no Renamed. There, a title that differs from the prompt's is a user's.
	if first, err := from.TitleAt(ctx, st.Floor); err != nil || first != st.Title {
		return st.Title, err
	}
	return from.TitleAt(ctx, seq)
}

type forker struct {
	from   logread.View
	to     *sessionParser
	writer importWriter
	// moves has the original's seqs that were read, in order, in stretches that move alike.
	moves []move
	line  []byte
	// named holds the id of each file that was met, with the new seq of the last event that names it.
	named    map[string]int64
	takeRoom func(ctx context.Context, fileBytes int64) error
}

// move says that the seqs from first to last have become those from to on. If they were
// left out, to is the event before them, which takes the private data of a step that ended there.
type move struct {
	first, last, to int64
	leftOut         bool
}

func (f *forker) copy(ctx context.Context, path []logread.Stretch) error {
	for _, stretch := range path {
		if err := f.copyEvents(ctx, stretch); err != nil {
			return err
		}
	}
	if err := f.copyEntries(ctx); err != nil {
		return err
	}
	if err := f.copyFiles(ctx); err != nil {
		return err
	}
	// Entries that a delete or retention took while they were read would be missed silently.
	if _, err := f.from.TimeOf(ctx, path[0].From); err != nil {
		return err
	}
	s := f.to
	s.finishBlock()
	s.record.Next, s.record.Updated, s.state.Packed = s.next, time.Now().UnixMilli(), s.next
	s.state.IDBase = max(f.from.State.IDBase+path[len(path)-1].To-s.next, 0)
	if err := f.writer.finish(ctx, s.importedSession); err != nil {
		return err
	}
	return f.writer.flush(ctx)
}

func (f *forker) copyEvents(ctx context.Context, stretch logread.Stretch) error {
	var lines []byte
	for seq := stretch.From; seq < stretch.To; {
		var err error
		lines, err = f.from.Read(ctx, lines[:0], seq, stretch.To)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		for line := range bytes.Lines(lines) {
			if err := f.copyEvent(seq, line[:len(line)-1]); err != nil {
				return fmt.Errorf("%w: seq %d: %w", store.ErrDamaged, seq, err)
			}
			seq++
		}
		if err := f.writer.stage(ctx, f.to.importedSession); err != nil {
			return err
		}
		goruntime.Gosched() // on one core, the committer may be waiting
	}
	return nil
}

func (f *forker) copyEvent(seq int64, line []byte) error {
	// A stored line begins with its sessionId and its seq.
	at := bytes.Index(line, []byte(`,"time":`))
	if at < 0 {
		return errors.New("the event has no time")
	}
	rest := line[at:]
	e := protocol.Event{Time: gjson.GetBytes(line, "time").Int(), Type: gjson.GetBytes(line, "type").Str}
	if !strings.HasPrefix(e.Type, "run.") && e.Type != protocol.MessageUser && e.Type != protocol.FileEvent {
		f.line = append(append(append(f.line[:0], `{"sessionId":"`...), f.to.key.ID...), `","seq":`...)
		f.line = append(strconv.AppendInt(f.line, f.to.next, 10), rest...)
		f.moved(seq, f.to.next, false)
		e.Seq = f.to.next
		return f.to.add(&e, f.line)
	}
	e, err := protocol.DecodeEvent(line)
	switch d := &e.Data; {
	case err != nil:
		return err
	case e.Type == protocol.RunStarted:
		d.Replaces = nil
	case e.Type == protocol.RunUsage || d.RunID != f.to.active:
		f.moved(seq, f.to.next-1, true)
		return nil
	case d.Joined != "": // a prompt joins from the queue
		if err := f.put(protocol.Event{Time: e.Time, Type: protocol.RunQueued, Data: protocol.Data{RunID: d.Joined, Text: d.Text, Files: d.Files, Metadata: d.Metadata}}); err != nil {
			return err
		}
	}
	f.moved(seq, f.to.next, false)
	return f.put(e)
}

func (f *forker) put(e protocol.Event) error {
	e.SessionID, e.Seq = f.to.key.ID, f.to.next
	for _, id := range e.Data.FileIDs() {
		f.named[id] = e.Seq
	}
	f.line = protocol.AppendJSON(f.line[:0], &e)
	return f.to.add(&e, f.line)
}

func (f *forker) moved(seq, to int64, leftOut bool) {
	if n := len(f.moves); n > 0 && !leftOut {
		if m := &f.moves[n-1]; !m.leftOut && m.last+1 == seq && m.to+seq-m.first == to {
			m.last = seq
			return
		}
	}
	f.moves = append(f.moves, move{first: seq, last: seq, to: to, leftOut: leftOut})
}

// copyEntries copies those of the copied events, under their new seqs.
func (f *forker) copyEntries(ctx context.Context) error {
	for _, kind := range []string{"approval", "private", "run"} {
		for entry, err := range f.from.EachEntry(ctx, kind+"/", kind+"0") {
			if err == nil {
				err = f.copyEntry(kind, entry)
			}
			if err == nil {
				err = f.writer.stage(ctx, f.to.importedSession)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *forker) copyEntry(kind string, entry store.Entry) error {
	i := sort.Search(len(f.moves), func(i int) bool { return f.moves[i].last >= entry.Seq })
	ofStep := entry.Name == machine.StepPrivateName(entry.Seq)
	if i == len(f.moves) || f.moves[i].first > entry.Seq || f.moves[i].leftOut && !ofStep {
		return nil
	}
	entry.Seq += f.moves[i].to - f.moves[i].first
	switch {
	case ofStep:
		entry.Name = machine.StepPrivateName(entry.Seq)
	case kind == "private":
		entry.Name = machine.PrivateName(entry.Seq)
	case kind == "run":
		var run machine.RunEntry
		if err := decodeExactly(entry.Value, &run); err != nil {
			return fmt.Errorf("%w: entry %s: %w", store.ErrDamaged, entry.Name, err)
		}
		if run.Seq = entry.Seq; run.Started != nil {
			run.Started = &run.Seq
		}
		entry.Value = protocol.AppendJSON(nil, run)
	}
	// Two steps that logged nothing but usage between their ends come to one name, and the later stands.
	if n := len(f.to.entries); n > 0 && f.to.entries[n-1].Name == entry.Name {
		f.to.entries = f.to.entries[:n-1]
	}
	f.to.put(entry)
	return nil
}
