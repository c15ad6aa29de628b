package wire

import (
	"sync"

	"github.com/holdfast-gateway/holdfast/protocol"
)

var buffers = sync.Pool{New: func() any { return new(make([]byte, 0, 1024)) }}

// GetBuffer lends an empty buffer, to be returned with [PutBuffer].
func GetBuffer() *[]byte { return buffers.Get().(*[]byte) }

// PutBuffer takes a buffer back. One that grew far past a usual frame is left to the collector.
func PutBuffer(b *[]byte) {
	if cap(*b) <= 2*protocol.EventsFrameBytes {
		*b = (*b)[:0]
		buffers.Put(b)
	}
}
