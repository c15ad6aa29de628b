package files

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

const (
	// piecesPerCommit bounds what all uploads together add to a commit, for which other sessions' tokens wait.
	piecesPerCommit = 2
	// A place then stays taken for restFactor times as long as its commit took, but maxRest at most.
	// That leaves the store time for its flushes, the more the slower the disk is.
	restFactor = 3
	maxRest    = 200 * time.Millisecond
)

// Options are what a [Writer] needs of its runtime.
type Options struct {
	Store store.Store
	// FileBytes bounds a file, and SpaceBytes all those of a space.
	FileBytes, SpaceBytes int64
	// Do sends an action to the next commit, and waits for its answer.
	Do func(context.Context, store.Key, machine.Action) protocol.Answer
}

// Writer stores files. Its methods may be called at once.
type Writer struct {
	Options
	// committing holds a place for each piece that waits for its commit.
	committing chan struct{}

	mu sync.Mutex
	// turns has a channel for each space whose total is being counted, which is closed afterwards.
	turns map[string]chan struct{}
}

// NewWriter makes the one writer of a runtime.
func NewWriter(opts Options) *Writer {
	return &Writer{Options: opts, committing: make(chan struct{}, piecesPerCommit), turns: map[string]chan struct{}{}}
}

// Put stores body under file.FileID, and describes what is then stored there. file.Bytes is the size
// that body must have, or negative if that is not known. A refusal is a [*protocol.Error].
func (w *Writer) Put(ctx context.Context, key store.Key, file protocol.File, body io.Reader) (protocol.File, error) {
	switch {
	case key.Space == "" || !protocol.ValidID(key.ID) || !protocol.ValidID(file.FileID):
		return file, protocol.Errorf(protocol.BadFrame, "sessionId and fileId must each be %s", protocol.IDRule)
	case len(file.Name) > protocol.FileNameBytes:
		return file, protocol.Errorf(protocol.TooLarge, "name is %d bytes; the limit is %d", len(file.Name), protocol.FileNameBytes)
	case file.Bytes > w.FileBytes:
		return file, w.tooLarge()
	}
	file = protocol.File{FileID: file.FileID, MediaType: protocol.MediaType(file.MediaType), Name: protocol.FileName(file.Name), Bytes: file.Bytes}
	_, known, err := Open(ctx, w.Store, key, file.FileID)
	if err != nil {
		return file, err
	}
	if known != nil {
		_, digest, err := w.read(body, file.Bytes, func(int, []byte) error { return nil })
		if err != nil {
			return file, err
		}
		return known.File, asError(w.Do(ctx, key, machine.RepeatUpload{FileID: file.FileID, Digest: digest}).Error)
	}
	u := w.newUpload(key, file)
	if err = u.store(ctx, body); err != nil {
		u.abandon(ctx)
	}
	return u.File, err
}

// Open gives a view of a session, and the entry of one of its files, or nil if it has none of that id.
func Open(ctx context.Context, reader store.Reader, key store.Key, fileID string) (logread.View, *machine.FileEntry, error) {
	limited, cancel := context.WithTimeout(ctx, logread.StoreTimeout)
	defer cancel()
	records, err := reader.Records(limited, []store.Key{key})
	if err != nil || !records[0].Exists() {
		return logread.View{}, nil, err
	}
	view := logread.View{Reader: reader, Key: key, Log: records[0].Log}
	f, err := Find(ctx, view, fileID)
	return view, f, err
}

// rest frees the place of a piece whose commit began then and has just ended.
func (w *Writer) rest(began time.Time) {
	time.AfterFunc(min(restFactor*time.Since(began), maxRest), func() { <-w.committing })
}

func (w *Writer) tooLarge() error {
	return protocol.Errorf(protocol.TooLarge, "the file is over the limit of %d bytes", w.FileBytes)
}

func asError(err *protocol.Error) error {
	if err == nil {
		return nil
	}
	return err
}

// read hands each piece of body to take, which must not keep it, and gives the size and the digest of all.
func (w *Writer) read(body io.Reader, announced int64, take func(n int, piece []byte) error) (size int64, sum []byte, err error) {
	digest := sha256.New()
	piece := make([]byte, machine.PieceBytes)
	for n, ended := 0, false; !ended; n++ {
		filled, err := fill(body, piece)
		size, ended = size+int64(filled), errors.Is(err, io.EOF)
		switch {
		case size > w.FileBytes:
			return 0, nil, w.tooLarge()
		case err != nil && !ended, ended && announced >= 0 && size != announced:
			return 0, nil, protocol.Errorf(protocol.BadFrame, "the file did not arrive whole; send it again")
		case filled > 0:
			digest.Write(piece[:filled])
			if err := take(n, piece[:filled]); err != nil {
				return 0, nil, err
			}
		}
	}
	return size, digest.Sum(nil), nil
}

// fill is like [io.ReadFull], which would give the same error for a body's end as for one that is cut.
func fill(r io.Reader, buf []byte) (filled int, err error) {
	for filled < len(buf) && err == nil {
		var n int
		n, err = r.Read(buf[filled:])
		filled += n
	}
	return filled, err
}

// upload is one file on its way into the store.
type upload struct {
	*Writer
	machine.FileEntry
	session store.Key
	// begun says that the session may hold some of it.
	begun bool
}

func (w *Writer) newUpload(session store.Key, file protocol.File) *upload {
	return &upload{Writer: w, session: session, FileEntry: machine.FileEntry{File: file, Upload: strings.ToLower(rand.Text()[:16])}}
}

// abandon removes what the session holds of the upload. If that fails, housekeeping will.
func (u *upload) abandon(ctx context.Context) {
	if u.begun {
		u.Do(context.WithoutCancel(ctx), u.session, machine.DropUploads{Key: u.Upload})
	}
}

func (u *upload) do(ctx context.Context, a machine.Action) error {
	u.begun = true
	return asError(u.Do(ctx, u.session, a).Error)
}

func (u *upload) store(ctx context.Context, body io.Reader) error {
	announced := max(u.Bytes, 0)
	room, err := u.beginInTurn(ctx, announced)
	if err != nil {
		return err
	}
	u.Bytes, u.Digest, err = u.read(body, u.Bytes, func(n int, piece []byte) error {
		if n == 0 {
			u.MediaType = mediaType(u.MediaType, piece)
		}
		if int64(n)*machine.PieceBytes+int64(len(piece)) > room {
			return u.spaceFull()
		}
		select {
		case u.committing <- struct{}{}:
			defer u.rest(time.Now())
		case <-ctx.Done():
			return ctx.Err()
		}
		return u.do(ctx, machine.AddPiece{Key: u.Upload, N: n, Data: piece})
	})
	if err == nil && u.Bytes > announced {
		_, err = u.room(ctx, u.session.Space, 0) // Others may have grown meanwhile too.
	}
	if err != nil {
		return err
	}
	u.MediaType = cmp.Or(u.MediaType, anyBytes)
	return u.do(ctx, machine.FinishUpload{FileEntry: u.FileEntry})
}

const anyBytes = "application/octet-stream"

// mediaType gives a file's type by its first bytes if its sender gave none, or that of another
// kind of picture, as a browser does that goes by the name. curl's default counts as none.
func mediaType(given string, start []byte) string {
	found := protocol.MediaType(http.DetectContentType(start))
	if given == "" || given == anyBytes || given == "application/x-www-form-urlencoded" || protocol.RasterImage(given) && protocol.RasterImage(found) {
		return found
	}
	return given
}
