// Package store is the contract of a store: records, blocks of events, entries,
// labels and webhooks, none of which a store understands.
// Its subpackages implement it, and storetest
// holds the suite that each must pass.
//
// It imports nothing of ours, and does no I/O.
package store
