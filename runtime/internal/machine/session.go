package machine

import (
	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/types"
)

// Erase cancels the session's runs, and removes it with its log.
type Erase struct{}

// What follows a delete belongs to another log, and so to another commit.
func (Erase) traits() Traits { return Traits{Alone: true, IgnoresState: true} }

func (Erase) apply(d *Decision) protocol.Answer {
	if d.Record.Exists() {
		d.endAll(protocol.RunCancelled, protocol.Data{}) // for the endings that the operator hears of
		d.notify(types.SessionDeleted, types.WebhookData{ThreadIDs: append([]string{}, d.State.ThreadIDs()...)})
		d.Change = store.Change{Key: d.Key, Write: store.WriteAll, Erase: d.Record.Log, Webhooks: d.Webhooks}
		d.State, d.Events, d.Missing, d.Damage = &State{}, d.Events[:0], nil, nil
	}
	return ack()
}
