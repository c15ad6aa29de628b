// Package protocol defines what crosses the wire: frames, events, errors and
// limits. docs/protocol.md is its manual, and the files in vectors/ are read by
// the tests of both the server and the TypeScript client.
package protocol

const (
	// Version is the protocol version that this package speaks. It only ever grows.
	Version = 1
	// Subprotocol is the optional WebSocket subprotocol of [Version].
	Subprotocol = "holdfast.v1"
	// VersionHeader carries [Version] on each HTTP answer.
	VersionHeader = "Holdfast-Protocol"
)

// WebSocket close codes.
const (
	// CloseRestart tells the client to come back.
	CloseRestart = 1012
	// CloseUnauthorized tells the client to get a new token first.
	CloseUnauthorized = 4401
)
