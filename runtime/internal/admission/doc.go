// Package admission keeps the limits on the runs that execute at once, and the lines
// of sessions that wait for a place.
//
// It knows a session only by its key, and calls nothing while it holds its mutex.
package admission
