package client

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBaseURLTakesTheAddressesThatPeopleHave(t *testing.T) {
	for address, want := range map[string]string{
		"ws://127.0.0.1:8080/ws":      "http://127.0.0.1:8080",
		" http://127.0.0.1:8080/\r\n": "http://127.0.0.1:8080",
		"WSS://example.com/chat/ws/":  "https://example.com/chat",
		"127.0.0.1:8080":              "",
		"ftp://example.com":           "",
		"ws://example.com/ws?token=x": "",
		"ws://me:secret@example.com":  "",
	} {
		got, err := BaseURL(address)
		require.Equal(t, want, got, address)
		require.Equal(t, want == "", err != nil, address)
	}
}

func TestCutTokenTakesOnlyAWholeToken(t *testing.T) {
	index, due, rest, ok := CutToken([]byte(`12@345 13@`))
	require.Equal(t, []any{int64(12), int64(345), "13@", true}, []any{index, due, string(rest), ok})
	for _, text := range []string{"", "12", "12@", "12@345", "@345 ", "12@ ", "12 345 ", "/stream 1 1 "} {
		_, _, rest, ok := CutToken(text)
		require.False(t, ok, text)
		require.Equal(t, text, rest)
	}
}
