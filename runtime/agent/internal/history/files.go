package history

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
)

// PDF is the media type of the one kind of document that each model API takes.
const PDF = "application/pdf"

const (
	// imageTokens is about what a provider counts for a picture, which it first scales down.
	imageTokens = 1600
	// A page of a PDF counts about as a picture does, and takes some 50 KB. A large file
	// is mostly pictures, so its size says little past pdfTokens.
	pdfBytesPerToken = 32
	pdfTokens        = 40_000
	// noteTokens is about the note that stands for a file.
	noteTokens = 25
	// maybeTextBytes bounds a file that is looked at although its type is not that of a text. Browsers call a .ts file a video.
	maybeTextBytes = 256 << 10
)

func leftOut(f protocol.File) bool { return f.FileID == "" && f.URL == "" }

func visual(f protocol.File) bool { return protocol.RasterImage(f.MediaType) || f.MediaType == PDF }

func textual(f protocol.File) bool {
	t := f.MediaType
	return strings.HasPrefix(t, "text/") || strings.HasSuffix(t, "json") || strings.HasSuffix(t, "/xml") || strings.HasSuffix(t, "+xml") || strings.HasSuffix(t, "yaml")
}

func mayBeText(f protocol.File) bool {
	return f.FileID != "" && !visual(f) && (textual(f) || f.Bytes <= maybeTextBytes)
}

// fileSize estimates a file, as the bytes of a text with as many tokens.
func fileSize(f protocol.File) int {
	switch {
	case leftOut(f):
	case protocol.RasterImage(f.MediaType):
		return imageTokens * bytesPerToken
	case f.MediaType == PDF:
		return min(max(int(f.Bytes/pdfBytesPerToken), imageTokens), pdfTokens) * bytesPerToken
	case mayBeText(f):
		return int(f.Bytes)
	}
	return noteTokens * bytesPerToken
}

// filesOf gives a message's own files, and those of its calls.
func filesOf(m runtime.Message) []protocol.File {
	files := slices.Clip(m.Files)
	for _, call := range m.Calls {
		files = append(files, call.Files...)
	}
	return files
}

// FileKey tells a session's files apart, also in [Cut].Edits. It is the same for all that are left out.
func FileKey(f protocol.File) string {
	if f.URL != "" {
		return fmt.Sprintf("url/%.12x", sha256.Sum256([]byte(f.URL)))
	}
	return "file/" + f.FileID
}

// withoutFiles gives m with the files left out for which drop holds.
func withoutFiles(m runtime.Message, drop func(protocol.File) bool) runtime.Message {
	if !slices.ContainsFunc(filesOf(m), drop) {
		return m
	}
	without := func(files []protocol.File) []protocol.File {
		files = slices.Clone(files)
		for i, f := range files {
			if drop(f) {
				files[i].FileID, files[i].URL = "", ""
			}
		}
		return files
	}
	m.Files, m.Calls = without(m.Files), slices.Clone(m.Calls)
	for i := range m.Calls {
		m.Calls[i].Files = without(m.Calls[i].Files)
	}
	return m
}

// withoutSuspectFiles leaves out the files of a run that its upstream failed, lest they fail each later one.
func withoutSuspectFiles(run runtime.Exchange) runtime.Exchange {
	if run.Code == upstream.CodeError || run.Code == upstream.CodeTooLong || run.Code == "output_limit" {
		return WithoutAnyFiles(run)
	}
	return run
}

// WithoutAnyFiles gives a run with all its files left out.
func WithoutAnyFiles(run runtime.Exchange) runtime.Exchange {
	run.Messages = slices.Clone(run.Messages)
	for i, m := range run.Messages {
		run.Messages[i] = withoutFiles(m, func(protocol.File) bool { return true })
	}
	return run
}

// HasFiles reports whether any file of r is sent.
func (r Runs) HasFiles() bool {
	return slices.ContainsFunc(r.Messages(), func(m runtime.Message) bool {
		return slices.ContainsFunc(filesOf(m), func(f protocol.File) bool { return !leftOut(f) })
	})
}

// fileKeys sorts the files that are sent: the documents and the pictures that the provider has yet to accept, and all others.
func (r Runs) fileKeys() (documents, pictures, proven []string) {
	accepted := false
	for _, m := range slices.Backward(r.Messages()) {
		for _, f := range filesOf(m) {
			switch key := FileKey(f); {
			case leftOut(f), slices.Contains(documents, key), slices.Contains(pictures, key):
			case accepted:
				proven = append(proven, key)
			case protocol.RasterImage(f.MediaType):
				pictures = append(pictures, key)
			default:
				documents = append(documents, key)
			}
		}
		accepted = accepted || m.Private != nil
	}
	return documents, pictures, proven
}

func (w Window) without(fileKeys ...[]string) Window {
	edits := map[string]Edit{}
	for _, key := range slices.Concat(fileKeys...) {
		edits[key] = Omit
	}
	return w.with(edits)
}

// WithoutOldFiles leaves out the files that the model has seen already, and reports whether there were any.
func (w Window) WithoutOldFiles() (Window, bool) {
	_, _, proven := w.Runs.fileKeys()
	return w.without(proven), proven != nil
}

// WithoutFiles gives the windows to try after a refusal that a file may have caused, with ever more of
// them left out: of those that the provider has yet to accept the documents, the pictures, and both; then all.
func (w Window) WithoutFiles() (tries []Window) {
	documents, pictures, proven := w.Runs.fileKeys()
	try := func(worthIt bool, fileKeys ...[]string) {
		if worthIt {
			tries = append(tries, w.without(fileKeys...))
		}
	}
	try(documents != nil, documents)
	try(pictures != nil, pictures)
	try(documents != nil && pictures != nil, documents, pictures)
	try(proven != nil, documents, pictures, proven)
	return tries
}
