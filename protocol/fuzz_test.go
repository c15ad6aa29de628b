package protocol_test

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/stretchr/testify/require"
)

func FuzzDecodeFrame(f *testing.F) {
	data, err := os.ReadFile("vectors/frames.json")
	require.NoError(f, err)
	var vectors []struct {
		Frame json.RawMessage
		Raw   string
	}
	require.NoError(f, json.Unmarshal(data, &vectors))
	for _, v := range vectors {
		f.Add([]byte(string(v.Frame) + v.Raw))
	}
	const prompt = `{"type":"prompt","sessionId":"a","text":`
	for _, seed := range []string{
		"\ufeff" + `{"type":"ping"}`, `{"type":"ping","\u0074ype":"auth"}`, `{"type":"resume","sessionId":"a","after":1e3}`, "{\"\xff\":1}",
		prompt + `"\ud800\u0000"}`, prompt + `"x","context":["\\\"[[[[[[",{"a":[[1]]}]}`, prompt + `"x","context":` + strings.Repeat("[", 20_000),
	} {
		f.Add([]byte(seed))
	}
	// Small limits are within the fuzzer's reach.
	limits := protocol.Limits{PromptBytes: 40, ContextBytes: 60, JSONDepth: 4}
	f.Fuzz(func(t *testing.T, data []byte) {
		frame, refused := protocol.DecodeFrame(data, limits)
		// Ids go into answers and store keys unescaped, also those of a frame that is refused.
		for _, id := range []string{frame.SessionID, frame.RunID, frame.Replaces, frame.LastRunID, frame.ApprovalID} {
			require.True(t, id == "" || protocol.ValidID(id), id)
		}
		if refused != nil {
			require.Contains(t, []protocol.Code{protocol.BadFrame, protocol.TooLarge}, refused.Code)
			require.Less(t, len(refused.Message), 1000)
			return
		}
		require.True(t, json.Valid(bytes.TrimPrefix(data, []byte("\ufeff"))))
		require.LessOrEqual(t, len(frame.Text), limits.PromptBytes)
		require.LessOrEqual(t, len(frame.Context), limits.ContextBytes)
		require.LessOrEqual(t, max(nesting(frame.Context), nesting(frame.Value)), limits.JSONDepth)

		encoded := protocol.AppendJSON(nil, frame)
		if frame.Type != protocol.Auth || frame.Token != "" { // an empty token is not encoded
			again, refused := protocol.DecodeFrame(encoded, limits)
			require.Nil(t, refused)
			require.Equal(t, encoded, protocol.AppendJSON(nil, again))
		}
	})
}

func nesting(value []byte) (deepest int) {
	dec, level := json.NewDecoder(bytes.NewReader(value)), 0
	dec.UseNumber()
	for token, err := dec.Token(); err == nil; token, err = dec.Token() {
		switch token {
		case json.Delim('['), json.Delim('{'):
			level++
		case json.Delim(']'), json.Delim('}'):
			level--
		}
		deepest = max(deepest, level)
	}
	return deepest
}
