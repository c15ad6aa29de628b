package eventlog

import (
	"bytes"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

// FuzzUnpack seals most inputs with their checksum, which the fuzzer could not get past.
func FuzzUnpack(f *testing.F) {
	events := []byte(`{"sessionId":"a","seq":7,"time":1,"type":"run.started","data":{"runId":"r"}}` + "\n")
	for seq, text := range []string{"one \"", "\x00two\n"} {
		events = append(AppendDelta(events, "a", int64(8+seq), 1, protocol.MessageDelta, "m", "", []byte(text)), '\n')
	}
	enc, err := zstd.NewWriter(nil, zstd.WithEncoderCRC(false))
	require.NoError(f, err)
	packed := enc.EncodeAll(events, nil)
	claimsATerabyte := []byte("\x28\xb5\x2f\xfd\xe0\x00\x00\x00\x00\x00\x01\x00\x00\x01\x00\x00")
	for _, payload := range [][]byte{events, packed, events[:len(events)-1], packed[:len(packed)/2], claimsATerabyte, []byte("{\n\n\n"), nil} {
		for codec := range byte(3) {
			f.Add(payload, codec, uint8(3), true, uint(len(payload)))
		}
		f.Add(payload, byte(0), uint8(2), false, uint(0))
	}
	f.Fuzz(func(t *testing.T, payload []byte, codec byte, count uint8, sealed bool, flip uint) {
		b := store.Block{First: 7, Last: 6 + int64(count), Data: payload}
		if sealed {
			b.Data = appendBlockData(nil, codec, b.First, payload)
		}
		got, err := Unpack(b)
		if err != nil {
			require.ErrorIs(t, err, store.ErrDamaged)
			require.False(t, sealed && count == 3 && (codec == codecPlain && bytes.Equal(payload, events) || codec == codecZstd && bytes.Equal(payload, packed)))
			return
		}
		// Readers cut and join what passes without looking at it again.
		require.EqualValues(t, count, CountLines(got))
		require.Equal(t, got[LastLine(got):], skipLines(got, int64(count)-1))
		size, n := FitLines(got, 100)
		require.Equal(t, got[size:], skipLines(got, n))
		require.LessOrEqual(t, CountLines(AppendRanges(nil, got)), int64(count))

		_, err = Unpack(store.Block{First: b.First + 1, Last: b.Last + 1, Data: b.Data})
		require.ErrorIs(t, err, store.ErrDamaged, "the block is in the wrong place")
		b.Data = bytes.Clone(b.Data)
		b.Data[1+flip/8%uint(len(b.Data)-1)] ^= 1 << (flip % 8)
		_, err = Unpack(b)
		require.ErrorIs(t, err, store.ErrDamaged, "a bit is flipped")
	})
}
