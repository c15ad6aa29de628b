// Package listing reads the session list: pages of rows that pass a filter, and the rows that change.
// It asks only the store, so it sees all instances alike. A commit merely hints that it is time to ask.
package listing
