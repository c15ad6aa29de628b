package upstream

import (
	"bufio"
	"bytes"
	"io"
	"unsafe"
)

// startBytes of a body are kept, to explain one that turns out to be no stream.
const startBytes = 1 << 10

// events splits a body into server-sent events. The SDKs' decoders allocate
// for each one, and that would be nearly all of a busy server's garbage.
type events struct {
	lines *bufio.Scanner
	// name and data are those of the current event. spare is memory for the next one's data.
	name, data, spare []byte
	// start has the body's first lines, until a line of data shows it to be a stream.
	start     []byte
	streaming bool
	// afterCR says that the last line ended in a CR, to which an LF may yet belong.
	afterCR bool
	// err says why there is no further event. It is [bufio.ErrTooLong] after [MaxBytes] without one.
	err error
}

func newEvents(body io.Reader) *events {
	e := &events{lines: bufio.NewScanner(body)}
	e.lines.Buffer(make([]byte, 2<<10), MaxBytes)
	e.lines.Split(e.splitLine)
	return e
}

// splitLine is like [bufio.ScanLines], but a CR alone ends a line too.
func (e *events) splitLine(data []byte, atEOF bool) (advance int, line []byte, _ error) {
	if len(data) == 0 {
		return 0, nil, nil
	}
	if e.afterCR && data[0] == '\n' {
		advance = 1
	}
	rest := data[advance:]
	line, _, ended := bytes.Cut(rest, []byte("\n"))
	line, _, e.afterCR = bytes.Cut(line, []byte("\r"))
	switch {
	case ended || e.afterCR:
		return advance + len(line) + 1, line, nil
	case atEOF && len(rest) > 0:
		return len(data), rest, nil
	}
	e.afterCR = advance > 0
	return 0, nil, nil
}

// next reads an event, and reports whether there was one. The last needs no blank line after it.
func (e *events) next() bool {
	e.name, e.data, e.spare = e.name[:0], e.spare, nil
	for size := 0; e.lines.Scan(); {
		line := e.lines.Bytes()
		if size += len(line) + 1; size > MaxBytes {
			e.err = bufio.ErrTooLong
			return false
		}
		if !e.streaming && len(e.start) < startBytes {
			line = bytes.TrimPrefix(line, []byte("\uFEFF"))
			e.start = append(append(e.start, line[:min(len(line), startBytes)]...), '\n')
		}
		switch field, value, _ := bytes.Cut(line, []byte(":")); {
		case string(field) == "data":
			e.data = append(append(e.data, value...), '\n')
			e.start, e.streaming = nil, true
		case string(field) == "event":
			e.name = append(e.name[:0], bytes.TrimSpace(value)...)
		case len(line) == 0 && len(e.data) > 0:
			return true
		case len(line) == 0:
			e.name = e.name[:0]
		}
	}
	e.err = e.lines.Err()
	return len(e.data) > 0 && e.err == nil
}

// text gives the current event's data. It stays as it is for good, unless recycle is called.
func (e *events) text() string {
	data := bytes.TrimSpace(e.data)
	return unsafe.String(unsafe.SliceData(data), len(data))
}

// recycle says that no part of the current event's text is still in use.
func (e *events) recycle() {
	clear(e.data) // so that any test shows a part that is
	if cap(e.data) <= startBytes {
		e.spare = e.data[:0]
	}
}
