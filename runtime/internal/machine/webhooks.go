package machine

import (
	"slices"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime/store"
	"github.com/holdfast-gateway/holdfast/runtime/types"
)

// notify adds a webhook to the commit. It gets its id once the decision stands.
func (d *Decision) notify(webhookType string, data types.WebhookData) {
	if d.SendsWebhooks && d.Key.Space != StagingSpace {
		data.Space, data.SessionID = d.Key.Space, d.Key.ID
		body := protocol.AppendJSON(nil, types.Webhook{Type: webhookType, Data: data})
		d.Webhooks = append(d.Webhooks, store.Webhook{Time: d.Now, Body: body})
	}
}

func (d *Decision) notifyEnding(e Ending) {
	r := &e.Run
	// A run that began in format 1 has totals from before its models were told apart.
	rest := protocol.Usage{
		InputTokens: r.InputTokens, OutputTokens: r.OutputTokens,
		CachedTokens: r.CachedTokens, CacheWriteTokens: r.CacheWriteTokens, ReasoningTokens: r.ReasoningTokens,
	}
	for _, u := range r.Usage {
		addTokens(&rest, u, -1)
	}
	usage := append([]protocol.Usage{}, r.Usage...)
	if rest != (protocol.Usage{}) {
		usage = withUsage(usage, rest)
	}
	d.notify(types.RunEnded, types.WebhookData{RunID: r.ID, User: r.User, Agent: r.Agent, Outcome: e.Outcome, Code: e.Code, Usage: usage})
}

// withUsage gives a copy of the totals for each model, with a call added. They are part of
// the state, so the models beyond a bound count under the model "".
func withUsage(totals []protocol.Usage, call protocol.Usage) []protocol.Usage {
	const maxModels = 32
	same := func(u protocol.Usage) bool { return u.Model == call.Model }
	if len(totals) >= maxModels && !slices.ContainsFunc(totals, same) {
		call.Model = ""
	}
	totals = slices.Clone(totals)
	i := slices.IndexFunc(totals, same)
	if i < 0 {
		return append(totals, call)
	}
	addTokens(&totals[i], call, 1)
	totals[i].Estimated = totals[i].Estimated || call.Estimated
	return totals
}

func addTokens(sum *protocol.Usage, u protocol.Usage, times int64) {
	sum.InputTokens += times * u.InputTokens
	sum.OutputTokens += times * u.OutputTokens
	sum.CachedTokens += times * u.CachedTokens
	sum.CacheWriteTokens += times * u.CacheWriteTokens
	sum.ReasoningTokens += times * u.ReasoningTokens
}
