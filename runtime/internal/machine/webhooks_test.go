package machine

import (
	"testing"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

func TestARunThatBeganInFormat1IsBilledForItsEarlierTokensToo(t *testing.T) {
	record := store.Record{Log: store.LogID{1}, State: []byte(`{"run":{"id":"r1","user":"ada","inputTokens":7,"outputTokens":3}}`)}
	state, err := DecodeState(&record)
	require.NoError(t, err)
	d := &Decision{Env: &Env{Rules: Rules{SendsWebhooks: true}}, Change: store.Change{Key: store.Key{Space: "s", ID: "a"}, Record: record}, State: state}
	d.logUsage(protocol.Usage{Model: "m", InputTokens: 20, OutputTokens: 1})
	d.endRun(protocol.RunCompleted, protocol.Data{})
	require.JSONEq(t, `[{"model":"m","inputTokens":20,"outputTokens":1},{"model":"","inputTokens":7,"outputTokens":3}]`,
		gjson.GetBytes(d.Webhooks[0].Body, "data.usage").Raw)
}

func TestASessionThatOnlyADroppedUploadMadeGoesWithoutAWebhook(t *testing.T) {
	env := &Env{Rules: Rules{SendsWebhooks: true}, Now: 1}
	begun := &Decision{Env: env, Change: store.Change{Key: store.Key{Space: "s", ID: "a"}}, State: NoState, Fresh: store.LogID{1}}
	Decide(begun, []*Input{{Action: BeginUpload{Key: "u"}}})
	dropped := &Decision{Env: env, Change: store.Change{Key: begun.Key, Record: begun.Record}, State: begun.State}
	Decide(dropped, []*Input{{Action: DropUploads{Key: "u"}}})
	require.Equal(t, begun.Record.Log, dropped.Erase)
	require.Empty(t, dropped.Webhooks)
}
