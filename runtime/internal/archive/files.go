package archive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/files"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// files writes each whole file with its pieces, and gives their number.
func (e *exporter) files(ctx context.Context, s logread.Snapshot) (n int64, err error) {
	for f, err := range files.All(ctx, s.View) {
		if err != nil {
			return n, err
		}
		e.mark(marker{Kind: lineFile, File: f})
		for piece, err := range files.Pieces(ctx, s.View, f) {
			if err = errors.Join(err, ctx.Err()); err != nil {
				return n, err
			}
			e.mark(marker{Kind: linePiece, Data: piece})
		}
		n++
	}
	return n, nil
}

// parsedFiles is what a session's parser knows of its files.
type parsedFiles struct {
	// last is the file that was read last, and pieces and digest say what has come of it.
	last   *machine.FileEntry
	pieces int
	digest hash.Hash

	count, bytes int64
	// unnamed get a day again.
	unnamed []machine.Upload
}

func (s *sessionParser) file(f *machine.FileEntry) error {
	p := &s.files
	switch err := errors.Join(s.eventsEnded(), p.checkWhole()); {
	case err != nil:
		return err
	case f == nil || !protocol.ValidID(f.FileID) || f.Bytes < 0 || f.URL != "":
		return errors.New("a file needs a valid fileId, and its size")
	case f.MediaType == "" || f.MediaType != protocol.MediaType(f.MediaType):
		return fmt.Errorf("file %s has no valid mediaType", f.FileID)
	case p.last != nil && f.FileID <= p.last.FileID:
		return fmt.Errorf("file %s is repeated or out of order", f.FileID)
	case f.Seq != nil && (*f.Seq < s.floor || *f.Seq >= s.next):
		return fmt.Errorf("the seq of file %s is not that of one of the session's events", f.FileID)
	case f.Seq == nil && len(p.unnamed) == machine.MaxUploads:
		return fmt.Errorf("it has more than %d files that no event names", machine.MaxUploads)
	}
	f.Upload = fmt.Sprint("i", p.count) // An edited export must not make two files share their pieces.
	p.last, p.pieces, p.digest = f, 0, sha256.New()
	p.count, p.bytes = p.count+1, p.bytes+f.Bytes
	if f.Seq == nil {
		p.unnamed = append(p.unnamed, f.Unnamed(time.Now().UnixMilli()))
	}
	s.put(f.Entry())
	return nil
}

func (s *sessionParser) piece(data []byte) error {
	p := &s.files
	if p.last == nil || len(data) == 0 || int64(len(data)) != min(p.last.Bytes-int64(p.pieces)*machine.PieceBytes, machine.PieceBytes) {
		return errors.New("the piece does not fit its file; a line is missing or was added")
	}
	p.digest.Write(data)
	s.put(machine.Piece(p.last.Upload, p.pieces, data))
	p.pieces++
	return nil
}

func (p *parsedFiles) checkWhole() error {
	if p.last != nil && (p.pieces != p.last.Pieces() || !bytes.Equal(p.digest.Sum(nil), p.last.Digest)) {
		return fmt.Errorf("file %s lacks a piece, or was changed", p.last.FileID)
	}
	return nil
}

// finish checks that the files are whole, and enters them in the session's state and record.
func (p *parsedFiles) finish(announced int64, st *machine.State, record *store.Record) error {
	if announced != p.count {
		return fmt.Errorf("it does not end after %d files, so one is missing or was added", p.count)
	}
	st.FileBytes, st.Uploads = p.bytes, p.unnamed
	record.Times[store.NeedsCompaction] = st.WithUploadsDue(record.Times[store.NeedsCompaction])
	return p.checkWhole()
}

// copyFiles copies the files that the fork's events name.
func (f *forker) copyFiles(ctx context.Context) error {
	var named []*machine.FileEntry
	for id, seq := range f.named {
		file, err := files.Find(ctx, f.from, id)
		if err != nil {
			return err
		} else if file == nil {
			continue // A failover can lose one. A delete or retention is found at the end of the copy.
		}
		file.Seq, named = &seq, append(named, file)
		f.to.state.FileBytes += file.Bytes
	}
	if size := f.to.state.FileBytes; size > 0 {
		if err := f.takeRoom(ctx, size); err != nil {
			return err
		}
	}
	for _, file := range named {
		n := 0
		for piece, err := range files.Pieces(ctx, f.from, file) {
			if err = errors.Join(err, ctx.Err()); err != nil {
				return err
			}
			f.to.put(machine.Piece(file.Upload, n, piece))
			if err := f.writer.stage(ctx, f.to.importedSession); err != nil {
				return err
			}
			n++
		}
		f.to.put(file.Entry())
	}
	return nil
}
