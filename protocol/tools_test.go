package protocol_test

import (
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/stretchr/testify/require"
)

func TestBadToolsAndResultsAreRefusedWithTheirCause(t *testing.T) {
	const prompt, result = `{"type":"prompt","sessionId":"s","text":"x","tools":`, `{"type":"result","sessionId":"s","callId":"c1","claimId":"t",`
	large := `"` + strings.Repeat("x", 1<<20+1) + `"`
	for frame, cause := range map[string]string{
		prompt + `{"name":"a"}}`:                                            "a list of objects",
		prompt + `[{"name":"a","parameters":{}}]}`:                          "a list of objects",
		prompt + `[null]}`:                                                  "the name of a tool",
		prompt + `[{"name":"a b"}]}`:                                        "the name of a tool",
		prompt + `[{"name":"a"},{"name":"a"}]}`:                             "two tools",
		prompt + `[{"name":"a","schema":"object"}]}`:                        "must be a JSON object",
		prompt + `[` + strings.Repeat(`{},`, 64) + `{}]}`:                   "the limit is 64",
		prompt + `[{"name":"a","description":` + large + `}]}`:              "the limit is 262144",
		result + `"output":1,"error":"no"}`:                                 "not both",
		result + `"output":` + large + `}`:                                  "the limit is 1048576",
		result + `"error":{}}`:                                              "must be a string",
		`{"type":"claim","sessionId":"s","callId":"c1"}`:                    "needs claimId",
		`{"type":"claim","sessionId":"s","callId":"c1","claimId":"no way"}`: "claimId must be",
	} {
		_, err := protocol.DecodeFrame([]byte(frame), protocol.DefaultLimits())
		require.NotNil(t, err, cause)
		require.Contains(t, err.Message, cause)
	}
}
