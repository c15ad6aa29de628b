// Package types holds the values that an agent asks for and reads. Programs use
// them under the same names in package runtime.
//
// It is plain data, and imports nothing of ours.
package types
