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

// readSecret reads the file that a flag names, without the byte-order mark and line end that an editor adds.
func readSecret(flag, path string) (string, error) {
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
