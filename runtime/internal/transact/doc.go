// Package transact runs the state machine inside a store's transaction. It decodes
// each session's state, looks up the entries that decisions ask for, and cuts their
// events into blocks.
//
// The caller begins the transaction, and acts on its outcome. This package knows no
// session in memory.
package transact
