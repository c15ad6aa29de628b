package aisdk

import (
	"encoding/base64"
	"net/url"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/tidwall/gjson"
)

// filePart gives a part of that type, which is filled in when the files are read.
func filePart(files *history.Attachments, kind string, file protocol.File) object {
	part := object{}
	files.Add(file, func(f history.File) {
		if f.Text != "" { // Most providers of the SDK refuse a text file.
			part["type"], part["text"] = "text", f.Text
			return
		}
		part["type"], part["mediaType"], part["url"] = kind, f.MediaType, f.Address()
		if f.Name != "" {
			part["filename"] = f.Name
		}
	})
	return part
}

// userParts puts the files first, as useChat does.
func userParts(files *history.Attachments, m runtime.Message) (parts []object) {
	for _, file := range m.Files {
		parts = append(parts, filePart(files, "file", file))
	}
	if strings.TrimSpace(m.Text) != "" || parts == nil {
		parts = append(parts, object{"type": "text", "text": m.Text})
	}
	return parts
}

func (r *reader) file(chunk gjson.Result) {
	file := runtime.Attachment{
		MediaType: chunk.Get("mediaType").Str, Name: chunk.Get("filename").Str, URL: chunk.Get("url").Str,
		Part: object{}.take(chunk, "type").json(), Private: object{}.take(chunk, "providerMetadata").jsonOrNil(),
	}
	if data, ok := decodeDataURL(file.URL); ok {
		file.URL, file.Data = "", data
	}
	r.openMessage()
	r.turn.File(file)
}

func decodeDataURL(address string) ([]byte, bool) {
	head, payload, found := strings.Cut(address, ",")
	if !found || !strings.HasPrefix(head, "data:") {
		return nil, false
	}
	text, err := url.PathUnescape(payload)
	if err != nil || !strings.HasSuffix(head, ";base64") {
		return []byte(text), err == nil
	}
	data, err := base64.StdEncoding.DecodeString(text)
	return data, err == nil
}
