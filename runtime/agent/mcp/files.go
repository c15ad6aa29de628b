package mcp

import (
	"cmp"
	"encoding/base64"
	"path"

	"github.com/holdfast-gateway/holdfast/protocol"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
)

// resultFileBytes bounds the files of one result together, in base64. The SDK copies them several times.
const resultFileBytes = 32 << 20

// resultFiles collects the pictures, sounds and binary resources of a result, each as a resource whose URI is its name.
type resultFiles struct {
	resources []any
	bytes     int
}

// take reports whether a part is a file, and fits.
func (r *resultFiles) take(part gjson.Result) bool {
	var encoded, name string
	switch part.Get("type").Str {
	case "image", "audio":
		encoded = part.Get("data").Str
	case "resource":
		part = part.Get("resource")
		encoded, name = part.Get("blob").Str, path.Base(cmp.Or(part.Get("uri").Str, "file"))
	}
	if encoded == "" || len(r.resources) == protocol.MaxFiles || r.bytes+len(encoded) > resultFileBytes {
		return false
	}
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err == nil {
		r.bytes += len(encoded)
		r.resources = append(r.resources, &sdk.EmbeddedResource{Resource: &sdk.ResourceContents{URI: name, MIMEType: part.Get("mimeType").Str, Blob: data}})
	}
	return err == nil
}
