package eventlog

import (
	"bytes"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func text() *rapid.Generator[string] {
	return rapid.OneOf(rapid.StringN(1, 20, -1), rapid.SampledFrom([]string{"a", `"}}`, `,"text":"`, "\\", "\n", "\x00", "\u2028", "<script>", "\xff"}))
}

func TestAppendDeltaWritesWhatTheEncoderWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := protocol.Data{MessageID: "m1", SubagentID: rapid.SampledFrom([]string{"", "s2"}).Draw(t, "subagent"), Text: text().Draw(t, "text")}
		event := protocol.Event{SessionID: "a", Seq: rapid.Int64Min(0).Draw(t, "seq"), Time: 5, Type: protocol.MessageDelta, Data: data}
		got := AppendDelta(nil, "a", event.Seq, 5, event.Type, "m1", data.SubagentID, []byte(data.Text))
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
				e.From = want[n].From
				if e.From == nil {
					e.From = new(want[n].Seq)
				}
				e.Data.Text, want = want[n].Data.Text+e.Data.Text, want[:n]
			}
			want = append(want, e)
		}
		var got []protocol.Event
		for line := range bytes.Lines(AppendRanges(nil, lines)) {
			e, err := protocol.DecodeEvent(line)
			require.NoError(t, err)
			got = append(got, e)
		}
		require.Equal(t, want, got)
	})
}
