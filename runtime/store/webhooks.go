package store

import "context"

// Webhook is a notice that waits to be delivered. It is filed under its session's [Key], and outlives the session.
type Webhook struct {
	// ID is unique, and printable ASCII.
	ID string
	// Time is the Now of the Update that added it.
	Time int64
	// Body is opaque, and small.
	Body []byte
}

// QueuedWebhook is a [Webhook] that was taken for a delivery.
type QueuedWebhook struct {
	Webhook
	// Number is the store's own name for it.
	Number int64
	// Failures is what the last [Settlement] said, or 0.
	Failures int
}

// Settlement says what becomes of a webhook that was taken.
type Settlement struct {
	QueuedWebhook
	// Done removes it, which makes its session's next one due. Otherwise it is due again in After milliseconds.
	Done  bool
	After int64
}

// Backlog counts the webhooks that wait. Oldest is the Time of the first, or 0.
type Backlog struct{ Count, Oldest int64 }

// WebhookQueue holds the webhooks that Updates have added, in a line for each session. Its methods
// may be called during an Update, which they do not delay, but one at a time, except for WebhookBacklog.
// A crash may undo the last calls, but never an Update.
type WebhookQueue interface {
	// TakeWebhooks looks at up to limit durable webhooks that are due, the earliest first. It gives those
	// that are first in their line, and makes them due again after lease milliseconds. It puts the others
	// off for that long, or until their line's first is due. more says that it reached the limit.
	TakeWebhooks(ctx context.Context, limit int, lease int64) (taken []QueuedWebhook, more bool, err error)
	// SettleWebhooks applies settlements of different webhooks. One that is gone stays so.
	SettleWebhooks(ctx context.Context, settlements []Settlement) error
	// WebhookBacklog may take a time that grows with the count.
	WebhookBacklog(ctx context.Context) (Backlog, error)
	// DropWebhooks durably removes all of them. No Update may be in progress.
	DropWebhooks(ctx context.Context) error
}
