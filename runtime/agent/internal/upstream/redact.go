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

// WithoutScheme gives the secret in a header's value, which may follow a word such as "Bearer".
func WithoutScheme(value string) string {
	value = strings.TrimSpace(value)
	return value[strings.LastIndexByte(value, ' ')+1:]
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

var longWord, shortWord = regexp.MustCompile(`[\pL\pN]{6,}`), regexp.MustCompile(`[\pL\pN]{4,}`)

// withoutWords takes each such word of a prompt out of a message, wherever it stands there.
func withoutWords(message, prompt string, words *regexp.Regexp) string {
	return words.ReplaceAllStringFunc(message, func(word string) string {
		if strings.Contains(prompt, word) {
			return quoted
		}
		return word
	})
}

// Hide takes texts that neither users nor the log may see out of what the upstream said, which may quote them.
func (e *Endpoint) Hide(f *Fault, private []string) {
	all := strings.TrimSpace(strings.Join(private, "\n"))
	if all == "" {
		return
	}
	unquoted := func(said string) string {
		for _, text := range private {
			if len(text) >= secretChars {
				said = strings.ReplaceAll(said, text, quoted)
			}
		}
		return WithoutQuotes(Redact(said, e.secrets), private) // A key that has lost a word would no longer be found.
	}
	// What is left of the message is ours, or one that an agent wrote for users.
	cause, _, _ := strings.Cut(f.Message, saidMark)
	f.Message, f.Detail, f.Reason = unquoted(cause), withoutWords(unquoted(f.Error()), all, shortWord), unquoted(f.Reason)
}

// saidMark stands before the upstream's own words in a message for users.
const saidMark = " It said: "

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
