package gateway

import (
	"bufio"
	"bytes"
	"net"
	"net/http"
)

// hijacker hands the WebSocket library a wire, with small buffers in place of the
// HTTP server's 8 KiB. It leaves the wire corked with the handshake's answer in it,
// so that this and the first frame leave together.
type hijacker struct {
	http.ResponseWriter
	wire *wire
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
	w := h.wire
	w.Conn, w.early, w.in = conn, append([]byte(nil), early...), bufio.NewReaderSize(w, 128)
	w.cork()
	w.out = getBuffer()
	answer := bytes.NewBuffer(append(*w.out, "HTTP/1.1 101 Switching Protocols\r\n"...))
	_ = header.Write(answer)
	*w.out = append(answer.Bytes(), "\r\n"...)
	// The library writes only control frames. Each fits this buffer, so it reaches the wire in one piece.
	return w, bufio.NewReadWriter(w.in, bufio.NewWriterSize(w, 128)), nil
}
