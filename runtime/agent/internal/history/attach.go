package history

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// filesPerRequest is the most pictures that Anthropic takes, which takes the fewest.
const filesPerRequest = 100

// File is a file as a request holds it: as Text if it has that, else at its URL, and else as Base64.
type File struct {
	protocol.File
	// Text is the contents of a text file under its name, or a note that stands for a file.
	Text string
	// Base64 is a mark, which becomes the file's bytes when the request is sent.
	Base64 string
}

// Address gives the URL, or a data URL.
func (f File) Address() string {
	if f.URL != "" {
		return f.URL
	}
	return "data:" + f.MediaType + ";base64," + f.Base64
}

// Note gives the text that stands for a file which is not sent.
func Note(f protocol.File) string {
	if f.URL != "" {
		return fmt.Sprintf("[The file %q (%s) lies at %s. You cannot see its contents.]", f.Name, f.MediaType, f.URL)
	}
	return fmt.Sprintf("[The file %q (%s) is left out, for its type or its size. You cannot see its contents.]", f.Name, f.MediaType)
}

// Takes says which files an upstream can take.
type Takes struct {
	// Bytes bounds those of one request together.
	Bytes int64
	// AnyType is set for an agent, which may have a use for what is no picture, PDF or text.
	AnyType bool
}

// Attachments collects the files of one request while that is spelled, and then reads them.
// Send the request under the context that Into gives.
type Attachments struct {
	upstream.Blobs
	places []place
}

type place struct {
	file protocol.File
	fill func(File)
}

// Add takes the next file. [Attachments.Read] calls fill with it.
func (a *Attachments) Add(file protocol.File, fill func(File)) {
	a.places = append(a.places, place{file, fill})
}

// List adds files, and gives the list that [Attachments.Read] fills in.
func (a *Attachments) List(files []protocol.File) []File {
	list := make([]File, len(files))
	for i, file := range files {
		list[i].File = file
		a.Add(file, func(f File) { list[i] = f })
	}
	return list
}

// Read reads the newest files that fit, and gives notes for the others. They count
// against the user's memory until the hold, which may be nil, is released.
func (a *Attachments) Read(ctx context.Context, turn *runtime.Turn, takes Takes) (*runtime.Hold, error) {
	if len(a.places) == 0 {
		return nil, nil
	}
	hold, err := turn.Reserve(ctx)
	if err != nil {
		return nil, err
	}
	var size int64
	count := 0
	for _, p := range slices.Backward(a.places) {
		f := File{File: p.file}
		var data []byte
		wanted := !leftOut(p.file) && (takes.AnyType || visual(p.file) || mayBeText(p.file))
		sent := wanted && count < filesPerRequest && size+f.Bytes <= takes.Bytes
		if sent && f.FileID != "" {
			hold.Resize(int(size + f.Bytes))
			if data, err = turn.ReadFile(ctx, f.FileID); err != nil && !errors.Is(err, runtime.ErrNoFile) {
				hold.Release()
				return nil, err
			}
			sent = err == nil
		}
		if sent && mayBeText(p.file) {
			if text, ok := decodeText(data, textual(p.file)); ok {
				f.Text = fmt.Sprintf("[The file %q begins.]\n%s\n[The file ends.]", f.Name, text)
			}
			sent = f.Text != "" || takes.AnyType
		}
		if sent {
			size, count = size+f.Bytes, count+1
		} else {
			f = File{File: p.file, Text: Note(p.file)}
		}
		if f.Text == "" && f.URL == "" {
			f.Base64 = a.Mark(data)
		}
		p.fill(f)
	}
	hold.Resize(int(size))
	return hold, nil
}

// decodeText reads UTF-8, or UTF-16 with its mark. A file that is said to be text may also be as older Windows programs save it.
func decodeText(data []byte, saidToBe bool) (string, bool) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err == nil && saidToBe && !utf8.Valid(text) {
		text, err = charmap.Windows1252.NewDecoder().Bytes(text)
	}
	return string(text), err == nil && utf8.Valid(text) && bytes.IndexByte(text, 0) < 0
}
