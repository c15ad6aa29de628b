package chat

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/holdfast-gateway/holdfast/runtime/agent/internal/upstream"
)

// versions splits pieces into the whole objects that they spell, without empty ones and repeats,
// and the rest. With restarts, pieces that an object begins with count as false starts of it.
func versions(pieces []string, restarts bool) (whole []string, rest string) {
	start := 0
	var depth upstream.Nesting
	for i, piece := range pieces {
		if depth.Add(piece) && closes(piece) {
			text := strings.Join(pieces[start:i+1], "")
			if !upstream.Valid(text) {
				break // Nothing that follows can mend it.
			}
			whole, start = append(whole, text), i+1
		}
	}
	pieces = pieces[start:]
	if once := unpaired(pieces); once != nil && restarts {
		more, rest := versions(once, restarts)
		return distinct(append(whole, more...)), rest
	}
	rest = strings.TrimSpace(strings.Join(pieces, ""))
	if restarts && rest != "" {
		if text, ok := restarted(pieces); ok {
			whole, rest = append(whole, text), ""
		}
	}
	// A repeat that broke off adds nothing.
	if rest == "null" || len(whole) > 0 && strings.HasPrefix(whole[len(whole)-1], rest) && restarts {
		rest = ""
	}
	return distinct(whole), rest
}

// unpaired gives each piece once if each came twice in a row, and else nil.
func unpaired(pieces []string) (once []string) {
	for pair := range slices.Chunk(pieces, 2) {
		if len(pair) < 2 || pair[0] != pair[1] {
			return nil
		}
		once = append(once, pair[0])
	}
	return once
}

// restarted gives the object that the last pieces spell, if all before them are attempts at the same.
func restarted(pieces []string) (string, bool) {
	const tries = 64 // bounds the work for arguments that are simply broken
	all := strings.Join(pieces, "")
	for at, k, left := len(all), len(pieces)-1, tries; k > 0 && left > 0; k-- {
		if at -= len(pieces[k]); !opens(pieces[k]) {
			continue
		}
		left--
		if text := all[at:]; upstream.Valid(text) && attemptsAt(text, pieces[:k]) {
			return text, true
		}
	}
	return "", false
}

// attemptsAt reports whether each piece goes on with text where the last one stopped, or starts it anew.
func attemptsAt(text string, pieces []string) bool {
	reached := []int{0}
	for _, piece := range pieces {
		var next []int
		for _, at := range append(reached, 0) {
			if strings.HasPrefix(text[at:], piece) && !slices.Contains(next, at+len(piece)) {
				next = append(next, at+len(piece))
			}
		}
		if reached = next; len(reached) == 0 {
			return false
		}
	}
	return true
}

// distinct drops empty objects, and each that is the same as a later one in all but its spelling.
func distinct(objects []string) (kept []string) {
	seen := map[string]bool{"{}": true}
	for _, text := range slices.Backward(objects) {
		var value any
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		_ = decoder.Decode(&value) // Each is valid.
		if key := string(upstream.Marshal(value)); !seen[key] {
			seen[key], kept = true, append(kept, text)
		}
	}
	slices.Reverse(kept)
	return kept
}
