package machine

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
)

const (
	// PieceBytes is the size of each piece of a file but the last. It is part of the stored format.
	PieceBytes = 256 << 10
	// MaxUploads bounds a session's uploads that no event names. Each is part of the state.
	MaxUploads = 256
	// unnamedMillis is how long a file waits for an event to name it, and stalledMillis how long an upload for its next piece.
	unnamedMillis = 24 * 3600 * 1000
	stalledMillis = 10 * 60 * 1000
)

// FileEntry describes a whole file. Retention removes it with its pieces, so no trim may.
type FileEntry struct {
	protocol.File
	Digest []byte `json:"digest"` // SHA-256
	// Upload is the key under which its pieces lie.
	Upload string `json:"upload"`
	// Seq is that of the last event that names it, if one does.
	Seq *int64 `json:"seq,omitempty"`
}

// FileKind starts the name of each [FileEntry].
const FileKind = "file"

// FileName names a [FileEntry].
func FileName(fileID string) string { return FileKind + "/" + fileID }

// Pieces gives how many the file has.
func (f *FileEntry) Pieces() int { return int((f.Bytes + PieceBytes - 1) / PieceBytes) }

// Entry gives f as it is stored.
func (f *FileEntry) Entry() store.Entry {
	return store.Entry{Name: FileName(f.FileID), Seq: store.Never, Value: protocol.AppendJSON(nil, f)}
}

// Piece gives the entry of an upload's nth piece, or with no data its removal.
func Piece(upload string, n int, data []byte) store.Entry {
	return store.Entry{Name: fmt.Sprintf("%s%s/%08x", store.BulkPrefix, upload, n), Seq: store.Never, Value: data}
}

// Upload is a file that is on its way, or that no event has named yet.
type Upload struct {
	Key string `json:"key"`
	// FileID is set once it is whole.
	FileID string `json:"fileId,omitempty"`
	// Bytes is what it counts for in [State].FileBytes: what was announced, or what has come if that is more.
	Bytes     int64 `json:"bytes,omitempty"`
	Pieces    int   `json:"pieces,omitempty"`
	ExpiresAt int64 `json:"expiresAt"`
}

// Unnamed gives the upload of a whole file that has just been stored.
func (f *FileEntry) Unnamed(now int64) Upload {
	return Upload{Key: f.Upload, FileID: f.FileID, Bytes: f.Bytes, Pieces: f.Pieces(), ExpiresAt: now + unnamedMillis}
}

// WithUploadsDue gives a time in the NeedsCompaction index that is no later than the first upload's expiry.
func (st *State) WithUploadsDue(compactAt int64) int64 {
	for _, u := range st.Uploads {
		if compactAt == 0 || u.ExpiresAt < compactAt {
			compactAt = u.ExpiresAt
		}
	}
	return compactAt
}

func (st *State) uploadIndex(key string) int {
	return slices.IndexFunc(st.Uploads, func(u Upload) bool { return u.Key == key })
}

var errUploadLost = protocol.Errorf(protocol.Unavailable, "the upload was cut off, or its session was deleted; send the file again")

// BeginUpload makes room for a file of about that size, in a session that it creates if need be.
type BeginUpload struct {
	Key   string
	Bytes int64
}

func (b BeginUpload) apply(d *Decision) protocol.Answer {
	st := d.State
	if len(st.Uploads) >= MaxUploads {
		return refuse(protocol.TooLarge, "the session has %d files that no prompt names, which is the limit", MaxUploads)
	}
	st.Unlisted = st.Unlisted || !d.Record.Exists()
	d.create()
	st.Uploads = append(st.Uploads, Upload{Key: b.Key, Bytes: b.Bytes, ExpiresAt: d.Now + stalledMillis})
	st.FileBytes += b.Bytes
	return ack()
}

// AddPiece stores the next piece of an upload.
type AddPiece struct {
	Key  string
	N    int
	Data []byte
}

func (p AddPiece) traits() Traits { return Traits{Bytes: len(p.Data)} }

func (p AddPiece) apply(d *Decision) protocol.Answer {
	st := d.State
	i := st.uploadIndex(p.Key)
	if i < 0 || st.Uploads[i].Pieces != p.N { // A failover may have lost the piece before.
		return protocol.Refusal(errUploadLost)
	}
	u := &st.Uploads[i]
	more := max(int64(p.N)*PieceBytes+int64(len(p.Data))-u.Bytes, 0)
	u.Bytes, st.FileBytes = u.Bytes+more, st.FileBytes+more
	u.Pieces, u.ExpiresAt = p.N+1, d.Now+stalledMillis
	d.Entries = append(d.Entries, Piece(p.Key, p.N, p.Data))
	return ack()
}

