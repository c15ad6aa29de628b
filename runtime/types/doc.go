// Package types holds the values that agents, the hook and webhooks are given and give back.
// Programs use them under the same names in package runtime.
//
// It is plain data, and imports nothing of ours.
package types
