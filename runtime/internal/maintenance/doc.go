// Package maintenance compacts logs and applies retention, in the time that live
// streams leave.
//
// It reads a store, and changes a session only by submitting an action of the state machine.
package maintenance
