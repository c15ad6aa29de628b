// Package wire holds all that touches the bytes of a WebSocket. It knows no session,
// user or runtime, and it is the only part of the gateway that imports the WebSocket library.
//
// [Conn] is one socket. The library, coder/websocket, checks the handshake, parses incoming
// frames and writes control frames. Conn frames outgoing messages itself, and sits between
// the library and the network, so that many frames leave in one system call and an idle socket
// holds no large buffer. [Listener] serves handshakes without the HTTP server, and [Pool]
// lets sockets share goroutines.
//
// That leans on behaviour that the library does not document. contract_test.go has
// a test for each such behaviour, so an upgrade that changes one fails there by name.
package wire
