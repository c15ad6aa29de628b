package main

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
	"github.com/holdfast-gateway/holdfast/runtime/signed"
)

// sendWebhooks has the runtime post its webhooks, if there is an address for them.
func (f *backendFlags) sendWebhooks(cfg *runtime.Config, transport http.RoundTripper) error {
	if f.WebhookURL == "" {
		return nil
	}
	poster, err := f.poster("--webhook-url", f.WebhookURL, transport)
	if err != nil {
		return err
	}
	cfg.Webhooks = func(ctx context.Context, h runtime.Webhook) error {
		body := signed.Body{Type: h.Type, Timestamp: time.UnixMilli(h.Time).UTC(), Data: h.Data}
		res, err := poster.Post(ctx, h.ID, protocol.AppendJSON(nil, body))
		if err == nil {
			_, _ = io.CopyN(io.Discard, res.Body, 4<<10) // so that the connection serves again
			_ = res.Body.Close()
		}
		return err
	}
	return nil
}
