// Package ticket makes and reads the credential with which an agent in another
// process claims its calls.
//
// It keeps no state, and calls no store.
package ticket
