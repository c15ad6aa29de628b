// Package gateway serves a runtime over WebSocket, SSE and HTTP, with the console.
//
// It decides who may do what, and holds no state of a session. Each frame about a session,
// and each route that stands for such a frame, goes through one function, dispatch. The routes
// for the list, rows, messages, files and forks have no frame, and call the runtime themselves.
// Both kinds ask authorize, the one access check.
package gateway
