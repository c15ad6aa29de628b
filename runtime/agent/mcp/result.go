package mcp

import (
	"cmp"
	"encoding/json"
	"errors"
	"hash/maphash"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
)

const (
	// structuredBytes bounds what the SDK decodes into Go values, which take many times the room. More goes as text.
	structuredBytes = 1 << 20
	// comparedDepth bounds the work of comparing two values. Below it they must match byte for byte.
	comparedDepth = 16
)

// flatten reduces a tool's result to one text of at most limit bytes, or to its structured content
// if it has nothing else, and to its files. It comes before the SDK, which copies a result several times.
func flatten(result gjson.Result, limit int) json.RawMessage {
	var text strings.Builder
	add := func(part string) {
		if text.Len() > 0 && text.Len() < limit {
			text.WriteByte('\n')
		}
		text.WriteString(part[:min(len(part), limit-text.Len())])
	}
	var files resultFiles
	content, structured := result.Get("content"), result.Get("structuredContent")
	for _, part := range content.ForEach {
		if files.take(part) {
			add("[" + cmp.Or(part.Get("resource.uri").Str, part.Get("mimeType").Str, "a file") + ", attached]")
		} else {
			add(partText(part))
		}
		if text.Len() == limit {
			break
		}
	}
	flat := map[string]any{"isError": result.Get("isError").Bool()}
	switch {
	case structured.Type == gjson.Null || text.Len() == limit:
	case text.Len() == 0 && len(structured.Raw) <= structuredBytes:
		flat["structuredContent"] = json.RawMessage(structured.Raw)
	case text.Len() == 0 || !repeats(structured, content):
		add(structured.Raw)
	}
	flat["content"] = append([]any{map[string]string{"type": "text", "text": text.String()}}, files.resources...)
	return upstream.Marshal(flat)
}

func partText(part gjson.Result) string {
	switch kind := part.Get("type").Str; kind {
	case "text":
		return part.Get("text").String()
	case "resource_link":
		return part.Get("uri").Str
	case "resource":
		return cmp.Or(part.Get("resource.text").Str, "[binary resource "+part.Get("resource.uri").Str+", left out]")
	case "":
		return part.String()
	default:
		return "[" + strings.TrimSpace(part.Get("mimeType").Str+" "+kind) + ", left out]"
	}
}

// repeats says whether structured holds nothing that content lacks. Servers send the same data as
// JSON text, or as one text for each element. They wrap a value that is no object in one member.
func repeats(structured, content gjson.Result) bool {
	members := 0
	var wrapped gjson.Result
	for _, wrapped = range structured.ForEach {
		members++
	}
	d := digester{maphash.MakeSeed()}
	whole := d.sum(structured, 0)
	inner := whole
	if structured.IsObject() && members == 1 {
		inner = d.sum(wrapped, 0)
	}
	same := func(sum uint64) bool { return sum == whole || sum == inner }
	var asTexts, asValues uint64
	for _, part := range content.ForEach {
		text := part.Get("text")
		value := text
		if _, depth := measure(text.Str); depth <= messageDepth && gjson.Valid(text.Str) {
			value = gjson.Parse(text.Str)
		}
		if same(d.sum(text, 0)) || same(d.sum(value, 0)) {
			return true
		}
		asTexts, asValues = d.join(asTexts, d.sum(text, 1)), d.join(asValues, d.sum(value, 1))
	}
	return same(asTexts) || same(asValues) || same(d.sum(content, 0))
}

// digester hashes JSON, whatever its spacing, its escapes and the order of its keys, without decoding it whole.
type digester struct{ seed maphash.Seed }

func (d digester) join(a, b uint64) uint64 { return maphash.Comparable(d.seed, [2]uint64{a, b}) }

func (d digester) sum(value gjson.Result, depth int) (sum uint64) {
	switch {
	case value.Type != gjson.JSON:
		return d.join(uint64(value.Type), d.join(maphash.String(d.seed, value.Str), maphash.Comparable(d.seed, value.Num)))
	case depth == comparedDepth:
		return maphash.String(d.seed, value.Raw)
	}
	isArray := value.IsArray()
	for key, member := range value.ForEach {
		if isArray {
			sum = d.join(sum, d.sum(member, depth+1))
		} else {
			sum += d.join(maphash.String(d.seed, key.Str), d.sum(member, depth+1)+1)
		}
	}
	return sum
}

// output gives a flattened result as a tool's value or error.
func output(result *sdk.CallToolResult) (value any, err error) {
	var text string
	var files []runtime.Attachment
	for _, content := range result.Content {
		switch content := content.(type) {
		case *sdk.TextContent:
			text = content.Text
		case *sdk.EmbeddedResource:
			files = append(files, runtime.Attachment{MediaType: content.Resource.MIMEType, Name: content.Resource.URI, Data: content.Resource.Blob})
		}
	}
	var structured json.RawMessage
	if result.StructuredContent != nil {
		structured = upstream.Marshal(result.StructuredContent)
	}
	switch {
	case result.IsError:
		err = errors.New(cmp.Or(text, string(structured), "the tool failed"))
	case structured != nil:
		value = structured
	default:
		value = text
	}
	if files != nil {
		value = runtime.WithFiles{Value: value, Files: files}
	}
	return value, err
}
