// Package webhooks delivers the webhooks that commits have left in the store.
//
// A sender takes the first of each session's line under a lease, which it renews while the
// delivery lasts, and then removes it or puts it off. So any number of instances may send at
// once, and what a dead one had taken is due again. It never goes through the committer.
package webhooks
