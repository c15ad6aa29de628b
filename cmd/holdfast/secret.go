package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readSecret reads the file at path, which flag names, or else the variable. It drops
// the byte-order mark and the line end that an editor adds.
func readSecret(variable, flag, path string) (string, error) {
	if path == "" {
		return strings.TrimSpace(os.Getenv(variable)), nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		// The path is left out, in case it is the secret itself.
		return "", fmt.Errorf("cannot read %s: %w", flag, cmp.Or(errors.Unwrap(err), err))
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if text = strings.TrimSpace(text); err != nil || text == "" {
		return "", fmt.Errorf("%s is empty", flag)
	}
	return text, nil
}
