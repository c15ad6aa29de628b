package upstream

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/tidwall/gjson"
)

// Joiner decodes the pieces of one text, of which two may each hold half of a
// surrogate pair. The zero value is ready.
type Joiner struct{ half string }

// Add gives the text that piece completes. Some servers parse each token that looks like
// JSON, so any other value but null counts as it is spelled.
func (j *Joiner) Add(piece gjson.Result) string {
	switch piece.Type {
	case gjson.Null:
		return ""
	case gjson.Number, gjson.True, gjson.False, gjson.JSON:
		return j.End() + piece.Raw
	}
	raw := piece.Raw[1 : len(piece.Raw)-1]
	if j.half == "" && !endsInHalf(raw) {
		return piece.Str
	}
	raw, j.half = j.half+raw, ""
	if endsInHalf(raw) {
		raw, j.half = raw[:len(raw)-escapeBytes], strings.Clone(raw[len(raw)-escapeBytes:])
	}
	var text string
	_ = json.Unmarshal([]byte(`"`+raw+`"`), &text) // Pieces of valid strings, cut between escapes.
	return text
}

// End gives U+FFFD for a half that was never completed.
func (j *Joiner) End() string {
	if j.half == "" {
		return ""
	}
	j.half = ""
	return "\uFFFD"
}

const escapeBytes = len(`\ud83d`)

// endsInHalf reports whether the inside of a JSON string ends in the escape of a high surrogate.
func endsInHalf(raw string) bool {
	at := len(raw) - escapeBytes
	if at < 0 || raw[at] != '\\' || raw[at+1] != 'u' || raw[at+2]|0x20 != 'd' || !strings.ContainsRune("89abAB", rune(raw[at+3])) {
		return false
	}
	backslashesBefore := at - len(strings.TrimRight(raw[:at], `\`))
	return backslashesBefore%2 == 0
}

// Buffer collects the pieces of one text. The zero value is ready, and must not be copied.
type Buffer struct {
	joiner Joiner
	text   strings.Builder
}

// Add is like [Joiner.Add], and keeps what it returns.
func (b *Buffer) Add(piece gjson.Result) string {
	text := b.joiner.Add(piece)
	b.text.WriteString(text)
	return text
}

// End is like [Joiner.End].
func (b *Buffer) End() string { return b.joiner.End() }

func (b *Buffer) String() string { return b.text.String() }

// Valid reports whether text is JSON. A text long enough to be nested deeper than
// encoding/json allows is left to that package, since gjson would recurse without a bound.
func Valid(text string) bool {
	const maxDepth = 10_000
	if len(text) > maxDepth {
		return json.Valid([]byte(text))
	}
	return gjson.Valid(text)
}

// Marshal encodes a value that is known to be encodable, without the HTML escapes
// that would make a model's own arguments look different to it.
func Marshal(value any) json.RawMessage {
	return bytes.ToValidUTF8(protocol.AppendJSON(nil, value), []byte("\uFFFD"))
}
