package archive

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/internal/transact"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// exportPage bounds the records of one read.
const exportPage = 256

// Export writes sessions as JSON Lines.
func Export(ctx context.Context, db store.Store, w io.Writer, only store.Key) (Transfer, error) {
	return new(exporter).export(ctx, db, w, only)
}

// ExportForUser is like [Export], but leaves out what users never see.
func ExportForUser(ctx context.Context, db store.Store, w io.Writer, only store.Key) (Transfer, error) {
	return (&exporter{forUser: true}).export(ctx, db, w, only)
}

// standInThread takes a thread's place in an export for a user. It does not lead back to the thread.
func standInThread(thread string) string {
	sum := sha256.Sum256([]byte(thread))
	return hex.EncodeToString(sum[:16])
}

func (e *exporter) export(ctx context.Context, db store.Store, w io.Writer, only store.Key) (Transfer, error) {
	e.out = bufio.NewWriterSize(w, 64<<10)
	err := db.Snapshot(ctx, func(reader store.Reader) error {
		e.reader = reader
		return e.all(ctx, only)
	})
	return e.Transfer, err
}

type exporter struct {
	Transfer
	forUser bool
	reader  store.Reader
	// out keeps its first error, which each write of events and the last flush return.
	out *bufio.Writer
}

func (e *exporter) mark(m marker) {
	_, _ = e.out.Write(append(protocol.AppendJSON(e.out.AvailableBuffer(), &m), '\n'))
}

func (e *exporter) all(ctx context.Context, only store.Key) error {
	e.mark(marker{Kind: lineExport, Format: store.Format})
	for after, more := (store.Key{Space: only.Space}), true; more; {
		page, err := e.page(ctx, only, after)
		if err != nil {
			return err
		}
		more = len(page) == exportPage
		for _, l := range page {
			after = l.Key
			if only.Space != "" && l.Key.Space != only.Space {
				more = false
			} else if l.Key.Space != machine.StagingSpace {
				if err := e.session(ctx, l); err != nil {
					return fmt.Errorf("%s: %w", describe(l.Key), err)
				}
			}
		}
	}
	switch count := e.Sessions + e.Failed; {
	case count == 0 && only.ID != "":
		return fmt.Errorf("there is no %s", describe(only))
	case count == 0 && only.Space != "":
		return fmt.Errorf("there is no session in space %q", only.Space)
	default:
		e.mark(marker{Kind: lineExportEnd, Sessions: &count})
		return e.out.Flush()
	}
}

func (e *exporter) page(ctx context.Context, only, after store.Key) ([]store.Listed, error) {
	if only.ID == "" {
		return e.reader.All(ctx, after, exportPage)
	}
	records, err := e.reader.Records(ctx, []store.Key{only})
	if err != nil || !records[0].Exists() {
		return nil, err
	}
	return []store.Listed{{Key: only, Record: records[0]}}, nil
}

func (e *exporter) session(ctx context.Context, l store.Listed) error {
	if !utf8.ValidString(l.Key.Space) {
		return errors.New("JSON cannot hold the name of its space, which is not UTF-8")
	}
	end := interruption(l)
	s, err := logread.NewSnapshot(e.reader, l)
	if err == nil && onlyHalfUploads(s) {
		return nil
	}
	if err == nil && (!l.Record.Exists() || s.State.Status() != "idle") {
		// All does not say whether a record is damaged, or is behind a last block that is.
		_, err = e.reader.Records(ctx, []store.Key{l.Key})
	}
	if err == nil && s.State.Status() != "idle" {
		if err = transact.Decide(ctx, dryRunTx{s.View}, &machine.Env{InCopy: true}, []*transact.Job{end}); err == nil {
			err = end.Err
		}
	}
	head := marker{Kind: lineSession, Space: l.Key.Space, SessionID: l.Key.ID, UpdatedAt: end.Record.Updated, Head: new(end.Record.Next - 1)}
	if st := s.State; st != nil {
		head.Title, head.Renamed, head.Thread, head.Floor, head.FloorTime = st.Title, st.Renamed, st.Thread, st.Floor, st.FloorTime
		head.ThreadNumber, head.Metadata, head.Unlisted = st.ThreadNumber, st.Metadata, st.Unlisted
		head.Origin, head.IDBase = st.Origin, st.IDBase
		if e.forUser {
			head.Thread = standInThread(st.Thread)
		}
	}
	e.mark(head)
	var entries, files int64
	if err == nil {
		err = e.events(ctx, s, end.Events)
	}
	if err == nil {
		entries, err = e.entries(ctx, s, &end.Decision)
	}
	if err == nil {
		files, err = e.files(ctx, s)
	}
	if errors.Is(err, store.ErrDamaged) {
		e.leaveOut(l.Key, err)
		e.mark(marker{Kind: lineSessionEnd, Damaged: true})
		return nil
	} else if err != nil {
		return err
	}
	e.mark(marker{Kind: lineSessionEnd, Entries: &entries, Files: files})
	e.Sessions++
	e.Events += end.Record.Next - head.Floor
	e.Interrupted += int64(len(end.Ended))
	return nil
}

// onlyHalfUploads reports whether a session was made for uploads of which none is whole. An export
// has nothing of those, and without them nothing would ever list its copy, or remove it.
func onlyHalfUploads(s logread.Snapshot) bool {
	return s.State.Unlisted && s.Next == 0 && !slices.ContainsFunc(s.State.Uploads, func(u machine.Upload) bool { return u.FileID != "" })
}

// events writes the stored events, and then the endings.
func (e *exporter) events(ctx context.Context, s logread.Snapshot, endings []byte) error {
	for seq := s.State.Floor; seq < s.Next; {
		events, err := s.Read(ctx, nil, seq, s.Next)
		if err == nil {
			_, err = e.out.Write(events)
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		seq += eventlog.CountLines(events)
	}
	_, err := e.out.Write(endings)
	return err
}

// entries writes the entries as the endings leave them. Those change or remove entries, and add none.
func (e *exporter) entries(ctx context.Context, s logread.Snapshot, endings *machine.Decision) (n int64, err error) {
	for entry, err := range s.EachEntry(ctx, "", store.BulkPrefix) {
		if err != nil {
			return n, err
		}
		if i := endings.EntryIndex(entry.Name); i >= 0 {
			entry = endings.Entries[i]
		}
		if entry.Value == nil || !e.wants(entry.Name) {
			continue
		}
		if !json.Valid(entry.Value) {
			return n, fmt.Errorf("%w: entry %s is not JSON", store.ErrDamaged, entry.Name)
		}
		e.mark(marker{Kind: lineEntry, Name: entry.Name, Seq: &entry.Seq, Value: entry.Value})
		n++
	}
	return n, nil
}

// wants reports whether an entry belongs in this export. An import finds the starts in the events, and has no active run.
func (e *exporter) wants(name string) bool {
	kind, _, _ := strings.Cut(name, "/")
	if e.forUser {
		return kind == "run" || kind == "approval"
	}
	return kind != "start" && kind != machine.FileKind && kind != machine.ResultKind
}
