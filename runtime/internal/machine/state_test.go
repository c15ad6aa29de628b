package machine

import (
	"encoding/json"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAStateDecodesAsTheStandardLibraryReadsItAndKeepsNothingOfItsRecord(t *testing.T) {
	states := rapid.Make[State]()
	rapid.Check(t, func(t *rapid.T) {
		stored := protocol.AppendJSON(nil, new(states.Draw(t, "state")))
		_, err := DecodeState(&store.Record{Log: store.LogID{1}, State: stored[:rapid.IntRange(0, len(stored)-1).Draw(t, "cut")]})
		require.ErrorIs(t, err, store.ErrDamaged)

		var want State
		require.NoError(t, json.Unmarshal(stored, &want))
		got, err := DecodeState(&store.Record{Log: store.LogID{1}, State: stored})
		require.NoError(t, err)
		clear(stored)
		require.Equal(t, &want, got)
	})
}
