// Package logread reads a session's log: stretches of events, the place where a
// resume goes on, pages of history, and the conversation as an agent hears it.
//
// It reads a store and the recent events. It writes nothing, and holds no session's mutex.
package logread
