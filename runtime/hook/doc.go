// Package hook asks a back end over HTTP what a Go program would answer with functions:
// whether to take a prompt, and what to show a tool server for a user. docs/backend.md has the format.
package hook
