package jsonfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// File is a parsed file.
type File struct {
	// Root is standard JSON, with the offsets of the text.
	Root hujson.Value
	text []byte
	// known holds the values that an editor would fill in.
	known map[string]string
}

// Parse reads the data of the file at path.
func Parse(data []byte, path string) (*File, error) {
	data, err := decodeText(data)
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, errors.New("line 1: the file is empty")
	}
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("```")) {
		return nil, errors.New("line 1: remove the Markdown fence (```) around the JSON")
	}
	root, err := hujson.Parse(append(data[:len(data):len(data)], '\n')) // The newline ends a last comment.
	if err != nil {
		// The parser would quote the value.
		message, _, quoted := strings.Cut(strings.TrimPrefix(err.Error(), "hujson: "), "invalid literal")
		if quoted {
			message += `not a JSON value; a string needs straight double quotes, \n for a line break, and \\ for each backslash`
		}
		return nil, errors.New(message)
	}
	root.Standardize()
	return &File{Root: root, text: data, known: editorVariables(path, cmp.Or(root.Find("/inputs"), root.Find("/mcp/inputs")))}, nil
}

// decodeText gives a file as UTF-8, by its byte-order mark.
func decodeText(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}

// Line gives the number of the line that holds an offset.
func (f *File) Line(offset int) int {
	return 1 + bytes.Count(f.text[:min(offset, len(f.text))], []byte("\n"))
}

// Expander gives one that knows the file's variables.
func (f *File) Expander() *Expander { return &Expander{known: f.known} }

// Name gives the name of an object's member.
func Name(member hujson.ObjectMember) string { return member.Name.Value.(hujson.Literal).String() }

// Decode reads a value, which messages call what, into v. Beside an error it gives that one's offset.
func Decode(value hujson.Value, what string, v any) (offset int, err error) {
	err = json.Unmarshal(hujson.Value{Value: value.Value}.Pack(), v)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return value.StartOffset + int(wrong.Offset), fmt.Errorf("%s cannot be a JSON %s", cmp.Or(strings.ToLower(wrong.Field), what), wrong.Value)
	}
	return value.StartOffset, err
}
