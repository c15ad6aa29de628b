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
		run.Messages = slices.Clone(run.Messages)
		for i, m := range run.Messages {
			run.Messages[i] = withoutFiles(m, func(protocol.File) bool { return true })
		}
	}
	return run
}

// WithoutFiles gives the windows to try after a refusal that a file may have caused, with ever more of
// them left out: of those that the provider has yet to accept the documents, the pictures, and both; then all.
func (w Window) WithoutFiles() (tries []Window) {
	var documents, pictures, proven []protocol.File
	accepted := false
	sort := func(files []protocol.File) {
		for _, f := range files {
			switch {
			case leftOut(f):
			case accepted:
				proven = append(proven, f)
			case protocol.RasterImage(f.MediaType):
				pictures = append(pictures, f)
			default:
				documents = append(documents, f)
			}
		}
	}
	for _, m := range slices.Backward(w.Runs.Messages()) {
		for _, call := range m.Calls {
			sort(call.Files)
		}
		sort(m.Files)
		accepted = accepted || m.Private != nil
	}
	try := func(worthIt bool, files ...[]protocol.File) {
		edits := map[string]Edit{}
		for _, f := range slices.Concat(files...) {
			edits[FileKey(f)] = Omit
		}
		if worthIt {
			tries = append(tries, w.with(edits))
		}
	}
	try(documents != nil, documents)
	try(pictures != nil, pictures)
	try(documents != nil && pictures != nil, documents, pictures)
	try(proven != nil, documents, pictures, proven)
	return tries
}
