package runtime

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/files"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
)

// PutFile stores body under file.FileID, with its MediaType and Name, for a prompt to name within a day.
// file.Bytes is the size of body, or -1 if that is not known. It creates the session if need be, and
// returns once the file is durable. The same bytes again start that day anew, and others are a "conflict".
func (rt *Runtime) PutFile(ctx context.Context, key Key, file protocol.File, body io.Reader) (protocol.File, *protocol.Error) {
	file, err := rt.files.Put(ctx, key, file, body)
	if err != nil {
		return protocol.File{}, rt.refusal(key, err)
	}
	return file, nil
}

// OpenFile describes a session's file, and gives its bytes in pieces, which are read as they are asked for.
func (rt *Runtime) OpenFile(ctx context.Context, key Key, fileID string) (protocol.File, iter.Seq2[[]byte, *protocol.Error], *protocol.Error) {
	refusal := func(err error) *protocol.Error {
		if err == nil || errors.Is(err, logread.ErrGone) {
			return protocol.Errorf(protocol.NotFound, "session %s has no file %s", key.ID, fileID)
		}
		return rt.refusal(key, err)
	}
	view, entry, err := files.Open(ctx, rt.cfg.Store, key, fileID)
	if entry == nil {
		return protocol.File{}, nil, refusal(err)
	}
	return entry.File, func(yield func([]byte, *protocol.Error) bool) {
		for piece, err := range files.Pieces(ctx, view, entry) {
			if err != nil {
				yield(nil, refusal(err))
			}
			if err != nil || !yield(piece, nil) {
				return
			}
		}
	}, nil
}

// ErrNoFile says that the session has no file of that id, or that it is damaged.
var ErrNoFile = errors.New("the session has no such file")

// ReadFile gives the bytes of one of the session's files, or [ErrNoFile]. It waits for a store that is away.
func (t *Turn) ReadFile(ctx context.Context, fileID string) ([]byte, error) {
	t.mu.Lock()
	view := t.view
	t.mu.Unlock()
	return t.exec.rt.readFile(ctx, view, fileID)
}

// ReadFile is like [Turn.ReadFile]. It works only on an Invocation that the runtime made.
func (call Invocation) ReadFile(ctx context.Context, fileID string) ([]byte, error) {
	if call.readFile == nil {
		return nil, ErrNoFile
	}
	return call.readFile(ctx, fileID)
}

func (rt *Runtime) readFile(ctx context.Context, view logread.View, fileID string) ([]byte, error) {
	entry, err := files.Find(ctx, view, fileID)
	var data []byte
	if entry != nil {
		data = make([]byte, 0, entry.Bytes)
		for piece, failed := range files.Pieces(ctx, view, entry) {
			data, err = append(data, piece...), failed
		}
	}
	switch {
	case errors.Is(err, ErrDamaged):
		rt.logDamage(view.Key, err)
		return nil, ErrNoFile
	case errors.Is(err, logread.ErrGone), entry == nil && err == nil:
		return nil, ErrNoFile
	}
	return data, err
}

// Reserve waits for room in the memory budget of the run's user, for files that are about to be read.
// Release the hold before the next call of Reserve or [Turn.History], which could wait for it.
func (t *Turn) Reserve(ctx context.Context) (*Hold, error) {
	return t.exec.rt.Reserve(ctx, t.exec.user)
}

// Attachment is a file that an agent or a tool puts out: its Data, or else an https URL.
// One that cannot be stored, as past a limit, is logged with neither a fileId nor a url.
type Attachment struct {
	// MediaType is told from the Data if it is empty.
	MediaType, Name string
	Data            []byte
	URL             string
	// Part is that of the event, and Private comes back with it in [Message.Marks]. A tool's file has neither.
	Part, Private json.RawMessage
}

// WithFiles is a result, of [Tool].Run or a reported call, that has files beside its Value.
// Users and the model see the first [protocol.MaxFiles].
type WithFiles struct {
	Value any
	Files []Attachment
}

// File stores a file and logs it. It is taken back with the open message, if there is one.
func (s *Speaker) File(file Attachment) {
	s.session.mu.Lock()
	over := s.turn.over
	s.session.mu.Unlock()
	if !over {
		data := s.turn.exec.keep(file).Data()
		data.Part = file.Part
		s.note("a file", machine.Note{EventType: protocol.FileEvent, Data: data, Private: s.turn.private("a file's private data", file.Private)})
	}
}

// keep stores an attachment, and describes it.
func (e *execution) keep(a Attachment) protocol.File {
	file := protocol.File{
		MediaType: cmp.Or(protocol.MediaType(a.MediaType), "application/octet-stream"),
		Name:      clip(protocol.FileName(a.Name), protocol.FileNameBytes), Bytes: int64(len(a.Data)),
	}
	if a.URL != "" {
		if protocol.ValidFileURL(a.URL) {
			file.URL = a.URL
		}
		return file
	}
	if e.ctx.Err() != nil {
		return file // The session may have been deleted, and an upload would bring it back.
	}
	named := file
	named.FileID = "f" + strings.ToLower(rand.Text()[:15])
	stored, err := e.rt.PutFile(e.ctx, e.session.key, named, bytes.NewReader(a.Data))
	if err != nil {
		e.rt.rareLog.Warn().Str("space", e.session.key.Space).Str("session", e.session.key.ID).Err(err).Msg("a file of an agent's or a tool's is left out")
		return file
	}
	return stored
}

// result is like resultOf, and first stores the files that came with the value.
func (e *execution) result(value any, err error) machine.CallResult {
	var kept []protocol.File
	if with, ok := value.(WithFiles); ok {
		value = with.Value
		for _, file := range with.Files[:min(len(with.Files), protocol.MaxFiles)] {
			kept = append(kept, e.keep(file))
		}
	}
	result := resultOf(value, err, e.rt.cfg.Limits.ToolOutputBytes)
	result.Files = kept
	return result
}
