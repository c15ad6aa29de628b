package wire

import (
	"bufio"
	"bytes"
	"net"
	"net/http"
)

// libraryBufferBytes holds any control frame. The library writes no others, so each of its writes is one whole frame.
const libraryBufferBytes = 128

// hijacker hands the library a transport, with small buffers in place of the HTTP
// server's 8 KiB. It leaves the transport corked, with the handshake's answer in it.
type hijacker struct {
	http.ResponseWriter
	transport *transport
}

func (h hijacker) WriteHeader(status int) {
	if status != http.StatusSwitchingProtocols {
		h.ResponseWriter.WriteHeader(status)
	}
}

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	header := h.Header()
	conn, rw, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	early, _ := rw.Peek(rw.Reader.Buffered())
	t := h.transport
	t.Conn, t.early, t.in = conn, string(early), bufio.NewReaderSize(t, libraryBufferBytes)
	t.cork()
	t.out = GetBuffer()
	answer := bytes.NewBuffer(append(*t.out, "HTTP/1.1 101 Switching Protocols\r\n"...))
	_ = header.Write(answer)
	*t.out = append(answer.Bytes(), "\r\n"...)
	return t, bufio.NewReadWriter(t.in, bufio.NewWriterSize(t, libraryBufferBytes)), nil
}
