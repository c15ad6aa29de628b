package eventlog

import (
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAPackedBlockGivesBackTheSameBytes(t *testing.T) {
	var p Packer
	rapid.Check(t, func(t *rapid.T) {
		pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "choice") }
		var events []byte
		var time int64
		for seq := range rapid.Int64Range(1, 60).Draw(t, "events") {
			time += rapid.Int64Range(0, 2000).Draw(t, "gap")
			text := pick("{", `"}}`, `","text":"`, "\n\\\x00\xff", "12", rapid.String().Draw(t, "text"))
			if kind := pick(protocol.MessageDelta, protocol.MessageDelta, protocol.ReasoningDelta, protocol.Custom); kind == protocol.Custom {
				events = protocol.AppendJSON(events, protocol.Event{SessionID: "a", Seq: seq, Time: time, Type: kind, Data: protocol.Data{Text: text}})
			} else {
				events = AppendDelta(events, "a", seq, time, kind, pick("m1", "m1", "m2"), pick("", "", "s1"), []byte(text))
			}
			events = append(events, '\n')
		}
		unpacked, err := Unpack(p.Block(0, events))
		require.NoError(t, err)
		require.Equal(t, string(events), string(unpacked))
	})
}