// FinishUpload makes a file of an upload, unless another has taken its id meanwhile.
type FinishUpload struct{ FileEntry }

func (f FinishUpload) apply(d *Decision) protocol.Answer {
	st := d.State
	i := st.uploadIndex(f.Upload)
	if i < 0 || st.Uploads[i].Pieces != f.Pieces() {
		return protocol.Refusal(errUploadLost)
	}
	var known FileEntry
	if d.get(FileName(f.FileID), &known) {
		d.dropUpload(i)
		return d.renew(&known, f.Digest)
	}
	st.FileBytes += f.Bytes - st.Uploads[i].Bytes
	st.Uploads[i] = f.Unnamed(d.Now)
	d.put(FileName(f.FileID), store.Never, &f.FileEntry)
	return ack()
}

// RepeatUpload says that bytes with that digest have come for a file which the session had when they began.
type RepeatUpload struct {
	FileID string
	Digest []byte
}

func (r RepeatUpload) apply(d *Decision) protocol.Answer {
	var known FileEntry
	if !d.get(FileName(r.FileID), &known) {
		return protocol.Refusal(errUploadLost)
	}
	return d.renew(&known, r.Digest)
}

// renew refuses other bytes under a file's id. After the same bytes, a file that no event names waits anew.
func (d *Decision) renew(f *FileEntry, digest []byte) protocol.Answer {
	if !bytes.Equal(f.Digest, digest) {
		return refuse(protocol.Conflict, "fileId %s was used with other bytes; choose a new fileId", f.FileID)
	}
	if i := d.State.uploadIndex(f.Upload); i >= 0 {
		d.State.Uploads[i].ExpiresAt = d.Now + unnamedMillis
	}
	return ack()
}

// DropUploads removes the uploads whose time is over, and the one with that Key unless it is whole.
// A session that was made for them goes with the last, and with no webhook: its id may yet get a prompt.
type DropUploads struct{ Key string }

func (DropUploads) traits() Traits { return Traits{Alone: true} }

func (a DropUploads) apply(d *Decision) protocol.Answer {
	st := d.State
	for i := len(st.Uploads) - 1; i >= 0; i-- {
		if u := st.Uploads[i]; u.ExpiresAt <= d.Now || u.Key == a.Key && u.FileID == "" {
			d.dropUpload(i)
		}
	}
	if st.Unlisted && len(st.Uploads) == 0 && d.Record.Next == 0 {
		d.erase()
	}
	return ack()
}

func (d *Decision) dropUpload(i int) {
	u := d.State.Uploads[i]
	d.State.Uploads = slices.Delete(d.State.Uploads, i, i+1)
	d.removeFile(u)
}

func (d *Decision) removeFile(u Upload) {
	d.State.FileBytes -= u.Bytes
	if u.FileID != "" {
		d.put(FileName(u.FileID), 0, nil)
	}
	for n := range u.Pieces {
		d.Entries = append(d.Entries, Piece(u.Key, n, nil))
	}
}

// trimFiles removes those of the files that no kept event names.
func (d *Decision) trimFiles(ids []string) {
	for _, id := range ids {
		var f FileEntry
		if d.get(FileName(id), &f) && f.Seq != nil && *f.Seq < d.State.Floor {
			d.removeFile(f.Unnamed(0))
		}
	}
}

// NoFile refuses a message that names a file which its session does not have.
func NoFile(fileID string) *protocol.Error {
	return protocol.Errorf(protocol.NotFound, "the session has no file %s; upload it first", fileID)
}

// describeFiles gives a message's files with all that the session knows of them.
func (d *Decision) describeFiles(named []protocol.File) (files []protocol.File, err *protocol.Error) {
	for _, file := range named {
		f := FileEntry{File: file}
		if file.URL == "" && !d.get(FileName(file.FileID), &f) {
			err = NoFile(file.FileID)
		}
		files = append(files, f.File)
	}
	return files, err
}

// keepFiles makes the files that the event at seq names last as long as that event.
func (d *Decision) keepFiles(ids []string, seq int64) {
	for _, id := range ids {
		var f FileEntry
		if d.get(FileName(id), &f) {
			f.Seq = &seq
			d.put(FileName(id), store.Never, &f)
			d.State.Uploads = slices.DeleteFunc(d.State.Uploads, func(u Upload) bool { return u.FileID == id })
		}
	}
}

// TitleOfMessage gives the start of a message's text, or else the name of its first file.
func TitleOfMessage(text string, files []protocol.File) string {
	if title := TitleOf(text); title != "" || len(files) == 0 {
		return title
	}
	return TitleOf(files[0].Name)
}
