package agui

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/history"
	"github.com/tidwall/gjson"
)

// withFiles gives the content of a message that has files. Those are filled in when they are read.
func (m message) withFiles(files *history.Attachments) (parts []map[string]any) {
	if strings.TrimSpace(*m.Content) != "" {
		parts = append(parts, map[string]any{"type": "text", "text": *m.Content})
	}
	for _, file := range m.files {
		parts = append(parts, filePart(files, file))
	}
	return parts
}

func filePart(files *history.Attachments, file protocol.File) map[string]any {
	part := map[string]any{}
	files.Add(file, func(f history.File) {
		if f.Text != "" {
			part["type"], part["text"] = "text", f.Text
			return
		}
		kind, _, _ := strings.Cut(f.MediaType, "/")
		if kind != "image" && kind != "audio" && kind != "video" {
			kind = "document"
		}
		source := map[string]string{"type": "url", "value": f.URL, "mimeType": f.MediaType}
		if f.URL == "" {
			source["type"], source["value"] = "data", f.Base64
		}
		part["type"], part["source"] = kind, source
		if f.Name != "" {
			part["metadata"] = map[string]string{"filename": f.Name}
		}
	})
	return part
}

// hasText reports whether an upstream's copy of a user's message has its text.
func (m message) hasText(content gjson.Result) bool {
	if len(m.files) == 0 {
		return content.Str == *m.Content
	}
	return strings.TrimSpace(*m.Content) == "" || cmp.Or(content.Str, content.Get("0.text").Str) == *m.Content
}

// resultValue gives a tool's result. AG-UI carries an object or a list as a string of JSON, which is
// decoded, unless it would then go back to the agent as parts. Of a list of parts that has files, the texts are joined.
func resultValue(content gjson.Result) any {
	encoded, inner := json.RawMessage(content.Str), gjson.Parse(content.Str)
	if inner.Type == gjson.JSON && json.Valid(encoded) && !isParts(encoded) {
		return encoded
	}
	var texts []string
	var files []runtime.Attachment
	for _, part := range content.Array() {
		source := part.Get("source")
		file := runtime.Attachment{MediaType: source.Get("mimeType").Str, Name: part.Get("metadata.filename").Str}
		data, err := base64.StdEncoding.DecodeString(source.Get("value").Str)
		switch {
		case !source.Get("value").Exists() || file.MediaType == "":
			texts = append(texts, cmp.Or(part.Get("text").Str, part.Raw))
			continue
		case source.Get("type").Str == "data" && err == nil:
			file.Data = data
		default:
			file.URL = source.Get("value").Str
		}
		files = append(files, file)
	}
	if files == nil || !content.IsArray() {
		return json.RawMessage(cmp.Or(content.Raw, "null"))
	}
	return runtime.WithFiles{Value: strings.Join(texts, "\n"), Files: files}
}
