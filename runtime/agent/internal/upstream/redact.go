package upstream

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const (
	// secretChars is the length below which a value is a placeholder or a switch, and no secret.
	secretChars = 6
	// segmentChars is the length from which a part of a path is taken for a key, as in a webhook's address.
	segmentChars = 20
	// messageBytes bounds what is repeated of an upstream's words.
	messageBytes = 1000
)

// URLSecrets gives the parts of an address in which people put keys.
func URLSecrets(address *url.URL) []string {
	password, _ := address.User.Password()
	secrets := []string{address.RawQuery, password}
	for _, values := range address.Query() {
		secrets = append(secrets, values...)
	}
	for segment := range strings.SplitSeq(address.Path, "/") {
		if len(segment) >= segmentChars {
			secrets = append(secrets, segment)
		}
	}
	return secrets
}

// Redact makes a message safe to show: one line of bounded length, without the
// secrets, and without the partly starred keys that providers quote.
func Redact(message string, secrets []string) string {
	for _, secret := range secrets {
		if len(secret) >= secretChars {
			message = strings.ReplaceAll(message, secret, "[redacted]")
		}
	}
	var line strings.Builder
	for word := range strings.FieldsSeq(message) {
		if strings.Contains(word, "****") {
			word = "[redacted]"
		}
		line.WriteString(word + " ")
		if line.Len() > messageBytes {
			return strings.ToValidUTF8(line.String()[:messageBytes], "") + "…"
		}
	}
	return strings.ToValidUTF8(strings.TrimSpace(line.String()), "")
}

const quoted = "[…]"

var longWord = regexp.MustCompile(`[\pL\pN]{6,}`)

// withoutWords takes each long word of a prompt out of a message, wherever it stands there.
func withoutWords(message, prompt string) string {
	return longWord.ReplaceAllStringFunc(message, func(word string) string {
		if strings.Contains(prompt, word) {
			return quoted
		}
		return word
	})
}

// WithoutQuotes gives the start of a message without the runs of four words or more that one of texts holds.
func WithoutQuotes(message string, texts []string) string {
	const run = 4
	words := strings.Fields(message[:min(len(message), 2*messageBytes)])
	kept := slices.Clone(words)
	for i := 0; i+run <= len(words); i++ {
		phrase := strings.Trim(strings.Join(words[i:i+run], " "), `"'.,:`)
		if slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, phrase) }) {
			copy(kept[i:], slices.Repeat([]string{quoted}, run))
		}
	}
	return strings.Join(slices.CompactFunc(kept, func(a, b string) bool { return a == quoted && b == quoted }), " ")
}
