package files

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"iter"

	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

// Find gives the entry of a file, or nil if the log has none of that id.
func Find(ctx context.Context, v logread.View, fileID string) (*machine.FileEntry, error) {
	value, err := v.Entry(ctx, machine.FileName(fileID))
	if value == nil {
		return nil, err
	}
	return decode(machine.FileName(fileID), value)
}

func decode(name string, value []byte) (*machine.FileEntry, error) {
	var f machine.FileEntry
	if err := machine.DecodeEntry(name, value, &f); err != nil {
		return nil, err
	}
	return &f, nil
}

// All gives the whole files of a log, in the order of their ids.
func All(ctx context.Context, v logread.View) iter.Seq2[*machine.FileEntry, error] {
	return func(yield func(*machine.FileEntry, error) bool) {
		for entry, err := range v.EachEntry(ctx, machine.FileName(""), machine.FileName("\x7f")) {
			var f *machine.FileEntry
			if err == nil {
				f, err = decode(entry.Name, entry.Value)
			}
			if !yield(f, err) || err != nil {
				return
			}
		}
	}
}

// Pieces gives a file's bytes. The last piece comes only if all agree with the digest.
// A file that is removed meanwhile gives [logread.ErrGone].
func Pieces(ctx context.Context, v logread.View, f *machine.FileEntry) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		digest := sha256.New()
		for n := range f.Pieces() {
			piece, err := v.Entry(ctx, machine.Piece(f.Upload, n, nil).Name)
			digest.Write(piece)
			if err == nil && (piece == nil || n == f.Pieces()-1 && !bytes.Equal(digest.Sum(nil), f.Digest)) {
				err = explain(ctx, v, f)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(piece, nil) {
				return
			}
		}
	}
}

// explain tells why a file's pieces are not those that were stored.
func explain(ctx context.Context, v logread.View, f *machine.FileEntry) error {
	switch now, err := Find(ctx, v, f.FileID); {
	case err != nil:
		return err
	case now == nil || now.Upload != f.Upload:
		return logread.ErrGone
	}
	return fmt.Errorf("%w: file %s", store.ErrDamaged, f.FileID)
}
