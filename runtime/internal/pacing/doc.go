// Package pacing decides when each session is committed: commands at once, and
// deltas in a line that moves at a budgeted rate.
//
// It reads the clock, knows a session only as an opaque value, and imports nothing of ours.
package pacing
