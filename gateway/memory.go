package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/holdfast-gateway/holdfast/protocol"
	"github.com/holdfast-gateway/holdfast/runtime"
)

// reserveTimeout ends a wait for room in a user's budget, which may be held by readers that have stalled.
const reserveTimeout = 5 * time.Second

var errNoRoom = protocol.Errorf(protocol.RateLimited, "too much waits to be sent to your connections; read it or close them, and try again")

// reserve comes before each read whose result may be large. The hold lasts until that has been sent.
func (g *Gateway) reserve(ctx context.Context, who *Principal) (*runtime.Hold, *protocol.Error) {
	ctx, cancel := context.WithTimeout(ctx, reserveTimeout)
	defer cancel()
	hold, err := g.rt.Reserve(ctx, who.Sub)
	if err != nil {
		return nil, errNoRoom
	}
	return hold, nil
}

// serveLarge answers with what read gives, which counts against its user until it has been sent.
func (g *Gateway) serveLarge(w http.ResponseWriter, r *http.Request, who *Principal, read func(*runtime.Hold) (any, *protocol.Error)) *protocol.Error {
	hold, err := g.reserve(r.Context(), who)
	if err != nil {
		return err
	}
	defer hold.Release()
	page, err := read(hold)
	if err == nil {
		body := protocol.AppendJSON(nil, page)
		hold.Resize(cap(body))
		writeEncoded(w, http.StatusOK, body)
	}
	return err
}

// pageBytes is the size of an answer's events.
func pageBytes(answer *protocol.Answer) (n int) {
	for _, event := range answer.Events {
		n += len(event) + len(",")
	}
	return n
}

// appendAnswer is like [protocol.AppendJSON], which would parse a page's events and copy them three times.
func appendAnswer(dst []byte, answer protocol.Answer) []byte {
	events := answer.Events
	if len(events) == 0 {
		return protocol.AppendJSON(dst, answer)
	}
	size := pageBytes(&answer)
	answer.Events = []json.RawMessage{}
	const field = `"events":[`
	envelope := protocol.AppendJSON(nil, answer)
	at := bytes.LastIndex(envelope, []byte(field)) + len(field)
	dst = append(slices.Grow(dst, len(envelope)+size), envelope[:at]...)
	for _, event := range events {
		dst = append(append(dst, event...), ',')
	}
	return append(dst[:len(dst)-1], envelope[at:]...)
}
