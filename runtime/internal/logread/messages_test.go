package logread_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/internal/eventlog"
	"github.com/holdfast-gateway/holdfast/runtime/internal/logread"
	"github.com/holdfast-gateway/holdfast/runtime/internal/machine"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/store/embedded"
	"github.com/stretchr/testify/require"
)

// viewOf stores a log that is given as pairs of a type and its data.
func viewOf(t *testing.T, db store.Store, n int, pairs [][2]json.RawMessage) logread.View {
	c := &store.Change{Key: store.Key{Space: "test", ID: fmt.Sprint(n)}}
	require.NoError(t, db.Update(t.Context(), []*store.Change{c}, func(store.Tx) error {
		c.Write, c.Record.Log = store.WriteAll, store.LogID{1, byte(n)}
		var lines []byte
		for i, pair := range pairs {
			e, err := protocol.DecodeEvent(fmt.Appendf(nil, `{"sessionId":"s","seq":%d,"time":%d,"type":%s,"data":%s}`, i, 1000+i, pair[0], pair[1]))
			require.NoError(t, err)
			lines = append(protocol.AppendJSON(lines, e), '\n')
			if e.Type == protocol.RunStarted {
				start := protocol.AppendJSON(nil, machine.StartEntry{Time: e.Time, Replaces: e.Data.Replaces})
				c.Entries = append(c.Entries, store.Entry{Name: machine.StartName(e.Seq), Seq: e.Seq, Value: start})
			}
		}
		c.Blocks, _ = eventlog.AppendPlainBlocks(nil, nil, 0, lines)
		return nil
	}))
	return logread.View{Reader: db, Key: c.Key, Log: c.Record.Log, Next: int64(len(pairs)), State: machine.NoState}
}

func openStore(t *testing.T) store.Store {
	db, err := embedded.OpenMemory()
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// clientjs/test/messages.test.js holds the same vectors against the client's projection.
func TestEachPageOfMessagesEqualsTheClientsProjection(t *testing.T) {
	var vectors []struct {
		Events   [][2]json.RawMessage
		Messages []json.RawMessage
	}
	data, err := os.ReadFile("../../../protocol/vectors/messages.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &vectors))
	require.NotEmpty(t, vectors)
	db := openStore(t)
	for n, vector := range vectors {
		view, below := viewOf(t, db, n, vector.Events), 0
		for before := range view.Next + 2 {
			var m protocol.Message
			if below < len(vector.Messages) {
				require.NoError(t, json.Unmarshal(vector.Messages[below], &m))
				if m.Seq < before {
					below++
				}
			}
			limit := []int{1, 2, 3, 1000}[before%4]
			q := protocol.MessagesQuery{Before: &before, Limit: limit}
			if before > view.Next {
				q, limit = protocol.MessagesQuery{}, protocol.MessagesPerPage
			}
			page, err := view.Messages(t.Context(), q, nil)
			require.NoError(t, err)
			want := map[string]any{"messages": vector.Messages[max(below-limit, 0):below], "hasMore": below > limit}
			require.JSONEq(t, string(protocol.AppendJSON(nil, want)), string(protocol.AppendJSON(nil, page)), "vector %d, before %d, limit %d", n, before, limit)
		}
	}
}

func TestAPageOfLargeMessagesEndsEarly(t *testing.T) {
	var pairs [][2]json.RawMessage
	for i := range 3 {
		pairs = append(pairs, [2]json.RawMessage{[]byte(`"run.started"`), fmt.Appendf(nil, `{"runId":"r%d"}`, i)},
			[2]json.RawMessage{[]byte(`"message.user"`), fmt.Appendf(nil, `{"messageId":"m%d","text":%q}`, i, strings.Repeat("x", 3<<19))})
	}
	page, err := viewOf(t, openStore(t), 0, pairs).Messages(t.Context(), protocol.MessagesQuery{}, nil)
	require.NoError(t, err)
	require.Len(t, page.Messages, 2)
	require.True(t, page.HasMore)
}
