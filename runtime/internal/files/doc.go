// Package files moves a file's bytes into and out of its session's log, a piece at a time, so
// that neither memory nor a commit grows with the file. It writes only through the state machine.
package files
