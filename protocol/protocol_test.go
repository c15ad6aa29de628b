package protocol_test

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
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

func text() *rapid.Generator[string] {
	return rapid.OneOf(rapid.StringN(1, 20, -1), rapid.SampledFrom([]string{"a", `"}}`, `,"text":"`, "\\", "\n", "\x00", "\u2028", "<script>", "\xff"}))
}

func TestAppendDeltaWritesWhatTheEncoderWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := protocol.Data{MessageID: "m1", SubagentID: rapid.SampledFrom([]string{"", "s2"}).Draw(t, "subagent"), Text: text().Draw(t, "text")}
		event := protocol.Event{SessionID: "a", Seq: rapid.Int64Min(0).Draw(t, "seq"), Time: 5, Type: protocol.MessageDelta, Data: data}
		got := protocol.AppendDelta(nil, "a", event.Seq, 5, event.Type, "m1", data.SubagentID, []byte(data.Text))
		require.Equal(t, string(protocol.AppendJSON(nil, event)), string(got))
	})
}

func TestRangesAreTheDeltasJoined(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var lines []byte
		var want []protocol.Event
		for seq := range rapid.Int64Range(0, 30).Draw(t, "n") {
			line := protocol.AppendJSON(nil, protocol.Event{
				SessionID: "seq", Seq: seq, Time: 100 + seq,
				Type: rapid.SampledFrom([]string{protocol.MessageDelta, protocol.MessageDelta, protocol.ReasoningDelta, protocol.MessageUser}).Draw(t, "type"),
				Data: protocol.Data{MessageID: rapid.SampledFrom([]string{"m1", "m1", "m12"}).Draw(t, "id"), Text: text().Draw(t, "text")},
			})
			lines = append(append(lines, line...), '\n')
			e, err := protocol.DecodeEvent(line)
			require.NoError(t, err)
			if n := len(want) - 1; n >= 0 && e.Type != protocol.MessageUser && want[n].Type == e.Type && want[n].Data.MessageID == e.Data.MessageID {
				if e.From = want[n].From; e.From == nil {
					e.From = new(want[n].Seq)
				}
				e.Data.Text, want = want[n].Data.Text+e.Data.Text, want[:n]
			}
			want = append(want, e)
		}
		var got []protocol.Event
		for line := range bytes.Lines(protocol.AppendRanges(nil, lines)) {
			e, err := protocol.DecodeEvent(line)
			require.NoError(t, err)
			got = append(got, e)
		}
		require.Equal(t, want, got)
	})
}
