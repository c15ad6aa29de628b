package eventlog

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAStoredEventDecodesAsAnyOtherAndKeepsNothingOfItsLine(t *testing.T) {
	raw := rapid.SampledFrom([]json.RawMessage{nil, []byte(`null`), []byte(`"\ud83d \u00e9"`), []byte(`{"a":[1e400,{}]}`)})
	events := rapid.MakeCustom[protocol.Data](rapid.MakeConfig{Types: map[reflect.Type]*rapid.Generator[any]{
		reflect.TypeFor[json.RawMessage](): raw.AsAny(), reflect.TypeFor[string](): rapid.OneOf(text(), rapid.Just("")).AsAny(),
	}})
	rapid.Check(t, func(t *rapid.T) {
		line := protocol.AppendJSON(nil, protocol.Event{SessionID: "a", Seq: 3, Time: 5, Type: protocol.Custom, Data: events.Draw(t, "data")})
		_, err := Decode(line[:rapid.IntRange(0, len(line)-1).Draw(t, "cut")])
		require.ErrorIs(t, err, store.ErrDamaged)

		want, err := protocol.DecodeEvent(line)
		require.NoError(t, err)
		line = append(line, '\n')
		got, err := Decode(line)
		require.NoError(t, err)
		clear(line)
		require.Equal(t, want, got)
	})
}
