// Package conns bounds what TCP connections cost the server before the gateway
// sees them, and below it: open files, and the kernel's buffers.
package conns
