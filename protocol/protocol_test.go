package protocol_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/stretchr/testify/require"
)

type vector struct {
	Name    string
	Frame   json.RawMessage
	Raw     string
	Error   *struct{ Code, Field string }
	Event   json.RawMessage
	Invalid bool
}

func vectors(t *testing.T, name string) (all []vector) {
	data, err := os.ReadFile("vectors/" + name + ".json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &all))
	require.NotEmpty(t, all)
	return all
}

func TestFrameVectors(t *testing.T) {
	for _, v := range vectors(t, "frames") {
		t.Run(v.Name, func(t *testing.T) {
			frame, err := protocol.DecodeFrame(append(v.Frame, v.Raw...), protocol.DefaultLimits())
			if v.Error != nil {
				require.NotNil(t, err)
				require.EqualValues(t, v.Error.Code, err.Code)
				require.Contains(t, err.Message, v.Error.Field)
				return
			}
			require.Nil(t, err)
			require.JSONEq(t, strings.Replace(string(v.Frame), `, "after": null`, "", 1), string(protocol.AppendJSON(nil, frame)))
		})
	}
}

func TestEventVectors(t *testing.T) {
	for _, v := range vectors(t, "events") {
		t.Run(v.Name, func(t *testing.T) {
			event, err := protocol.DecodeEvent(v.Event)
			if v.Invalid {
				require.Error(t, err)
				return
			}
			require.NoError(t, err)
			if event.Type != "future.type" {
				require.JSONEq(t, string(v.Event), string(protocol.AppendJSON(nil, event)))
			}
		})
	}
}

func TestARefusedFrameStillGivesItsIDs(t *testing.T) {
	frame, err := protocol.DecodeFrame([]byte(`{"afer":1,"type":"resume","sessionId":"a","id":"7"}`), protocol.DefaultLimits())
	require.NotNil(t, err)
	require.Equal(t, protocol.Frame{Type: "resume", ID: "7", SessionID: "a"}, frame)
}

func TestAPromptAtItsLimitFitsAFrameHoweverItIsEscaped(t *testing.T) {
	limits := protocol.DefaultLimits()
	frame := protocol.Frame{Type: protocol.Prompt, SessionID: "a", Text: strings.Repeat("\x00", limits.PromptBytes)}
	data := protocol.AppendJSON(nil, frame)
	require.Less(t, len(data)+limits.ContextBytes, limits.FrameBytes)
	_, err := protocol.DecodeFrame(data, limits)
	require.Nil(t, err)

	frame.Text += "x"
	_, err = protocol.DecodeFrame(protocol.AppendJSON(nil, frame), limits)
	require.Equal(t, protocol.Errorf(protocol.TooLarge, "text is 1048577 bytes; the limit is 1048576"), err)
}
