// Package maintenance compacts logs, applies retention and removes unused uploads,
// in the time that live streams leave.
//
// It reads a store, and changes a session only by submitting an action of the state machine.
package maintenance
