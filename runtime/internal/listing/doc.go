// Package listing reads the session list: pages of rows that pass a filter, and the rows that change.
// It asks only the store, so it costs a commit and a token nothing, and it sees all instances alike.
package listing
