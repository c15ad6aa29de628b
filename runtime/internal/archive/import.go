package archive

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Import adds the sessions of an [Export] to a store.
func Import(ctx context.Context, db store.Store, r io.Reader) (Transfer, error) {
	im := &importer{importWriter: importWriter{store: db}}
	err := im.read(ctx, r)
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), importPatience)
	defer cancel()
	if im.session != nil {
		im.discard(last, im.session.importedSession)
	}
	if flushErr := im.flush(last); err == nil {
		err = flushErr
	}
	return im.Transfer, err
}

// importer follows the lines of an export.
type importer struct {
	importWriter
	packer eventlog.Packer
	// began says that an export's first line has been read, and open that its last has not.
	began, open bool
	// sessions counts those of the open export, and session is the one being read.
	sessions int64
	session  *sessionParser
}

func (im *importer) read(ctx context.Context, r io.Reader) error {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(make([]byte, 64<<10), eventlog.MaxUnpacked)
	n := 0
	for lines.Scan() {
		n++
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF"))) // each of several files may have a mark
		if err := errors.Join(ctx.Err(), lines.Err()); err != nil {
			return fmt.Errorf("line %d: %w", n, err)
		}
		if len(line) == 0 {
			continue
		}
		if err := im.line(ctx, line); err != nil {
			return fmt.Errorf("line %d: %w", n, err)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("line %d: it is longer than %d MiB", n+1, eventlog.MaxUnpacked>>20)
	case err != nil:
		return fmt.Errorf("line %d: %w", n+1, err)
	case !im.began:
		return errors.New("line 1: the file is empty")
	case im.open:
		return fmt.Errorf("line %d: the file is cut short after this line; copy or export it again", n)
	}
	return nil
}

func (im *importer) line(ctx context.Context, line []byte) error {
	if !im.open {
		return im.begin(line)
	}
	if !utf8.Valid(line) {
		return errors.New("it is not UTF-8, or is cut short; save the file as UTF-8")
	}
	var m marker
	if bytes.Contains(line, []byte(`"holdfast"`)) {
		var kind struct{ Holdfast string }
		if err := json.Unmarshal(line, &kind); err != nil || kind.Holdfast != "" {
			if err := decodeExactly(line, &m); err != nil {
				return err
			}
		}
	}
	s := im.session
	var err error
	switch {
	case m.Kind == lineSession && s == nil:
		im.sessions++
		im.session, err = newSessionParser(&m, &im.packer)
		return err
	case m.Kind == lineExportEnd && s == nil:
		im.open = false
		if m.Sessions == nil || *m.Sessions != im.sessions {
			return fmt.Errorf("the export does not end after %d sessions, so one is missing or was added", im.sessions)
		}
		return nil
	case s == nil:
		return errors.New(`expected a "session" line or "export.end"; a line is missing before this one`)
	case m.Kind == lineSessionEnd && m.Damaged:
		im.discard(ctx, s.importedSession)
		im.session = nil
		im.leaveOut(s.key, errors.New("it was damaged when it was exported"))
		return nil
	case m.Kind == lineSessionEnd:
		if err = s.end(&m); err == nil {
			if err = im.finish(ctx, s.importedSession); err == nil {
				im.session = nil
			}
			return err
		}
	case m.Kind == lineEntry:
		err = s.entry(&m)
	case m.Kind == lineFile:
		err = s.file(m.File)
	case m.Kind == linePiece:
		err = s.piece(m.Data)
	case m.Kind == "":
		err = s.event(line)
	default:
		err = fmt.Errorf(`expected an event, an "entry" or "session.end", not %.40q`, m.Kind)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", describe(s.key), err)
	}
	return im.stage(ctx, s.importedSession)
}

// begin reads the first line of an export.
func (im *importer) begin(line []byte) error {
	var head struct {
		Holdfast string
		Format   int
	}
	switch err := json.Unmarshal(line, &head); {
	case (err != nil || head.Holdfast != lineExport || head.Format < 1) && im.began:
		return errors.New("it comes after the end of the export")
	case err != nil || head.Holdfast != lineExport || head.Format < 1:
		return fmt.Errorf("expected %s and an LF or CRLF, not %.48q; name a file as holdfast export wrote it, and unpack it if it is compressed",
			protocol.AppendJSON(nil, marker{Kind: lineExport, Format: store.Format}), line)
	case head.Format > store.Format:
		return fmt.Errorf("the export has format %d, and this version reads up to %d; upgrade holdfast", head.Format, store.Format)
	}
	im.began, im.open, im.sessions = true, true, 0
	return nil
}

// decodeExactly refuses a field that v has no place for, since it would be lost.
func decodeExactly(data []byte, v any) error {
	if !json.Valid(data) {
		return fmt.Errorf("it is cut short, or is not one JSON object (%w)", json.Unmarshal(data, v))
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	if err := dec.Decode(v); err != nil {
		return fmt.Errorf("it was edited, or is from a newer version of holdfast (%.200v)", err) //nolint:errorlint // the text is the file's, and is cut
	}
	return nil
}
