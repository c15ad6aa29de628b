package protocol

import (
	"encoding/json"
	"mime"
	"net/url"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

// The bounds of files that are the same on every server.
const (
	// MaxFiles bounds the files of one message, and of one tool's result.
	MaxFiles = 32
	// FileNameBytes bounds a file's name: 255 characters of any script.
	FileNameBytes = 1024
	// FileURLBytes bounds a file's URL: room for a signed one.
	FileURLBytes = 8 << 10

	mediaTypeBytes = 255
)

// File describes a file, whose bytes never travel in events. It has a FileID if its session
// holds it, a URL if it lies elsewhere, and neither if it was left out.
type File struct {
	FileID    string `json:"fileId,omitempty"`
	URL       string `json:"url,omitempty"`
	MediaType string `json:"mediaType,omitempty"`
	Name      string `json:"name,omitempty"`
	Bytes     int64  `json:"bytes,omitempty"`
}

// Data gives the fields of a file event.
func (f File) Data() Data {
	return Data{FileID: f.FileID, URL: f.URL, MediaType: f.MediaType, Name: f.Name, Bytes: f.Bytes}
}

// File gives the file of a file event.
func (d *Data) File() File {
	return File{FileID: d.FileID, URL: d.URL, MediaType: d.MediaType, Name: d.Name, Bytes: d.Bytes}
}

// FileIDs gives the ids of the session's files that an event names.
func (d *Data) FileIDs() (ids []string) {
	if d.FileID != "" {
		ids = append(ids, d.FileID)
	}
	for _, f := range d.Files {
		if f.FileID != "" {
			ids = append(ids, f.FileID)
		}
	}
	return ids
}

// RasterImage reports whether a media type is that of a picture which every browser and model API takes, and which holds no script.
func RasterImage(mediaType string) bool {
	return mediaType == "image/png" || mediaType == "image/jpeg" || mediaType == "image/gif" || mediaType == "image/webp"
}

// MediaType gives a Content-Type in lower case and without its parameters, or "" if it is none.
func MediaType(contentType string) string {
	essence, _, _ := strings.Cut(contentType, ";")
	parsed, _, err := mime.ParseMediaType(essence)
	if err != nil || !strings.Contains(parsed, "/") || len(parsed) > mediaTypeBytes {
		return ""
	}
	return parsed
}

// FileName gives a name without the characters that would break a line, or turn the text around.
func FileName(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			return -1
		}
		return r
	}, name)
}

// ValidFileURL reports whether a file may be said to lie at address.
func ValidFileURL(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Scheme == "https" && u.Hostname() != "" && len(address) <= FileURLBytes
}

// DecodeFiles validates the files of a message. Each is a FileID alone, or a URL with its MediaType and perhaps a Name.
func DecodeFiles(raw json.RawMessage) ([]File, *Error) {
	list := gjson.ParseBytes(raw)
	if !list.IsArray() {
		return nil, Errorf(BadFrame, "files must be an array")
	}
	var files []File
	for _, item := range list.ForEach {
		if len(files) == MaxFiles {
			return nil, Errorf(TooLarge, "files holds more than the limit of %d", MaxFiles)
		}
		file, err := decodeFile(item.Raw)
		if err != nil {
			return nil, Errorf(err.Code, "files[%d]: %s", len(files), err.Message)
		}
		files = append(files, file)
	}
	return files, nil
}

// decodeFile also takes a file as an event or an upload's answer gives it, so that a client can send that back.
func decodeFile(raw string) (File, *Error) {
	var f File
	decoder := json.NewDecoder(strings.NewReader(raw))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&f); {
	case err != nil || (f.FileID == "") == (f.URL == ""):
		return f, Errorf(BadFrame, "expected {fileId}, or {url, mediaType, name?}")
	case f.URL == "" && !ValidID(f.FileID):
		return f, Errorf(BadFrame, "fileId must be %s", IDRule)
	case f.URL == "":
		return File{FileID: f.FileID}, nil
	case !ValidFileURL(f.URL):
		return f, Errorf(BadFrame, "url must be an https URL of up to %d bytes; upload any other file, and give its fileId", FileURLBytes)
	case MediaType(f.MediaType) == "":
		return f, Errorf(BadFrame, "a url needs a mediaType, such as image/png")
	case len(f.Name) > FileNameBytes:
		return f, Errorf(TooLarge, "name is %d bytes; the limit is %d", len(f.Name), FileNameBytes)
	}
	return File{URL: f.URL, MediaType: MediaType(f.MediaType), Name: FileName(f.Name)}, nil
}
