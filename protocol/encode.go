package protocol

import (
	"bytes"
	"encoding/json"
	"unicode/utf8"
)

// EncodeJSON appends v as one line of JSON, with no newline and no HTML escapes.
func EncodeJSON(dst []byte, v any) ([]byte, error) {
	buf := bytes.NewBuffer(dst)
	enc := json.NewEncoder(buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return dst, err
	}
	return buf.Bytes()[:buf.Len()-1], nil
}

// AppendJSON is like [EncodeJSON], but panics if v cannot be encoded. So raw
// fields must be valid JSON.
func AppendJSON(dst []byte, v any) []byte {
	dst, err := EncodeJSON(dst, v)
	if err != nil {
		panic(err)
	}
	return dst
}

// AppendString appends text as a JSON string: the bytes that [AppendJSON] gives,
// at almost no cost for plain ASCII.
func AppendString(dst, text []byte) []byte {
	if plain(text) {
		return append(append(append(dst, '"'), text...), '"')
	}
	return AppendJSON(dst, string(text))
}

// plain reports whether text stands in a JSON string as it is.
func plain(text []byte) bool {
	for _, c := range text {
		if c < ' ' || c == '"' || c == '\\' || c >= utf8.RuneSelf {
			return false
		}
	}
	return true
}
